import copy
import threading
from collections import deque
from dataclasses import dataclass

import numpy as np
import pytest
import torch
from pytest import approx
from torch import nn

import nsreport
from nsreport.config.options import Options
from nsreport.errors import ComparisonError, InputError, describe_failure, first_line
from nsreport.inputs.batch import Batch
from nsreport.judging.figures.measurement import judge_measurement
from nsreport.measuring import comparison
from nsreport.measuring.comparison import Models
from nsreport.measuring.earlier import measure_earlier
from nsreport.measuring.layers.loggers import Log
from nsreport.measuring.loop import Loop
from nsreport.measuring.reference_results import ReferenceResults
from nsreport.runtimes.torch.model import TorchModel
from tests import flows
from tests.oracle import layers, measured, outputs, sqnr, tapped, total_share

DATA = flows.noise(8, 16, count=4)


class Net(nn.Module):
    """Two linears around `middle(self, h)`, and any attributes."""

    def __init__(self, middle, **attributes):
        super().__init__()
        torch.manual_seed(0)
        self.step, self.head, self.middle = nn.Linear(16, 16), nn.Linear(16, 4), middle
        self.register_buffer("state", torch.zeros(8, 16))
        for name, value in attributes.items():
            setattr(self, name, value)
        self.eval()

    def forward(self, x, *rest):
        return self.head(self.middle(self, self.step(x), *rest))


@dataclass(slots=True)
class Cache:
    keys: torch.Tensor

    def update(self, keys):
        self.keys = torch.cat([self.keys, keys[None]])
        return self.keys.sum(0)


def rebinding(m, h):
    m.state = (0.9 * m.state + h).detach()
    return m.state


def through_data(m, h):
    m.state.data = m.state + h
    return m.state * 1


def ring(m, h):
    m.slots[m.count % 3] = h
    m.count += 1
    return m.slots[:3].sum(0)


def from_none(m, h):
    m.last = h if getattr(m, "last", None) is None else h - m.last
    return m.last


def listed(m, h):
    m.past.append(h)
    return torch.stack(list(m.past)).sum(0)


def counted(m, h):
    m.counts += 1
    return h * float(m.counts[0])


def late(m, h, written):
    if written:
        m.slots[0].add_(h)
    return h + m.slots[0]


def large():
    return torch.zeros(1000, 8, 16)


STATEFUL = {
    "rebound buffer": lambda: Net(rebinding),
    "buffer in place": lambda: Net(lambda m, h: m.state.mul_(0.9).add_(h)),
    "through data": lambda: Net(through_data),
    "large tensor and counter": lambda: Net(ring, slots=large(), count=0),
    "view of a large tensor": lambda: Net(lambda m, h: m.part.add_(h), part=large()[1]),
    "parameter": lambda: Net(lambda m, h: h + m.p.data.add_(h), p=nn.Parameter(torch.zeros(8, 16))),
    "none at first": lambda: Net(from_none, last=None),
    "absent at first": lambda: Net(from_none),
    "list": lambda: Net(listed, past=[]),
    "deque": lambda: Net(listed, past=deque(maxlen=2)),
    "array": lambda: Net(counted, counts=np.zeros(1)),
    "submodule": lambda: Net(lambda m, h: rebinding(m.inner, h), inner=Net(None)),
    "cache object": lambda: Net(lambda m, h: m.cache.update(h), cache=Cache(torch.zeros(0, 8, 16))),
}


def in_order(build, data=DATA):
    return sqnr(outputs(build(), data), outputs(flows.dynamic(build()), data))


def rounded(model):
    """With int8 weights, in float kernels that have a gradient."""
    model = copy.deepcopy(model)
    for weight in (module.weight for module in model.modules() if isinstance(module, nn.Linear)):
        weight.data = torch.fake_quantize_per_tensor_affine(weight.data, 0.004, 0, -128, 127)
    return model


def figure(measurement):
    return measurement.outputs[0].sqnr_db


def raw(function, models, data=DATA, options=None, **keywords):
    batches = [Batch(each if isinstance(each, tuple) else (each,)) for each in data]
    compared = models[1] if isinstance(models[1], list) else models[1:]
    return function(
        Models(models[0], *compared), Loop(batches, options or Options(), flows.engine()), **keywords
    )


@pytest.mark.parametrize("build", STATEFUL.values(), ids=STATEFUL)
def test_a_model_with_state_gets_the_figures_of_plain_calls_and_is_left_as_found(build):
    model, candidate = build(), flows.dynamic(build())
    result = measured(model, candidate, DATA)
    assert figure(result) == approx(in_order(build), abs=0.01)
    assert layers(result)["head"].cumulative_sqnr_db == approx(in_order(build), abs=0.01)
    if model.middle is through_data:  # no gradient crosses an assignment to `.data`
        assert any("shares do not add up" in doubt for doubt in result.doubts)
    else:
        assert result.blame.method == "gradient" and total_share(result) == approx(1, abs=0.1)
    assert sum("keeps state" in note for note in result.notes) == 2
    assert not any("plain call" in doubt for doubt in result.doubts)
    for used, fresh in ((model, build()), (candidate, flows.dynamic(build()))):
        assert vars(used).keys() == vars(fresh).keys()
        assert not any(t.requires_grad for t in (*used.buffers(), *vars(used).values()) if torch.is_tensor(t))
        assert all(map(torch.equal, outputs(used, DATA), outputs(fresh, DATA)))


class Accumulator(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.step, self.count = nn.Linear(16, 16), 0
        self.register_buffer("totals", large())

    def forward(self, x):
        self.count += 1
        return self.totals[0].add_(self.step(x) * self.count)


@pytest.mark.parametrize("form", [lambda m: m, flows.scripted, lambda m: lambda x: m.forward(x)])
def test_an_output_that_is_the_state_itself_survives_the_rewinding(form):
    candidate = form(flows.dynamic(Accumulator()))
    assert figure(measured(form(Accumulator()), candidate, DATA)) == approx(in_order(Accumulator), abs=0.01)
    assert torch.equal(outputs(candidate, DATA)[0], outputs(flows.dynamic(Accumulator()), DATA)[0])


def test_models_that_share_their_state_each_get_their_own_history():
    build = STATEFUL["large tensor and counter"]
    model, candidate = build(), flows.dynamic(build())
    candidate.slots = model.slots
    assert figure(measured(model, candidate, DATA)) == approx(in_order(build), abs=0.01)


def test_two_candidates_and_a_shard_get_the_states_of_the_whole_run():
    build = STATEFUL["rebound buffer"]
    models = build(), [flows.dynamic(build()), flows.dynamic(build())]
    ours, theirs = (outputs(model, DATA)[1::2] for model in (build(), flows.dynamic(build())))
    for result in raw(comparison.measure_models, models, options=Options(shard=(2, 2))):
        assert figure(judge_measurement(result, 0)) == approx(sqnr(ours, theirs), abs=0.01)


def test_state_that_only_a_later_batch_changes_is_followed_and_cannot_be_sharded():
    def build():
        return Net(late, slots=large())

    data = [(x, number == 1) for number, x in enumerate(DATA)]
    models = build(), [flows.dynamic(build())]
    (result,) = raw(comparison.measure_models, models, data)
    assert figure(judge_measurement(result, 0)) == approx(in_order(build, data), abs=0.01)
    with pytest.raises(ComparisonError, match="without `--shard`"):
        raw(comparison.measure_models, models, data, Options(shard=(2, 2)))
    assert not models[0].slots.any()


@pytest.mark.parametrize(("phase", "detail"), [("gate", "settings"), ("measure", "layers")])
def test_the_base_commit_runs_its_batches_in_order(tmp_path, phase, detail):
    build, loop = STATEFUL["buffer in place"], Loop([Batch((x,)) for x in DATA], Options(), flows.engine())
    halved = build().half()
    with comparison.open_comparison(Models(build(), flows.dynamic(build())), loop, detail=detail) as opened:
        (head,) = getattr(opened, phase)(ReferenceResults(tmp_path))
    with comparison.open_comparison(Models(build(), halved), loop, detail=detail) as opened:
        other, drift = measure_earlier(lambda detail: opened, head, tmp_path)
    expected = sqnr(outputs(build(), DATA), outputs(halved, [x.half() for x in DATA]))
    assert figure(judge_measurement(other, 0)) == approx(expected, abs=0.01) and not drift.error


def test_kept_tensors_follow_the_state():
    build = STATEFUL["rebound buffer"]
    results = nsreport.numeric_suite_results("a", build(), "b", flows.dynamic(build()), DATA, keep=["head"])
    assert sqnr(results["head"]["node_output"]["a"][0]["values"], outputs(build(), DATA)) == 200


def test_state_in_a_closure_raises_a_doubt():
    def delayed(model):
        previous = [0]

        def forward(x):
            previous.append(x)
            return model(x + previous.pop(0))

        return forward

    model = flows.mlp()
    result = measured(delayed(model), delayed(flows.dynamic(model)), DATA)
    assert any("cannot restore" in doubt for doubt in result.doubts)


def test_hidden_state_that_shows_only_after_the_first_batch_raises_a_doubt():
    peak = [0.0]

    def scaled_by_the_peak(m, h):
        peak[0] = max(peak[0], round(float(h.abs().max()), -1))
        return h / (1 + peak[0])

    model = Net(scaled_by_the_peak)
    result = measured(model, flows.dynamic(model), [DATA[0], DATA[1] * 100], blame_batches=0)
    assert any("changed during the run" in doubt for doubt in result.doubts)


def test_a_stateless_model_has_no_large_tensor_copied_and_no_note():
    model = Net(lambda m, h: h.relu_() + m.table[0], table=large())
    with TorchModel(model, "model") as subject:
        subject.call(Batch((DATA[0],)))
        assert len(subject.state._found.saved) == 1  # the small buffer
    assert not measured(model, flows.dynamic(model), DATA).notes


class Uncopyable(Cache):
    def __deepcopy__(self, memo):
        raise TypeError


def grow_list(m, h, past):
    past.append(h)
    return h * len(past)


def grow_dict(m, h, past):
    past["count"] += 1
    return h * past["count"]


@pytest.mark.parametrize(
    ("middle", "make", "size"),
    [
        (grow_list, list, len),
        (grow_dict, lambda: {"count": 0, "lock": threading.Lock()}, lambda past: past["count"]),
        (lambda m, h, past: past.update(h), lambda: Cache(torch.ones(1, 8, 16)), lambda c: len(c.keys)),
        (lambda m, h, past: past.update(h), lambda: Uncopyable(torch.ones(1, 8, 16)), lambda c: len(c.keys)),
        (lambda m, h, past: past.keys.add_(h), lambda: Cache(torch.ones(8, 16)), lambda c: c.keys.sum()),
    ],
)
def test_a_mutable_input_is_left_as_it_was(middle, make, size):
    model = Net(middle)
    candidate, data = flows.dynamic(model), [(x, make()) for x in DATA]
    (result,) = raw(comparison.measure_models, (model, [candidate]), data)
    expected = sqnr(*(outputs(side, [(x, make()) for x in DATA]) for side in (model, candidate)))
    assert figure(judge_measurement(result, 0)) == approx(expected, abs=0.01) and not result.observed_doubts
    assert all(size(past) == size(make()) for _, past in data)


@pytest.mark.parametrize("layout", [torch.sparse_coo, torch.sparse_csr])
@pytest.mark.parametrize("product", [torch.sparse.mm, lambda a, h: (a * 2) @ h])
@pytest.mark.filterwarnings("ignore:Sparse")
def test_a_sparse_input(layout, product):
    model = Net(lambda m, h, adjacency: product(adjacency, h))
    candidate = flows.dynamic(model)
    data = [(x, x[:, :8].relu().to_sparse(layout=layout)) for x in DATA]
    result = measured(model, candidate, data)
    assert figure(result) == approx(sqnr(outputs(model, data), outputs(candidate, data)), abs=0.01)
    assert result.blame.method == "gradient" and total_share(result) == approx(1, abs=0.1)
    assert layers(result)["head"].cumulative_sqnr_db == approx(figure(result), abs=0.01)


class Twice(nn.Module):
    def __init__(self, inner):
        super().__init__()
        self.inner = inner

    def forward(self, x):
        return self.inner(x) + self.inner(x.flip(1))


@pytest.mark.parametrize("wrap", [Twice, lambda m: lambda x: m(x) + m(x.flip(1))], ids=["module", "function"])
@pytest.mark.parametrize("flow", ["dynamic", "fx", "eager", "pt2e"])
def test_a_wrapper_that_calls_its_model_twice(wrap, flow):
    model = flows.mlp()
    quantized = flows.dynamic(model) if flow == "dynamic" else getattr(flows, flow)(model, DATA)
    result = measured(wrap(model), wrap(quantized), DATA)
    assert figure(result) == approx(
        sqnr(outputs(wrap(model), DATA), outputs(wrap(quantized), DATA)), abs=0.01
    )
    assert sum(layer.kind == "linear" for layer in result.layers) == 6
    assert total_share(result) == approx(1, abs=0.1) and not result.doubts


@pytest.mark.parametrize(
    "combine",
    [
        lambda m, x: (m(x) + m(x)) / 2,
        lambda m, x: m(x) + 0.01 * m(x.flip(1)),
        lambda m, x: 0.01 * m(-x) + m(x),
    ],
)
@pytest.mark.parametrize("wraps_the_reference", [False, True])
@pytest.mark.parametrize("flow", [flows.dynamic, lambda model: flows.fx(model, DATA)], ids=["dynamic", "fx"])
def test_where_one_side_calls_its_model_twice_the_call_on_the_same_input_pairs(
    combine, wraps_the_reference, flow
):
    plain = [flows.mlp()]
    plain.append(flow(plain[0]))
    sides, wrapped = list(plain), 0 if wraps_the_reference else 1
    sides[wrapped] = lambda x: combine(plain[wrapped], x)
    result = measured(*sides, DATA)
    assert figure(result) == approx(sqnr(*(outputs(side, DATA) for side in sides)), abs=0.01)
    linears = [layer for layer in result.layers if layer.kind == "linear"]
    assert len(linears) == 3 and result.unmatched
    assert linears[-1].cumulative_sqnr_db == approx(sqnr(*(outputs(side, DATA) for side in plain)), abs=0.01)
    assert total_share(result) == approx(1, abs=0.15) or any("do not add up" in d for d in result.doubts)


def test_where_neither_call_has_the_other_sides_input_the_refusal_says_why():
    model = flows.mlp()
    quantized = flows.dynamic(model)
    assert (
        "different number of times"
        in measured(model, lambda x: quantized(-x) + quantized(x.flip(1)), DATA).why_no_layers
    )


class Forces(nn.Module):
    def __init__(self, style):
        super().__init__()
        self.energy, self.style = flows.mlp(), style
        self.energy[1].inplace = True

    def forward(self, x):
        if self.style == "func":
            return -torch.func.grad(lambda x: self.energy(x).sum())(x)
        with torch.set_grad_enabled(self.style != "caller's grad" or torch.is_grad_enabled()):
            x = x if self.style == "marked input" else x.requires_grad_()
            energy = self.energy(x).sum()
            if self.style == "backward":
                energy.backward()
                return -x.grad
            return -torch.autograd.grad(energy, x, create_graph=self.style == "caller's grad")[0]


@pytest.mark.parametrize("style", ["own grad", "caller's grad", "marked input", "backward", "func"])
def test_a_gradient_inside_forward(style):
    model = Forces(style)
    candidate = rounded(model)
    data = [x.clone().requires_grad_(style == "marked input") for x in DATA]
    (result,) = raw(comparison.measure_models, (model, [candidate]), data)
    result = judge_measurement(result, 0)
    assert all(parameter.grad is None for parameter in model.parameters())
    expected = sqnr(*([side(x.clone().requires_grad_()) for x in DATA] for side in (model, candidate)))
    assert figure(result) == approx(expected, abs=0.01)
    first = sqnr(*(tapped(side.energy, "0", DATA) for side in (model, candidate)))
    assert layers(result)["energy.0"].local_sqnr_db == approx(first, abs=0.01)
    assert result.blame.method == "local-error" and "takes a gradient" in result.blame.reason


def raising(error):
    def middle(m, h):
        raise error

    return middle


def test_an_exception_with_no_message_is_named_by_its_class():
    assert (first_line(KeyError()), first_line(ValueError("\none\ntwo"))) == ("KeyError", "one")
    model = Net(raising(AssertionError()))
    with pytest.raises(InputError, match="AssertionError"):
        nsreport.compare(model, flows.dynamic(model), DATA)


@pytest.mark.parametrize(
    "middle", [raising(MemoryError()), lambda m, h: torch.empty(2**60, dtype=torch.int8)]
)
def test_running_out_of_memory_is_not_blamed_on_the_shapes(middle):
    model = Net(middle)
    with pytest.raises(ComparisonError, match="Out of memory while the reference ran batch 0") as caught:
        nsreport.compare(model, flows.dynamic(model), DATA)
    assert describe_failure(caught.value.__cause__).startswith("Out of memory")


@pytest.mark.parametrize("form", [lambda m: m, flows.scripted])
def test_a_bug_in_a_listener_is_called_ours(monkeypatch, form):
    monkeypatch.setattr(Log, "output", lambda *_: {}["oops"])
    model = flows.mlp()
    with pytest.raises(ComparisonError, match=r"(?s)nsreport itself failed.*KeyError: 'oops'"):
        nsreport.compare(model, form(flows.dynamic(model)), DATA)

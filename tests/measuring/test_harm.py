"""Harms against brute force: the output error of a model in which only one layer is quantized."""

import copy

import pytest
import torch
from pytest import approx
from torch import nn

import nsreport
from nsreport.judging.change.description import describe_change
from tests import flows
from tests.matching.test_pairing import DATA, Formula
from tests.oracle import layers, measured, outputs


def alone(model, data, names, gated=lambda error: error):
    exact = outputs(model, data)

    def error(spec):
        found = outputs(flows.dynamic(model, spec=spec), data)
        return sum(gated(y - x).square().sum().item() for x, y in zip(exact, found, strict=True))

    return {name: error({name}) / error(set(names)) for name in names}


def harms(model, data, names, **options):
    found = layers(measured(model, flows.dynamic(model, spec=set(names)), data, **options))
    return {name: found[name].harm for name in names}


def test_a_harm_is_the_error_that_a_layer_makes_alone():
    model, data = Formula(lambda m, x: 9 * m.a(x) + 3 * m.b(x) + m.c(x)), flows.noise(256, 16, count=1)
    assert harms(model, data, "abc") == approx(alone(model, data, "abc"), rel=0.25)


def test_errors_that_cancel_keep_their_harms():
    model, data = Formula(lambda m, x: m.a(x) - m.b(x) + m.c(x) / 4), flows.noise(256, 16, count=1)
    model.b.load_state_dict(model.a.state_dict())
    expected = alone(model, data, "abc")
    assert expected["a"] > 5 and harms(model, data, "abc") == approx(expected, rel=0.25)


def test_two_logits_have_one_direction_so_their_harms_are_exact():
    model = Formula(lambda m, x: (4 * m.a(x) + 2 * m.b(x) + m.c(x))[:, :2])
    expected = alone(model, DATA, "abc", lambda error: error - error.mean(1, keepdim=True))
    assert harms(model, DATA, "abc", logits=True) == approx(expected, rel=0.01)


class Wide(nn.Module):
    """Each way to apply a matrix that is large enough for the blame's own kernel."""

    def __init__(self):
        super().__init__()
        self.a, self.b, self.c = (nn.Linear(256, 256, bias=has_bias) for has_bias in (False, True, True))

    def forward(self, x):
        x = self.b(self.a(x).relu_().transpose(0, 1)).relu_().flatten(0, 1)
        return torch.addmm(self.c.bias, x, self.c.weight)


def test_large_matrices_have_the_harms_of_brute_force():
    torch.manual_seed(0)
    model, data = Wide().eval(), flows.noise(4, 3, 256, count=1)

    def rounded(names):
        candidate = copy.deepcopy(model)
        for name in names:
            weight = getattr(candidate, name).weight.data
            weight.copy_((weight * 300).round() / 300)
        return candidate

    def error(names):
        return (rounded(names)(data[0]) - model(data[0])).square().sum().item()

    found = measured(model, rounded("abc"), data)
    assert found.blame.method == "gradient" and found.blame.unexplained == approx(0, abs=0.02)
    expected = [error(name) / error("abc") for name in "abc"]
    assert [each.harm for each in found.layers if each.weights] == approx(expected, rel=0.01)


LAYOUTS = {
    "samples first": lambda layer, x: layer(x).mean(1),
    "time first": lambda layer, x: layer(x.transpose(0, 1)).mean(0),
    "rows by sample": lambda layer, x: layer(x.flatten(0, 1)).unflatten(0, x.shape[:2]).mean(1),
    "rows by time": lambda layer, x: (
        layer(x.transpose(0, 1).flatten(0, 1)).unflatten(0, (-1, len(x))).mean(0)
    ),
    "samples that mix": lambda layer, x: layer(x).mean(0),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_errors_that_add_up_within_a_sample_count_wherever_the_samples_lie(layout):
    """The averaged positions are alike, so taking them for samples would give a sixteenth of the harm."""
    model = Formula(lambda m, x: LAYOUTS[layout](m.a, x) + 4 * m.b(x[:, 0]))
    shape = (1, 16, 16) if layout == "samples that mix" else (16, 1, 16)
    data = [x.expand(16, 16, 16).contiguous() for x in flows.noise(*shape, count=4)]
    assert harms(model, data, "ab", blame_batches=4) == approx(alone(model, data, "ab"), rel=0.4)


def test_padding_adds_nothing_to_a_harm():
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.real, self.padded = nn.Linear(16, 16), nn.Linear(16, 16)

        def forward(self, x, attention_mask):
            return self.real(x) + 100 * self.padded(x) * (1 - attention_mask[..., None])

    model, mask = Net().eval(), (torch.arange(6) < 4).long().expand(8, 6)
    data = [{"x": x, "attention_mask": mask} for x in flows.noise(8, 6, 16)]
    assert harms(model, data, ["real", "padded"]) == {"real": approx(1, abs=1e-3), "padded": 0}


def test_a_gross_fault_makes_the_whole_error_and_no_more():
    model = Formula(lambda m, x: m.c(m.b(4 * m.a(x)).tanh()))
    faulty = copy.deepcopy(model)
    faulty.a.weight.data.neg_()
    found = layers(measured(model, flows.dynamic(faulty), DATA))
    assert found["a"].harm == approx(1, abs=0.2) and found["b"].harm + found["c"].harm < 0.01


def test_every_document_ranks_by_harm_where_the_shares_disagree(tmp_path):
    model = Formula(lambda m, x: m.a(x) - m.b(x) * 0.9 + m.c(x) / 2)
    model.b.load_state_dict(model.a.state_dict())
    report = nsreport.compare(model, flows.dynamic(model), flows.noise(256, 16, count=1))
    found = layers(report.runs[0].current)
    assert max("abc", key=lambda name: found[name].share) == "c"
    report.save(tmp_path)
    for file, title, mark in (
        ("comment.md", "Where the error comes from", "`{}`"),
        ("report.md", "Where the error comes from", "`{}`"),
        ("report.html", "Where the output error comes from", "<code>{}</code>"),
    ):
        text = (tmp_path / file).read_text("utf-8").partition(title)[2]
        assert max("abc", key=lambda name: text.index(mark.format(name))) == "c", file


class Sharp(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.steps = nn.ModuleList(nn.Linear(16, 16) for _ in range(12))
        self.eval()

    def forward(self, x):
        for step in self.steps:
            x = x + step(x)
        return (x @ x.roll(1, -1).mT * 5).softmax(-1) @ x


@torch.no_grad()
def test_the_largest_harms_before_a_sharp_softmax_are_those_of_injection():
    model, (x,), errors = Sharp(), flows.noise(8, 24, 16, count=1), {}
    candidate = flows.dynamic(model)
    found = sorted(measured(model, candidate, [x]).layers, key=lambda layer: -layer.harm)[:3]
    for ours, theirs in zip(model.steps, candidate.steps, strict=True):
        theirs.register_forward_hook(
            lambda module, args, y, ours=ours: errors.update({ours: y - ours(*args)})
        )
    whole, exact = (candidate(x) - model(x)).square().sum(), model(x)
    for layer in found:
        with model.get_submodule(layer.name).register_forward_hook(
            lambda module, args, y: y + errors[module]
        ):
            expected = float((model(x) - exact).square().sum() / whole)
        assert layer.harm_is_measured and layer.harm == approx(expected, rel=0.02)


def test_a_harm_that_no_gradient_reaches_is_found_by_injecting_groups():
    model = Formula(lambda m, x: m.b(x) / 100 + (m.a(x) * 20).round() + m.c(x) / 100)
    assert harms(model, DATA, "abc")["a"] == approx(alone(model, DATA, "abc")["a"], rel=0.02)


@pytest.mark.parametrize("known", ["local errors", "settings"])
def test_culprits_need_no_harms_of_the_earlier_model(known):
    model = Formula(lambda m, x: m.c(m.b(m.a(x))))
    before, after = (flows.dynamic(model, spec=set(names)) for names in ("a", "ab"))
    previous = measured(model, before, DATA, blame_batches=0)
    if known == "settings":
        previous = previous.replace(layers=[k.replace(local_sqnr_db=None) for k in previous.layers])
    assert describe_change(previous, measured(model, after, DATA), 1, 0).culprits == ["b"]


class Iterating(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.step, self.last = nn.Linear(16, 32), nn.Linear(32, 32), nn.Linear(32, 8)

    def forward(self, x):
        state = self.first(x)
        for _ in range(12):
            state = state + 0.1 * self.step(state).tanh()
        return self.last(state)


@torch.no_grad()
def test_a_layer_that_a_loop_calls_has_the_harm_of_all_its_calls_together():
    torch.manual_seed(0)
    model, x, levels = Iterating().eval(), torch.randn(64, 16), {"first": 7, "step": 2, "last": 7}

    def rounded(*names):
        copied = copy.deepcopy(model)
        for name in names:
            step = (weight := copied.get_submodule(name).weight).abs().max() / levels[name]
            weight.copy_((weight / step).round() * step)
        return copied

    errors = [float((each(x) - model(x)).square().sum()) for each in (rounded("step"), rounded(*levels))]
    leader = max(measured(model, rounded(*levels), [x]).layers, key=lambda layer: layer.harm or 0)
    assert (leader.name, leader.calls, leader.harm_is_measured) == ("step", 12, True)
    assert leader.harm == approx(errors[0] / errors[1], rel=0.15)

"""Faults of kinds that people have reported, each beside a healthy twin."""

import copy

import torch
from torch import nn
from torch.ao import quantization as tq

import nsreport
from nsreport.rendering.sections.diagnosis import first_step, first_steps
from tests import flows
from tests.oracle import diagnosed

DATA = flows.noise(64, 16, count=2)


class Wired(nn.Module):
    def __init__(self, formula):
        super().__init__()
        torch.manual_seed(0)
        self.a, self.b, self.c = nn.Linear(16, 16), nn.Linear(16, 16), nn.Linear(32, 16)
        self.enter, self.leave = tq.QuantStub(), tq.DeQuantStub()
        self.relu, self.join, self.formula = nn.ReLU(), nn.quantized.FloatFunctional(), formula
        self.eval()

    def forward(self, x):
        return self.leave(self.formula(self, self.enter(x)))


def eager(model, data=DATA):
    model = copy.deepcopy(model)
    model.qconfig = tq.get_default_qconfig(flows.engine())
    prepared = tq.prepare(model)
    for batch in data:
        prepared(batch)
    return tq.convert(prepared)


def test_fusing_a_relu_that_is_called_twice_loses_its_second_call():
    model = Wired(lambda m, x: m.relu(m.b(m.relu(m.a(x)))))
    run = diagnosed(model, eager(model), eager(tq.fuse_modules(model, ["a", "relu"])), DATA)
    assert run.found == ("relu#2", "constants-differ", "missing")
    assert first_step(run.run) == "Put `relu#2` back into the candidate."


def test_a_plain_cat_clips_its_second_operand_and_the_first_is_innocent():
    plain = Wired(lambda m, x: m.c(torch.cat([m.a(x), m.b(x)], 1)))
    observed = Wired(lambda m, x: m.c(m.join.cat([m.a(x), m.b(x)], 1)))
    for model in (plain, observed):
        model.b.weight.data *= 5
    assert diagnosed(plain, eager(observed), eager(plain), DATA).found == ("cat", "clipping", "")


def test_the_kernel_that_reads_a_scale_of_zero_is_not_accused():
    model = Wired(lambda m, x: m.b(m.a(x)))
    faulty = eager(model)
    faulty.enter.scale.zero_()
    (run,) = nsreport.compare(eager(model), faulty, DATA, reference=model).runs
    assert run.change.culprits[0] == "quantize" and run.current.findings[0].variant == "zero"
    assert not any("a" in finding.layers for finding in run.current.findings)


def test_weights_outside_their_range_are_clipped_and_not_starved():
    model = Wired(lambda m, x: m.b(m.a(x)))
    faulty, weight = eager(model), model.b.weight.detach()
    shifted = torch.quantize_per_tensor(weight, float(weight.max() - weight.min()) / 255, -100, torch.qint8)
    faulty.b.set_weight_bias(shifted, model.b.bias)
    assert diagnosed(model, eager(model), faulty, DATA).found == ("b", "clipping", "weights")


def test_levels_that_a_floor_leaves_unused_are_no_bits_to_restore():
    def quantized(eps):
        observer = tq.default_per_channel_weight_observer.with_args(eps=eps)
        return flows.dynamic(model, spec={"b": tq.per_channel_dynamic_qconfig._replace(weight=observer)})

    model = Wired(lambda m, x: m.b(x))
    model.b.weight.data /= 8
    run = diagnosed(model, quantized(2**-23), quantized(2**-7), DATA, others={"left-float"})
    assert run.found == ("b", "scale-floor", "") and "`eps`" in first_step(run.run)


def test_only_the_setting_of_the_guilty_operand_is_restored():
    model = Wired(lambda m, x: m.b(m.a(x)))
    model.a.weight.data[0, 0] = 30
    data = [batch.index_fill(1, torch.tensor(0), 0) for batch in DATA]
    (run,) = nsreport.compare(eager(model, data), flows.dynamic(model), data, reference=model).runs
    changed = {each.what for row in run.change.layers for each in row.settings}
    assert {"input", "output"} < changed
    (section,) = first_steps(run)
    assert [step.split()[2] for step in section.bullets] == ["weights"]


class HalfNorm(nn.Module):
    def __init__(self, inner):
        super().__init__()
        torch.manual_seed(0)
        self.fc, self.inner = nn.Linear(16, 64), inner
        self.fc.weight.data *= 55

    def forward(self, x):
        x = self.fc(x.to(self.fc.weight.dtype)).to(self.inner)
        return (x / x.pow(2).sum(-1, keepdim=True).sqrt()).float()


def test_an_overflow_is_the_culprit_though_a_division_hides_it():
    healthy, faulty = (HalfNorm(inner).eval().half() for inner in (torch.float32, torch.float16))
    assert faulty(DATA[0]).isfinite().all()
    assert diagnosed(HalfNorm(torch.float32).eval(), healthy, faulty, DATA).found == ("sum", "non-finite", "")


def test_a_scale_of_nan_is_the_culprit_and_comes_before_the_nans_that_it_makes():
    def rounded(scale):
        return Wired(lambda m, x: m.b((m.a(x) / scale).round().clamp(-128, 127) * scale))

    model, others = Wired(lambda m, x: m.b(m.a(x))), {"left-float", "non-finite"}
    run = diagnosed(model, *(rounded(torch.tensor([each])) for each in (0.04, torch.nan)), DATA, others)
    assert run.found == ("b", "scale-floor", "zero") and first_step(run.run) == "Give `b` a scale above zero."


def test_a_normalisation_that_only_the_reference_ends_in():
    model, bare = Wired(lambda m, x: nn.functional.normalize(m.a(x))), Wired(lambda m, x: m.a(x))
    run = diagnosed(model, flows.dynamic(model), flows.dynamic(bare), DATA)
    assert run.found == ("normalize", "export-differs", "code")

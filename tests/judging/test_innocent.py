"""Models that look like a fault and are none, and faults that look like another."""

import copy
import math

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.ao import quantization as tq

from tests import flows
from tests.advice import subjects
from tests.advice.factories import build, dynamic, fx, qat
from tests.matching.test_pairing import DATA, Formula
from tests.oracle import causes, measured, outputs


def found(model, candidate, data):
    return {cause: finding.layers for cause, finding in causes(measured(model, candidate, data)).items()}


def test_a_bias_too_large_for_int32_is_no_fault_where_the_kernel_adds_it_in_float():
    model, data = subjects.dead_channels()
    result = measured(model, build(qat, model, data)[0], data)
    assert any(k.evidence and k.evidence.bias and k.evidence.bias.overflowing_channels for k in result.layers)
    assert not result.findings


def test_a_bias_that_corrects_the_weights_rounding_is_not_another_one():
    model = flows.ready(nn.Sequential(nn.Linear(32, 32)))
    data = [x + 5 for x in subjects.inputs()]
    corrected = flows.dynamic(model, spec={nn.Linear: tq.per_channel_dynamic_qconfig})
    shift = (outputs(model, data)[0] - outputs(corrected, data)[0]).mean(0).float()
    corrected[0].set_weight_bias(corrected[0].weight(), corrected[0].bias() + shift)
    result = measured(model, corrected, data)
    assert result.layers[0].evidence.bias and not result.findings


def test_a_floor_that_only_dead_channels_touch_is_no_fault():
    model, data = subjects.dead_channels()
    assert found(model, build(dynamic, model, data, eps=2**-12)[0], data) == {}


def test_few_bits_are_no_floor():
    model, data = subjects.mlp()
    weight = tq.default_weight_observer.with_args(quant_min=-4, quant_max=3)
    qconfig = tq.QConfig(tq.default_dynamic_quant_observer, weight)
    assert found(model, flows.dynamic(model, spec={nn.Linear: qconfig}), data).keys() <= {"weight-rounding"}


def test_an_eps_that_differs_without_effect_is_no_fault():
    model, data = subjects.normed()
    other = build(fx, model, data, change=lambda m: setattr(m[1], "eps", 1e-9))[0]
    result = measured(model, other, data)
    assert any(k.evidence and k.evidence.constants for k in result.layers) and not result.findings


def test_a_module_may_be_called_twice_on_values_of_like_size():
    model = Formula(lambda m, x: m.a(m.b(m.a(x))))
    assert "reused-observer" not in found(model, flows.fx(model, DATA), DATA)


@pytest.mark.parametrize(
    ("ours", "theirs", "said"),
    [
        (lambda x: F.leaky_relu(x, 0.2), F.leaky_relu, "`negative_slope` is 0.01, and 0.2 in"),
        (lambda x: x.softmax(-1), lambda x: x.softmax(0), "`dim` is 0, and 1 in"),
        (lambda x: x / 8, lambda x: x / 4, "the constant is 4, and 8 in"),
        (lambda x: F.relu6(x * 9), lambda x: F.relu(x * 9), "the op is relu, and relu6 in"),
        (
            lambda x: F.interpolate(x[None], scale_factor=2, mode="linear")[0, :, :16],
            lambda x: F.interpolate(x[None], scale_factor=2)[0, :, :16],
            "`mode` is nearest, and linear in",
        ),
    ],
)
def test_the_constant_that_differs_is_named(ours, theirs, said):
    model = Formula(lambda m, x: m.b(ours(m.a(x))))
    other = Formula(lambda m, x: m.b(theirs(m.a(x))))
    other.load_state_dict(model.state_dict())
    result = measured(model, flows.dynamic(other), DATA)
    assert said in causes(result)["constants-differ"].evidence


def test_an_lstm_that_lost_its_biases():
    model, data = flows.ready(nn.Sequential(nn.LSTM(32, 16))), flows.noise(5, 4, 32)
    other = build(dynamic, model, data, change=lambda m: (m[0].bias_ih_l0.zero_(), m[0].bias_hh_l0.zero_()))[
        0
    ]
    assert found(model, other, data) == {"bias-differs": ["0"]}
    assert found(model, build(dynamic, model, data)[0], data) == {}


def test_another_weight_is_named_though_its_step_is_too_coarse_to_tell():
    model, data = subjects.mlp()
    stale = copy.deepcopy(model)
    stale[2].weight.copy_(stale[2].weight.roll(1, 1))
    weight = tq.default_per_channel_weight_observer.with_args(quant_min=-2, quant_max=1)
    spec = {nn.Linear: tq.QConfig(tq.default_dynamic_quant_observer, weight)}
    assert found(model, flows.dynamic(stale, spec=spec), data)["weights-differ"] == ["2"]
    assert found(model, flows.dynamic(model, spec=spec), data).keys() <= {"weight-rounding"}


def test_a_large_head_may_stay_in_float():
    model, data = (
        flows.ready(nn.Sequential(nn.Linear(32, 16), nn.ReLU(), nn.Linear(16, 500))),
        subjects.inputs(),
    )
    assert found(model, flows.dynamic(model, spec={"0"}), data) == {}
    assert found(model, flows.dynamic(model, spec={"2"}), data) == {}  # the rest is a small part


def test_a_softmax_that_the_backend_cannot_quantize_is_no_fault():
    model = Formula(lambda m, x: m.b(F.softmax(m.a(x) @ m.a(x).T / 0.3, -1) @ m.a(x)))
    result = measured(model, flows.fx(model, DATA), DATA)
    assert not all(layer.quantized for layer in result.layers) and not result.findings


def test_one_fake_quantizer_that_is_off_is_called_that():
    model, data = subjects.mlp()
    candidate = build(qat, model, data)[0]
    candidate.get_submodule("2").weight_fake_quant.disable_fake_quant()
    (finding,) = measured(model, candidate, data).findings
    assert (finding.variant, finding.layers) == ("switched-off", ["2"])


def test_the_gain_of_running_alone_is_that_of_the_pooled_error():
    model, data = subjects.loud_sample()
    candidate = flows.dynamic(model)
    singles = [sample for batch in data for sample in batch.split(1)]
    together, alone = (
        float((torch.cat(outputs(candidate, each)) - torch.cat(outputs(model, each))).square().sum())
        for each in (data, singles)
    )
    result = measured(model, candidate, data, blame_batches=2)
    assert f"{10 * math.log10(together / alone):.1f} dB" in causes(result)["batch-dependent"].evidence


def test_quiet_samples_that_gain_nothing_for_the_whole_are_no_finding():
    model, data = subjects.mlp()
    for batch in data:
        batch[::10] /= 100
    assert found(model, flows.dynamic(model), data) == {}


def test_a_relu6_that_was_swapped_for_a_relu_so_that_it_fuses():
    other, data = subjects.convolutional()
    model, data = copy.deepcopy(other), [4 * x for x in data]
    model[2] = nn.ReLU6().eval()
    finding = causes(measured(model, flows.fx(other, data), data))["constants-differ"]
    assert finding.layers == ["0"] and "is relu, and relu6 in the reference" in finding.evidence
    assert found(model, flows.fx(model, data), data) == {}


def test_a_convolution_that_lost_its_padding_mode():
    model, data = nn.Sequential(nn.Conv2d(3, 8, 3, padding=1, padding_mode="reflect")).eval(), flows.images()
    other = build(fx, model, data, change=lambda m: setattr(m[0], "padding_mode", "zeros"))[0]
    assert "constant, and reflect in" in causes(measured(model, other, data))["constants-differ"].evidence


class Attention(nn.Module):
    def __init__(self, constant):
        super().__init__()
        self.q, self.k, self.v, self.constant = (
            nn.Linear(16, 16),
            nn.Linear(16, 16),
            nn.Linear(16, 16),
            constant,
        )

    def forward(self, x, mask):
        scores = self.q(x) @ self.k(x).transpose(1, 2) + (1 - mask) * self.constant
        return scores.softmax(-1) @ self.v(x)


@pytest.mark.parametrize("constant", [-1e4, torch.finfo(torch.float32).min])
def test_a_mask_that_the_model_computes_inflates_its_add(constant):
    mask = (torch.arange(12) < 8).float().expand(4, 1, 12)
    model, data = Attention(constant).eval(), [(x, mask) for x in flows.noise(4, 12, 16)]
    finding = causes(measured(model, flows.fx(model, data), data))["wide-range"]
    assert (finding.variant, finding.layers) == ("mask", ["add"])

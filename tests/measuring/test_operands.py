"""A layer's error by operand, against swapping that operand by hand."""

import copy

import pytest
import torch
import torch.nn.functional as F
from pytest import approx
from torch import nn

import nsreport
from nsreport.rendering import render_comment
from tests import flows
from tests.oracle import causes, layers, measured


def projection(step, error):
    return float((step * error).sum() / error.square().sum())


@pytest.mark.parametrize("rows", [64, 4096])
@torch.no_grad()
def test_a_dynamic_linear_is_split_between_its_weights_and_its_input(rows):
    model, data = flows.ready(nn.Sequential(nn.Linear(32, 32))), flows.noise(rows, 32, count=1)
    model[0].weight[0, 0] = 0.6
    candidate, (x,) = flows.dynamic(model), data
    expected = projection(
        x @ (candidate[0].weight().dequantize() - model[0].weight).T, candidate(x) - model(x)
    )
    found = layers(measured(model, candidate, data))["0"].error_sources
    assert 0.2 < expected < 0.8
    assert (found.weights, found.input) == approx((expected, 1 - expected), abs=0.07)


@torch.no_grad()
def test_a_fused_convolution_is_split_between_its_weights_its_bias_and_its_output():
    model = flows.ready(nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(inplace=True)))
    model[1].running_var.uniform_(0.2, 3)
    data = flows.noise(4, 3, 8, 8, count=1)
    candidate = flows.fx(model, data)
    conv, seen = candidate.get_submodule("0"), []
    conv.set_weight_bias(conv.weight(), conv.bias() + conv.scale / 3)
    conv.register_forward_hook(lambda module, args, y: seen.append((args[0].dequantize(), y.dequantize())))
    candidate(data[0])
    x, result = seen[0]
    exact, weight = model(x), conv.weight().dequantize()
    with_weights, with_bias = (
        F.conv2d(x, weight, conv.bias() - shift).relu() for shift in (conv.scale / 3, 0)
    )
    steps = with_weights - exact, with_bias - with_weights, result - with_bias
    found = layers(measured(model, candidate, data))["0"].error_sources
    expected = [projection(step, result - exact) for step in steps]
    assert [found.weights, found.bias, found.output] == approx(expected, abs=0.05)


def test_only_culprits_and_the_three_most_harmful_layers_show_their_sources():
    model = flows.ready(nn.Sequential(*(nn.Linear(16, 16) for _ in range(6))))
    found = sorted(measured(model, flows.dynamic(model), flows.noise(8, 16)).layers, key=lambda k: -k.harm)
    assert [layer.error_sources is not None for layer in found] == [True] * 3 + [False] * 3


class Rounding(nn.Module):
    """Fake quantization in plain ops, as libraries write it for a cache."""

    def __init__(self, scale=None):
        super().__init__()
        torch.manual_seed(0)
        self.a, self.b, self.scale = nn.Linear(16, 16), nn.Linear(16, 16), scale and torch.tensor([scale])
        self.eval()

    def forward(self, x):
        x = self.a(x)
        if self.scale is not None:
            x = (x / self.scale).round().clamp(torch.tensor(-128.0), 127) * self.scale
        return self.b(x)


@pytest.mark.parametrize(
    ("scale", "cause"), [(1.0, "uncalibrated"), (0.001, "clipping"), (float("nan"), "scale-floor")]
)
def test_a_scale_in_plain_ops_is_checked_like_any_other(scale, cause):
    (run,) = nsreport.compare(Rounding(0.04), Rounding(scale), flows.noise(32, 16), reference=Rounding()).runs
    assert causes(run.current)[cause].layers == ["b"] and causes(run.current)[cause].new
    assert [each.what for row in run.change.layers for each in row.settings] == ["input scale"]


def test_weight_scales_that_stayed_at_one_are_no_choice_of_fewer_bits():
    model = flows.mlp()
    healthy, faulty = flows.dynamic(model), flows.dynamic(model)
    faulty[2].set_weight_bias(
        torch.quantize_per_tensor(model[2].weight.detach(), 1, 0, torch.qint8), model[2].bias
    )
    (run,) = nsreport.compare(healthy, faulty, flows.noise(32, 16), reference=model).runs
    assert {cause: each.layers for cause, each in causes(run.current).items()} == {"uncalibrated": ["2"]}
    assert [each.what for row in run.change.layers for each in row.settings] == ["weights scale"]


def test_plain_rounding_is_a_cause_only_in_a_run_that_fails_and_then_has_advice():
    model, data = flows.mlp(), flows.noise(32, 16)
    candidate = flows.torchao(model, "int4")
    assert not measured(model, candidate, data).findings
    report = nsreport.compare(model, candidate, data, min_sqnr=60)
    assert list(causes(report.runs[0].current)) == ["weight-rounding"]
    assert "more bits or smaller groups" in render_comment(report)


def test_a_layer_that_was_float_before_too_is_no_news():
    model = flows.ready(nn.Sequential(nn.Conv1d(16, 16, 5), nn.Flatten(), nn.Linear(16, 8)))
    previous = copy.deepcopy(model)
    previous[2].weight.data = (previous[2].weight * 500).round() / 500
    (run,) = nsreport.compare(previous, flows.dynamic(model), flows.noise(32, 16, 5), reference=model).runs
    assert [each.new for each in run.current.findings if "0" in each.layers] == [False, False]

"""A factor that moves from one layer into the next. Each test moves it by hand, and may spoil the move."""

import copy
from collections import OrderedDict

import pytest
import torch
from pytest import approx
from torch import nn
from torch.ao import quantization as tq

import nsreport
from tests import flows
from tests.oracle import causes, layers, measured, outputs, sqnr, tapped

WIDTH = 32
DATA = flows.noise(4, 6, WIDTH, count=2)
FLOAT_NOISE_DB = 100


def chain(**named):
    return flows.ready(nn.Sequential(OrderedDict(named)))


def factors(count=WIDTH, spread=0.6):
    return (spread * torch.randn(count)).exp()


def norm():
    made = nn.LayerNorm(WIDTH)
    made.weight.data.uniform_(0.5, 2)
    made.bias.data.normal_(0, 0.3)
    return made


def scale_outputs(layer, factor):
    layer.weight.data *= factor.reshape(-1, *[1] * (layer.weight.ndim - 1))
    if layer.bias is not None:
        layer.bias.data *= factor


def scale_inputs(layer, factor):
    by_group = factor.reshape(getattr(layer, "groups", 1), -1)
    by_row = by_group.repeat_interleave(len(layer.weight) // len(by_group), 0)
    layer.weight.data *= by_row.reshape(*by_row.shape, *[1] * (layer.weight.ndim - 2))


def moved(model, producer, readers, factor):
    model = copy.deepcopy(model)
    scale_outputs(model.get_submodule(producer), factor)
    for reader in readers:
        scale_inputs(model.get_submodule(reader), 1 / factor)
    return model


def int8(model):
    return tq.quantize_dynamic(model, {nn.Linear: tq.per_channel_dynamic_qconfig})


def assert_healthy(result):
    assert not result.doubts and not set(causes(result)) - {"left-float"}
    assert all(-0.2 < layer.share < 1.1 for layer in result.layers)
    assert min(weight.sqnr_db for layer in result.layers for weight in layer.weights) > 25
    assert min(layer.cumulative_sqnr_db for layer in result.layers) > 18
    assert any("moves a factor" in note for note in result.notes)


def worst(result):
    return max(result.layers, key=lambda layer: layer.share)


class Fan(nn.Module):
    def __init__(self, adds_its_input=False):
        super().__init__()
        self.norm, self.adds_its_input = norm(), adds_its_input
        self.a, self.b, self.c = (nn.Linear(WIDTH, WIDTH) for _ in range(3))

    def forward(self, x):
        x = self.norm(x)
        y = self.a(x) * self.b(x) - self.c(x)
        return y + x if self.adds_its_input else y


def test_the_figures_of_a_smoothed_pair_are_those_of_hooks_without_the_factor():
    model, factor = Fan().eval(), factors()
    candidate = int8(moved(model, "norm", "abc", factor))
    result = measured(model, candidate, DATA)
    assert_healthy(result)
    found = layers(result)
    assert found["norm"].local_sqnr_db > FLOAT_NOISE_DB
    applied = candidate.a.weight().dequantize() * factor
    assert found["a"].weights[0].sqnr_db == approx(sqnr([model.a.weight], [applied]), abs=0.01)
    assert found["a"].local_sqnr_db == approx(
        sqnr(tapped(model, "a", DATA), tapped(candidate, "a", DATA)), abs=0.01
    )


def test_a_move_in_bfloat16_raises_no_doubt():
    model, data = Fan().eval().bfloat16(), [x.bfloat16() for x in DATA]
    assert_healthy(measured(model, flows.torchao(moved(model, "norm", "abc", factors())), data))


def test_a_bias_is_compared_without_the_factor():
    model = chain(fc1=nn.Linear(WIDTH, WIDTH), act=nn.ReLU(), fc2=nn.Linear(WIDTH, 8))
    equalised = moved(model, "fc1", ["fc2"], factors())
    equalised.fc1.bias.data.copy_(model.fc1.bias)  # the move forgot it
    result = measured(model, int8(equalised), DATA)
    assert {finding.cause: finding.layers for finding in result.findings} == {"bias-differs": ["fc1"]}


def test_what_a_scale_for_each_channel_would_give_is_that_of_the_smoothed_weight():
    model = Fan().eval()
    smoothed = moved(model, "norm", "abc", factors())
    found, rebuilt = (
        layers(measured(model, q(smoothed), DATA))["a"].weights[0] for q in (flows.dynamic, int8)
    )
    assert found.per_channel_worst_sqnr_db == approx(rebuilt.worst_channel_sqnr_db, abs=2)


@pytest.mark.parametrize(("readers", "culprit"), [("ac", "b"), ("", "norm")])
def test_the_layer_that_missed_the_move_is_blamed(readers, culprit):
    model = Fan().eval()
    result = measured(model, int8(moved(model, "norm", readers, factors())), DATA)
    assert worst(result).name == culprit and worst(result).share == approx(1, abs=0.1)


def test_a_factor_that_no_layer_makes_is_the_readers_fault():
    model = Fan().eval()
    spoiled = copy.deepcopy(model)
    scale_inputs(spoiled.c, factors())
    result = measured(model, int8(spoiled), DATA)
    assert worst(result).name == "c" and not result.notes


def test_a_norm_that_makes_another_factor_than_its_readers_undo_is_blamed():
    model = Fan().eval()
    spoiled = moved(model, "norm", "abc", factors())
    scale_outputs(spoiled.norm, factors(spread=0.3))
    result = measured(model, int8(spoiled), DATA)
    assert worst(result).name == "norm" and worst(result).share == approx(1, abs=0.1)
    assert min(layers(result)[name].weights[0].sqnr_db for name in "abc") > 25


def test_a_residual_that_does_not_undo_the_factor_is_named():
    model = Fan(adds_its_input=True).eval()
    result = measured(model, int8(moved(model, "norm", "abc", factors())), DATA)
    assert worst(result).kind == "add" and worst(result).share == approx(1, abs=0.1)
    assert any(f"on the way to `{worst(result).name}`" in note for note in result.notes)


@pytest.mark.parametrize("spread", [0, 0.6])
def test_equalisation_passes_a_relu_and_is_the_fault_of_a_gelu(spread):
    factor = 4 * factors(spread=spread)
    for activation in (nn.ReLU(), nn.GELU()):
        model = chain(fc1=nn.Linear(WIDTH, WIDTH), act=activation, fc2=nn.Linear(WIDTH, 8))
        result = measured(model, int8(moved(model, "fc1", ["fc2"], factor)), DATA)
        if isinstance(activation, nn.ReLU):
            assert_healthy(result)
        else:
            assert worst(result).name == "act" and worst(result).share > 0.9


def mobile():
    return chain(
        expand=nn.Conv2d(3, 16, 1),
        act1=nn.ReLU(),
        depthwise=nn.Conv2d(16, 16, 3, groups=16),
        act2=nn.ReLU(),
        project=nn.Conv2d(16, 12, 3, groups=2),
        act3=nn.ReLU(),
        pool=nn.AdaptiveAvgPool2d(1),
        flatten=nn.Flatten(),
        fc=nn.Linear(12, 8),
    )


def test_equalisation_along_a_chain_of_convolutions_with_static_activations():
    model, data = mobile(), flows.noise(8, 3, 10, 10)
    equalised = model
    for producer, reader, count in [
        ("expand", "depthwise", 16),
        ("depthwise", "project", 16),
        ("project", "fc", 12),
    ]:
        equalised = moved(equalised, producer, [reader], 5 * factors(count, 0.3))
    assert sqnr(outputs(model, data), outputs(equalised, data)) > FLOAT_NOISE_DB
    assert_healthy(measured(model, flows.fx(equalised, data), data))


@pytest.mark.parametrize("spread", [0, 0.6])
def test_a_factor_that_is_never_undone_stays_with_the_layer_that_made_it(spread):
    factor = 3 * factors(16, spread)
    model, data = mobile(), flows.noise(8, 3, 10, 10)
    result = measured(model, flows.fx(moved(model, "expand", [], factor), data), data)
    assert worst(result).name == "expand" and not result.notes


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.a, self.b, self.out = (nn.Linear(WIDTH, WIDTH) for _ in range(3))

    def forward(self, x):
        x = self.a(x).relu()
        return self.out(x + self.b(x))


def test_equalisation_across_a_residual_sum():
    model, factor = Residual().eval(), factors(spread=0.3)
    equalised = moved(moved(model, "a", ["b", "out"], factor), "b", [], factor)
    assert_healthy(measured(model, int8(equalised), DATA))


def test_a_factor_that_only_the_candidate_multiplies_by():
    model, factor = chain(fc1=nn.Linear(WIDTH, WIDTH), act=nn.GELU(), fc2=nn.Linear(WIDTH, 8)), factors()
    smoothed = copy.deepcopy(model)
    scale_inputs(smoothed.fc2, 1 / factor)
    candidate = int8(smoothed)
    candidate.fc2.register_forward_pre_hook(lambda module, args: args[0] * factor)
    assert_healthy(measured(model, candidate, DATA))


def test_each_reader_may_scale_its_own_input():
    model = Fan().eval()
    smoothed, own = copy.deepcopy(model), {name: factors() for name in "abc"}
    for name, factor in own.items():
        scale_inputs(smoothed.get_submodule(name), 1 / factor)
    candidate = int8(smoothed)
    for name, factor in own.items():
        candidate.get_submodule(name).register_forward_pre_hook(
            lambda _, args, factor=factor: args[0] * factor
        )
    result = measured(model, candidate, DATA)
    assert not result.findings and min(layers(result)[name].weights[0].sqnr_db for name in "abc") > 25


@pytest.mark.parametrize("attention", ["eager", "sdpa"])
def test_all_four_of_awqs_moves_in_a_llama_with_shared_heads(attention):
    transformers = pytest.importorskip("transformers")
    config = transformers.LlamaConfig(
        vocab_size=50, hidden_size=WIDTH, intermediate_size=48, num_hidden_layers=1, num_attention_heads=4,
        num_key_value_heads=2, initializer_range=0.2, use_cache=False, attn_implementation=attention,
    )  # fmt: skip
    model = transformers.LlamaForCausalLM(config).eval()
    smoothed = copy.deepcopy(model)
    block = smoothed.model.layers[0]
    attend, mlp = block.self_attn, block.mlp
    for gain, readers in [
        (block.input_layernorm, [attend.q_proj, attend.k_proj, attend.v_proj]),
        (block.post_attention_layernorm, [mlp.gate_proj, mlp.up_proj]),
    ]:
        factor = factors(spread=0.3)
        gain.weight.data *= factor
        for reader in readers:
            scale_inputs(reader, 1 / factor)
    values, hidden = factors(16, 0.3), factors(48, 0.3)
    scale_outputs(attend.v_proj, values)
    scale_inputs(attend.o_proj, 1 / values.view(2, 8).repeat_interleave(2, 0).flatten())
    scale_outputs(mlp.up_proj, hidden)
    scale_inputs(mlp.down_proj, 1 / hidden)
    data = [{"input_ids": torch.randint(50, shape)} for shape in [(2, 7), (3, 5)]]
    assert sqnr(outputs(model, data), outputs(smoothed, data)) > FLOAT_NOISE_DB
    assert_healthy(measured(model, int8(smoothed), data))


def test_a_pull_request_that_adds_smoothing_has_no_culprit_and_no_changed_weights():
    model = Fan().eval()
    smoothed = int8(moved(model, "norm", "abc", factors(spread=0.1)))
    report = nsreport.compare(int8(model), smoothed, DATA, reference=model, max_drop=6)
    change = report.runs[0].change
    assert report.verdict == "pass" and not [each for row in change.layers for each in row.settings]

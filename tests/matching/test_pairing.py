import copy

import pytest
import torch
import torch.nn.functional as F
from pytest import approx
from torch import nn
from torch.ao import quantization as tq

import nsreport
from nsreport.errors import ConfigError
from tests import flows
from tests.oracle import layers, measured, outputs, sqnr, tapped, total_share


class Formula(nn.Module):
    """Linears `a`, `b` and `c`, joined by any function."""

    def __init__(self, formula):
        super().__init__()
        torch.manual_seed(0)
        self.a, self.b, self.c = (nn.Linear(16, 16) for _ in range(3))
        self.formula = formula
        self.eval()

    def forward(self, x):
        return self.formula(self, x)


DATA = flows.noise(8, 16)


def test_a_shared_relu_lost_to_fusion_is_blamed():
    model, data = flows.ConvNet(eager=True), flows.images()
    candidate = flows.eager(model, data, [["block.conv1", "block.bn1", "block.relu"]])
    result = measured(model, candidate, data)
    lost = layers(result)["block.relu#2"]
    assert (lost.paired_by, lost.candidate_ops) == ("identity", [])
    assert lost.share > 0.9


def test_an_activation_that_only_the_candidate_has_is_blamed():
    result = measured(Formula(lambda m, x: m.b(m.a(x))), Formula(lambda m, x: m.b(m.a(x).tanh())), DATA)
    found = layers(result)
    assert list(found) == ["a", "tanh", "b"]
    assert (found["tanh"].share, found["b"].local_sqnr_db) == (approx(1, abs=0.01), 200)


def test_a_swapped_activation_pairs_with_the_one_that_it_replaces():
    result = measured(
        Formula(lambda m, x: m.b(F.gelu(m.a(x)))), Formula(lambda m, x: m.b(m.a(x).relu())), DATA
    )
    assert layers(result)["gelu"].share == approx(1, abs=0.01)
    assert "`gelu`" in result.doubts[0]


def test_ops_that_do_not_pair_are_listed_and_the_run_goes_on():
    def by_hand(m, x):
        y = m.a(x)
        return m.b(y * y.sigmoid())

    result = measured(Formula(by_hand), flows.dynamic(Formula(lambda m, x: m.b(F.silu(m.a(x))))), DATA)
    assert {(each.name, each.side) for each in result.unmatched} == {
        ("sigmoid", "reference"),
        ("mul", "reference"),
        ("silu", "candidate"),
    }
    assert (result.coverage.compared_layers, result.coverage.layers) == (2, 4)


def test_a_value_with_two_readers_is_not_fused():
    def formula(m, x):
        y = m.a(x)
        return m.b(y.relu()) + y

    model = Formula(formula)
    candidate = flows.fx(model, DATA)
    found = layers(measured(model, candidate, DATA))
    assert (found["a"].ops, found["relu"].ops) == (["a"], ["relu"])
    assert found["a"].cumulative_sqnr_db == approx(
        sqnr(tapped(model, "a", DATA), tapped(candidate, "a", DATA)), abs=0.01
    )


def test_inputs_are_compared_by_argument_and_index_within_a_list():
    model = Formula(lambda m, x: m.c(torch.cat([m.a(x), m.b(x)[:4]])))
    candidate = flows.dynamic(model)
    inputs = layers(measured(model, candidate, DATA))["cat"].inputs
    assert [(each.argument, each.index_within_arg, each.producer) for each in inputs] == [
        ("tensors", 0, "a"),
        ("tensors", 1, "b"),
    ]
    ours, theirs = ([y[:4] for y in tapped(side, "b", DATA)] for side in (model, candidate))
    assert inputs[1].sqnr_db == approx(sqnr(ours, theirs), abs=0.01)


def test_a_stub_that_shifts_every_name_does_not_shift_the_pairs():
    model = flows.ready(nn.Sequential(*(nn.Linear(16, 16) for _ in range(3))))
    shifted = flows.dynamic(nn.Sequential(nn.Identity(), *copy.deepcopy(model)))
    assert [layer.weights[0].sqnr_db > 40 for layer in measured(model, shifted, DATA).layers] == [True] * 3


def test_a_wrappers_prefix_does_not_matter():
    class Wrapper(nn.Module):
        def __init__(self, inner):
            super().__init__()
            self.net = inner

        def forward(self, x):
            return self.net(x)

    model = flows.mlp()
    result = measured(nn.DataParallel(model), Wrapper(flows.dynamic(model)), DATA)
    assert [(k.name, k.paired_by) for k in result.layers if k.quantized] == [
        (name, "scope") for name in "024"
    ]


def test_addmm_with_a_transposed_weight_pairs_with_a_linear():
    class Conv1D(nn.Module):
        def __init__(self, linear):
            super().__init__()
            self.weight, self.bias = nn.Parameter(linear.weight.T.contiguous()), linear.bias

        def forward(self, x):
            return torch.addmm(self.bias, x.view(-1, 16), self.weight).view(*x.shape[:-1], -1)

    linear, data = nn.Sequential(nn.Linear(16, 24)).eval(), flows.noise(2, 5, 16)
    model, candidate = nn.Sequential(Conv1D(linear[0])), flows.dynamic(linear)
    (layer,) = measured(model, candidate, data).layers
    assert layer.weights[0].sqnr_db == approx(sqnr([linear[0].weight], [candidate[0].weight()]), abs=0.01)
    assert layer.local_sqnr_db == approx(sqnr(outputs(model, data), outputs(candidate, data)), abs=0.01)


def test_a_custom_module_that_scales_afterwards_is_one_layer():
    class Int8Linear(nn.Module):
        def __init__(self, linear):
            super().__init__()
            self.register_buffer("scales", linear.weight.detach().abs().amax(1) / 127)
            self.register_buffer("integers", (linear.weight.detach() / self.scales[:, None]).round().char())
            self.bias = linear.bias

        def forward(self, x):
            return F.linear(x, self.integers.float()) * self.scales + self.bias

    model = flows.mlp()
    candidate = copy.deepcopy(model)
    custom = candidate[2] = Int8Linear(model[2])
    result = measured(model, candidate, DATA)
    layer = layers(result)["2"]
    assert (layer.kind, layer.quantized, result.unmatched) == ("linear", True, [])
    assert layer.cumulative_sqnr_db == approx(
        sqnr(tapped(model, "2", DATA), tapped(candidate, "2", DATA)), abs=0.01
    )
    assert layer.weights[0].sqnr_db == approx(
        sqnr([model[2].weight], [custom.integers * custom.scales[:, None]]), abs=0.05
    )


def test_a_frozen_norm_that_was_folded_by_hand_ends_the_pair():
    gain = torch.linspace(0.5, 4, 16)
    model, folded = Formula(lambda m, x: m.b(m.a(x) * gain + 1)), Formula(lambda m, x: m.b(m.a(x)))
    folded.a.weight.data *= gain[:, None]
    folded.a.bias.data = folded.a.bias.data * gain + 1
    layer = layers(measured(model, folded, DATA))["a"]
    assert layer.ops == ["a", "mul", "add"]
    assert min(layer.cumulative_sqnr_db, layer.weights[0].sqnr_db) > 100


def test_a_parametrized_module_matches_as_its_own_class():
    model = flows.mlp()
    candidate = flows.dynamic(model)
    nn.utils.parametrizations.weight_norm(model[0])
    layer = layers(measured(model, candidate, DATA))["0"]
    assert (layer.module_class, layer.weights[0].name) == ("Linear", "0.weight")
    assert layer.weights[0].sqnr_db > 40


@pytest.mark.parametrize("skip", ["block", "Block", flows.Block])
def test_a_skipped_module_is_one_layer(skip):
    model, data = flows.ConvNet(eager=True), flows.images()
    candidate = flows.eager(model, data)
    result = measured(model, candidate, data, skip=[skip])
    assert not [layer.name for layer in result.layers if layer.name.startswith(("block.", "block:"))]
    expected = sqnr(tapped(model, "block", data), tapped(candidate, "module.block", data))
    assert layers(result)["block"].cumulative_sqnr_db == approx(expected, abs=0.01)
    assert total_share(result) == approx(1, abs=0.1)


def test_a_misspelt_skip_names_the_nearest_module():
    with pytest.raises(ConfigError, match="Did you mean `Linear`"):
        nsreport.compare(flows.mlp(), flows.mlp(), DATA, skip=["Liner"])


@pytest.mark.parametrize(("limit", "expected"), [(0.5, ["a", "clamp"]), (9, ["a"])])
def test_the_users_pattern_fuses_only_where_its_constants_fit(limit, expected):
    model = Formula(lambda m, x: m.a(x).clamp(min=-1, max=0.5))
    candidate = Formula(
        lambda m, x: torch.fake_quantize_per_tensor_affine(m.a(x).clamp(min=-1, max=0.5), 0.01, 0, -128, 127)
    )
    result = measured(model, flows.torchao(candidate), DATA, patterns=[f"clamp(linear, max={limit})"])
    assert layers(result)["a"].ops == expected


def test_a_pattern_that_cannot_be_read_is_refused():
    with pytest.raises(ConfigError, match="nested calls"):
        nsreport.compare(flows.mlp(), flows.mlp(), DATA, patterns=["conv -> relu"])


def test_models_that_take_different_branches_do_not_pair_those_branches():
    model = Formula(lambda m, x: m.c(m.a(x) if isinstance(m.c, nn.Linear) else m.b(x)))
    result = measured(model, flows.dynamic(model), DATA)
    assert [(each.name, each.reason) for each in result.unmatched] == [
        (name, "the two models took different branches") for name in "ab"
    ]


def test_models_with_nothing_in_common_are_refused():
    other = nn.Sequential(nn.Unflatten(1, (2, 8)), nn.Conv1d(2, 1, 1), nn.Flatten())
    assert measured(flows.mlp(), other, DATA).why_no_layers


def test_a_quantized_attention_module_is_one_layer_with_its_weights():
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.quant, self.attention = tq.QuantStub(), nn.MultiheadAttention(16, 2)

        def forward(self, x):
            x = self.quant(x)
            return self.attention(x, x, x)[0]

    model, data = Net().eval(), flows.noise(5, 4, 16)
    candidate = copy.deepcopy(model)
    candidate.qconfig = tq.default_qconfig
    candidate = tq.convert(flows.calibrated(tq.prepare(candidate), data))
    _, layer = measured(model, candidate, data).layers
    assert layer.kind == "attention"
    assert layer.cumulative_sqnr_db == approx(sqnr(outputs(model, data), outputs(candidate, data)), abs=0.01)
    assert [weight.sqnr_db > 40 for weight in layer.weights] == [True] * 4

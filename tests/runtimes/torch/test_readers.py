"""Each quantizer library, against hooks and plain calls. docs/flows.md has a row for each of these."""

import copy
import socket
import sys
from contextlib import suppress
from dataclasses import dataclass

import pytest
import torch
import torch.nn.functional as F
from pytest import approx
from torch import nn

import nsreport
from tests import flows, libraries
from tests.oracle import causes, first, layers, measured, outputs, sqnr, tapped, total_share

WIDTH = 64
LINEARS = ("0", "2", "4")
DATA = flows.noise(32, WIDTH, count=2)


@pytest.fixture(autouse=True)
def offline():
    with libraries.offline():
        yield


def mlp():
    torch.manual_seed(0)
    model = nn.Sequential(
        nn.Linear(WIDTH, WIDTH), nn.ReLU(), nn.Linear(WIDTH, WIDTH), nn.ReLU(), nn.Linear(WIDTH, 32)
    )
    for name in LINEARS:
        nn.init.kaiming_normal_(model.get_submodule(name).weight)
    return model.eval()


def ao(name, *args, **options):
    """A config of torchao's, or another of its names, made when the test runs."""
    return getattr(libraries.torchao_api(), name)(*args, **options)


def intx(bits=4, group=32, config="IntxWeightOnlyConfig"):
    granularity = {"granularity" if "Only" in config else "weight_granularity": ao("PerGroup", group)}
    return ao(config, weight_dtype=getattr(torch, f"int{bits}", None), **granularity)


@dataclass
class Row:
    flow: str
    quantize: object
    weights: str
    """The dtype, the granularity with any group size, and the bits."""
    inputs: str | None = None
    held_bits: float | None = None
    """For each weight, where that is more than its packed bits."""


STATIC, DYNAMIC = {"strategy": "tensor"}, {"strategy": "token", "dynamic": True}
ROWS = {
    "torchao-int8": Row(
        "torchao", lambda m: libraries.torchao(m, ao("Int8WeightOnlyConfig")), "int8 per-channel 8"
    ),
    "torchao-int4": Row(
        "torchao", lambda m: libraries.torchao(m, intx()), "int4 per-group 32 4", held_bits=8
    ),
    "torchao-float8": Row(
        "torchao", lambda m: libraries.torchao(m, ao("Float8WeightOnlyConfig")), "float8_e4m3fn per-channel 8"
    ),
    "torchao-nf4": Row("torchao", libraries.torchao_nf4, "nf4 per-group 32 4"),
    "torchao-nvfp4": Row("torchao", libraries.torchao_nvfp4, "float4_e2m1 per-group 16 4"),
    "torchao-smoothquant": Row(
        "torchao", lambda m: libraries.smoothquant(m, DATA), "int8 per-channel 8", "int8 per-token dynamic 8"
    ),
    "torchao-static": Row(
        "torchao",
        lambda m: libraries.smoothquant(m, DATA, static=True),
        "int8 per-channel 8",
        "int8 per-tensor 8",
    ),
    "torchao-reduced": Row(
        "torchao",
        lambda m: libraries.smoothquant(m, DATA, reduce_range=True),
        "int8 per-channel 7",
        "int8 per-token dynamic 7",
    ),
    "torchao-awq": Row("torchao", lambda m: libraries.awq(m, DATA), "int4 per-group 32 4"),
    "torchao-qat": Row(
        "torchao-qat",
        lambda m: libraries.torchao_qat(m, intx(config="Int8DynamicActivationIntxWeightConfig")),
        "int4 per-group 32 4",
        "int8 per-token dynamic 8",
        held_bits=32,
    ),
    "torchao-qat-int4": Row(
        "torchao-qat",
        lambda m: libraries.torchao_qat(m, ao("Int4WeightOnlyConfig", group_size=32)),
        "int4 per-group 32 4",
        held_bits=32,
    ),
    "torchao-qat-float8": Row(
        "torchao-qat",
        lambda m: libraries.torchao_qat(
            m, ao("Float8DynamicActivationFloat8WeightConfig", granularity=ao("PerRow"))
        ),
        "float8_e4m3fn per-channel 8",
        "float8_e4m3fn per-token dynamic 8",
        held_bits=32,
    ),
    "quanto-int8": Row("quanto", lambda m: libraries.quanto(m, weights="qint8"), "qint8 per-channel 8"),
    "quanto-int4": Row("quanto", libraries.quanto, "qint4 per-channel 4"),
    "quanto-int2-unfrozen": Row(
        "quanto",
        lambda m: libraries.quanto(m, weights="qint2", frozen=False),
        "qint2 per-channel 2",
        held_bits=32,
    ),
    "quanto-float8": Row(
        "quanto", lambda m: libraries.quanto(m, weights="qfloat8"), "qfloat8_e4m3fn per-channel 8"
    ),
    "quanto-activations": Row(
        "quanto",
        lambda m: libraries.quanto(m, DATA, "qint8", "qint8"),
        "qint8 per-channel 8",
        "int8 per-tensor 8",
    ),
    "bitsandbytes-nf4": Row("bitsandbytes", libraries.bitsandbytes, "nf4 per-channel 4"),
    "bitsandbytes-fp4": Row(
        "bitsandbytes",
        lambda m: libraries.bitsandbytes(m, "fp4", compress_statistics=False),
        "fp4 per-channel 4",
    ),
    "bitsandbytes-int8": Row(
        "bitsandbytes",
        lambda m: libraries.bitsandbytes(m, "int8", threshold=2.0),
        "int8 per-channel 8",
        "int8 per-token dynamic 8",
    ),
    "hqq-4": Row("hqq", libraries.hqq, "uint4 per-group 32 4"),
    "hqq-3-by-outputs": Row(
        "hqq", lambda m: libraries.hqq(m, 3, 16, axis=0), "uint3 per-group 16 3", held_bits=4
    ),
    "hqq-2": Row("hqq", lambda m: libraries.hqq(m, 2), "uint2 per-group 32 2"),
    "compressed-tensors-w4a16": Row(
        "compressed-tensors",
        lambda m: libraries.compressed_tensors(
            m, num_bits=4, strategy="group", group_size=32, symmetric=False
        ),
        "int4 per-group 32 4",
        held_bits=32,
    ),
    "compressed-tensors-w8a8": Row(
        "compressed-tensors",
        lambda m: libraries.compressed_tensors(m, inputs=DYNAMIC),
        "int8 per-channel 8",
        "int8 per-token dynamic 8",
        32,
    ),
    "compressed-tensors-fp8": Row(
        "compressed-tensors",
        lambda m: libraries.compressed_tensors(m, DATA, STATIC | {"type": "float"}, type="float", **STATIC),
        "float8_e4m3fn per-tensor 8",
        "float8_e4m3fn per-tensor 8",
        held_bits=32,
    ),
    "brevitas-int4": Row(
        "brevitas",
        lambda m: libraries.brevitas(m, weight_bit_width=4, weight_scaling_per_output_channel=True),
        "int4 per-channel 4",
        held_bits=32,
    ),
    "brevitas-activations": Row(
        "brevitas",
        lambda m: libraries.brevitas(m, DATA, activations=True),
        "int8 per-tensor 8",
        "int8 per-tensor 8",
        32,
    ),
}


def in_words(setting):
    words = [
        setting.dtype,
        setting.granularity,
        setting.group_size,
        setting.dynamic and "dynamic",
        setting.bits,
    ]
    return " ".join(map(str, filter(None, words)))


def applied_matrix(layer):
    """What a layer does to each unit vector, which dynamic scales keep whole."""
    return (first(layer(torch.eye(WIDTH))) - first(layer(-torch.eye(WIDTH)))).T / 2


@pytest.mark.parametrize("name", ROWS)
def test_a_healthy_model_is_described_as_it_was_made_and_measured_as_hooks_do(name):
    row, model = ROWS[name], mlp()
    candidate = row.quantize(model)
    result = measured(model, candidate, DATA)
    assert result.flow == row.flow
    # Two bits fall under the floor, and a run that fails is told why.
    assert {each.cause for each in result.findings} <= (
        {"weight-rounding"} if row.weights[-1] == "2" else set()
    )
    assert not result.doubts and not result.notes and not result.unmatched
    assert result.outputs[0].sqnr_db == approx(sqnr(outputs(model, DATA), outputs(candidate, DATA)), abs=0.01)
    assert total_share(result) == approx(1, abs=0.1) and min(layer.share for layer in result.layers) > -0.2
    found, bits = layers(result), int(row.weights[-1])
    assert (found["0"].settings.input and in_words(found["0"].settings.input)) == row.inputs
    for path in LINEARS:
        layer, ours = found[path], model.get_submodule(path)
        assert layer.quantized and in_words(layer.settings.weight) == row.weights
        if "activations" not in name:  # there a layer is paired together with its ReLU
            theirs = tapped(candidate, path, DATA)
            shadow = [ours(x.float()) for x in tapped(candidate, path, DATA, of_input=True)]
            assert layer.local_sqnr_db == approx(sqnr(shadow, theirs), abs=0.01)
        if row.inputs is None or "dynamic" in row.inputs:
            probed = applied_matrix(candidate.get_submodule(path))
            if row.inputs:  # its grid rounds the unit itself
                probed *= ours.weight.norm().item() / probed.norm()
            assert layer.weights[0].sqnr_db == approx(sqnr([ours.weight], [probed]), abs=0.5)
        assert (25 if "float8" in row.weights else 6 * bits - 14) < layer.weights[0].sqnr_db < 60
    coverage = result.coverage
    packed, held = (8 * size / coverage.weights for size in (coverage.weight_bytes, coverage.held_bytes))
    # A float32 scale and zero point for each group, and at most one factor for each input.
    overhead = 64 / (found["0"].settings.weight.group_size or WIDTH) + 0.7
    assert bits <= packed <= (8 if bits == 7 else bits) + overhead
    assert (
        held == approx(packed, rel=0.05)
        if row.held_bits is None
        else 0 <= held - row.held_bits <= overhead + 1
    )


@pytest.mark.parametrize(
    "name",
    [
        "torchao-awq",
        "torchao-qat",
        "quanto-int2-unfrozen",
        "bitsandbytes-nf4",
        "hqq-2",
        "compressed-tensors-fp8",
        "brevitas-int4",
    ],
)
def test_another_weight_is_named_however_coarse_the_step(name):
    stale = mlp()
    stale[2].weight.data = stale[2].weight.data.roll(1, 1)
    assert causes(measured(mlp(), ROWS[name].quantize(stale), DATA))["weights-differ"].layers == ["2"]


@pytest.mark.parametrize(
    "quantize",
    [
        lambda m, data: libraries.smoothquant(m, data, static=True),
        lambda m, data: libraries.quanto(m, data, "qint8", "qint8"),
        lambda m, data: libraries.compressed_tensors(m, data, STATIC),
        lambda m, data: libraries.compressed_tensors(m, data, STATIC | {"type": "float"}, type="float"),
        lambda m, data: libraries.brevitas(m, data, activations=True),
    ],
    ids=["torchao", "quanto", "compressed-tensors", "float8", "brevitas"],
)
def test_a_static_range_from_data_that_is_too_small_clips(quantize):
    assert set(causes(measured(mlp(), quantize(mlp(), [x / 8 for x in DATA]), DATA))) == {"clipping"}


@pytest.mark.parametrize(
    "name",
    [
        "torchao-qat",
        "quanto-activations",
        "bitsandbytes-int8",
        "hqq-4",
        "compressed-tensors-w8a8",
        "brevitas-activations",
    ],
)
def test_a_librarys_model_can_be_the_baseline(name):
    baseline, candidate = ROWS[name].quantize(mlp()), ROWS["torchao-int4"].quantize(mlp())
    result = measured(baseline, candidate, DATA)
    assert result.outputs[0].sqnr_db == approx(
        sqnr(outputs(baseline, DATA), outputs(candidate, DATA)), abs=0.01
    )
    assert all(layers(result)[path].weights[0].sqnr_db > 12 for path in LINEARS)


@pytest.mark.parametrize(
    "quantize",
    [
        lambda m, data: libraries.quanto(m, data, "qint8", "qint8"),
        lambda m, data: libraries.quanto(m),
        lambda m, data: libraries.brevitas(
            m, [2 * x for x in data], activations=True, weight_scaling_per_output_channel=True
        ),
    ],
    ids=["quanto-activations", "quanto-int4", "brevitas"],
)
def test_convolutions_and_the_ops_between_them(quantize):
    model = nn.Sequential(
        nn.Conv2d(3, 8, 3),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Conv2d(8, 32, 3),
        nn.ReLU(),
        nn.Flatten(),
        nn.Linear(32, 8),
    ).eval()
    data = flows.noise(16, 3, 8, 8)
    result = measured(model, quantize(model, data), data)
    assert not result.findings and not result.doubts and not result.unmatched
    assert all(layers(result)[path].weights[0].sqnr_db > 15 for path in "036")
    assert total_share(result) == approx(1, abs=0.1)


@pytest.mark.parametrize(("kind", "bits"), [("nf4", 4), ("int8", 8)])
def test_bitsandbytes_embeddings(kind, bits):
    model, data = nn.Sequential(nn.Embedding(50, WIDTH)).eval(), flows.tokens(4, 8)
    candidate = libraries.bitsandbytes(model, kind)
    layer = measured(model, candidate, data).layers[0]
    assert layer.settings.weight.bits == bits
    assert layer.weights[0].sqnr_db == approx(
        sqnr([model[0].weight], [candidate(torch.arange(50))]), abs=0.05
    )


def listed_changes(before, after):
    change = nsreport.compare(before, after, DATA, reference=mlp(), blame_batches=0).runs[0].change
    row = next(row for row in change.layers if row.name == "2")
    return [(each.what, each.before, each.after) for each in row.settings]


@pytest.mark.parametrize(
    ("quantize", "before", "after", "words"),
    [
        (libraries.hqq, {"bits": 8}, {"bits": 4}, ("uint8", "uint4")),
        (libraries.hqq, {"group_size": 16}, {"group_size": 32}, ("groups of 16", "groups of 32")),
        (libraries.hqq, {"group_size": None}, {"group_size": 16}, ("per-channel", "groups of 16")),
        (libraries.hqq, {"axis": 1}, {"axis": 0}, ("along the input axis", "along the output axis")),
        (libraries.compressed_tensors, {"symmetric": False}, {"symmetric": True}, ("affine", "symmetric")),
        (libraries.bitsandbytes, {"kind": "nf4"}, {"kind": "fp4"}, ("nf4", "fp4")),
    ],
)
def test_one_changed_setting_is_listed_once(quantize, before, after, words):
    assert listed_changes(quantize(mlp(), **before), quantize(mlp(), **after)) == [("weights", *words)]


def test_fewer_bits_for_activations_are_not_listed_again_as_a_scale():
    before, after = (
        libraries.compressed_tensors(mlp(), DATA, STATIC | {"num_bits": bits}) for bits in (8, 4)
    )
    assert listed_changes(before, after) == [("input", "int8", "int4")]


def rounded(weight, levels=7):
    scale = weight.detach().abs().amax(1, keepdim=True) / levels
    return (weight / scale).round(), scale


class Rounding(nn.Linear):
    def __init__(self, layer):
        super().__init__(layer.in_features, layer.out_features)
        self.weight, self.bias = layer.weight, layer.bias

    def forward(self, x):
        return F.linear(x, self.weight + (torch.mul(*rounded(self.weight)) - self.weight).detach(), self.bias)


class Packed(nn.Module):
    """Two weights in each byte, and a factor on the input."""

    def __init__(self, layer, scales_input=False):
        super().__init__()
        self.bias, self.factor = layer.bias, torch.rand(WIDTH) + 0.5 if scales_input else None
        levels, scale = rounded(layer.weight.data / (self.factor if scales_input else 1))
        low, high = (levels + 8).to(torch.uint8).chunk(2, 1)
        self.register_buffer("nibbles", low | high << 4)
        self.register_buffer("scale", scale)

    def forward(self, x):
        weight = (torch.cat([self.nibbles & 15, self.nibbles >> 4], 1).float() - 8) * self.scale
        return F.linear(x if self.factor is None else x * self.factor, weight, self.bias)


class Wrapped(torch.Tensor):
    @staticmethod
    def __new__(cls, levels, scale):
        return cls._make_wrapper_subclass(cls, levels.shape, dtype=scale.dtype)

    def __init__(self, levels, scale):
        self.levels, self.scale = levels.to(torch.int8), scale

    @classmethod
    def __torch_dispatch__(cls, function, types, args=(), kwargs=None):
        if function is torch.ops.aten.detach.default:
            return cls(args[0].levels, args[0].scale)
        return function(*(a.levels * a.scale if isinstance(a, cls) else a for a in args), **kwargs or {})


def with_weight(make):
    def replace(layer):
        layer.weight = nn.Parameter(make(*rounded(layer.weight.data)), requires_grad=False)
        return layer

    return replace


@pytest.mark.parametrize(
    ("replace", "bits_held"),
    [
        (Rounding, 32),
        (Packed, 4),
        (lambda old: Packed(old, True), 4),
        (with_weight(Wrapped), 8),
        (with_weight(torch.mul), 32),
    ],
    ids=["in-forward", "packed", "packed-and-smoothed", "subclass", "rounded-in-place"],
)
def test_what_no_reader_knows_is_quantized_and_unknown(replace, bits_held):
    model = mlp()
    candidate = libraries.swapped(model, {nn.Linear: replace})
    result = measured(model, candidate, DATA)
    assert result.flow == "custom" and not result.findings and not result.doubts
    for path in LINEARS:
        layer, expected = layers(result)[path], applied_matrix(candidate.get_submodule(path))
        assert layer.quantized and (layer.settings.weight.dtype, layer.settings.weight.bits) == (
            "unknown",
            None,
        )
        assert layer.weights[0].sqnr_db == approx(
            sqnr([model.get_submodule(path).weight], [expected]), abs=0.01
        )
    assert 8 * result.coverage.weight_bytes / result.coverage.weights == approx(bits_held + 0.5, abs=0.6)


@pytest.mark.parametrize(
    "change",
    [lambda w: w + 0.05 * torch.randn_like(w), lambda w: w.clamp(-0.1, 0.1), lambda w: w * (w.abs() > 0.1)],
)
def test_float_weights_that_were_trained_clipped_or_pruned_are_not_taken_for_quantized(change):
    changed = copy.deepcopy(mlp())
    changed[2].weight.data = change(changed[2].weight.data)
    assert not measured(mlp(), changed, DATA, blame_batches=0).coverage.quantized_layers


def test_a_module_that_rounds_its_input_to_a_fixed_grid_shows_the_weight_that_it_applies():
    class Static(Rounding):
        def forward(self, x):
            return super().forward((x / 0.07).round().clamp(-128, 127) * 0.07)

    model = mlp()
    layer = layers(measured(model, libraries.swapped(model, {nn.Linear: Static}), DATA))["2"]
    expected = sqnr([model[2].weight], [torch.mul(*rounded(model[2].weight))])
    assert layer.weights[0].sqnr_db == approx(expected, abs=0.01)


def test_a_quantizer_at_the_head_of_a_sequential_shifts_no_pair():
    candidate = libraries.brevitas(mlp())
    candidate = nn.Sequential(sys.modules["brevitas.nn"].QuantIdentity(), *candidate).eval()
    result = measured(mlp(), candidate, DATA, blame_batches=0)
    assert not result.unmatched and all(layers(result)[path].weights[0].sqnr_db > 30 for path in LINEARS)


def test_the_guard_on_these_tests_sees_a_call_that_is_swallowed():
    with (
        socket.create_server(("127.0.0.1", 0)) as server,
        socket.socket() as client,
        pytest.raises(AssertionError),
        libraries.offline(),
        suppress(OSError),
    ):
        client.connect(server.getsockname())


@pytest.mark.parametrize("frozen", [True, False])
def test_quantos_int4_in_bfloat16_is_the_matrix_that_its_kernel_applies(frozen):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(256, 64, bias=False)).bfloat16().eval()
    model[0].weight.data[:, 128:] *= 4
    quantized, data = libraries.quanto(model, frozen=frozen), [x.bfloat16() for x in flows.noise(8, 256)]
    result = measured(model, quantized, data)
    applied = outputs(quantized, [torch.eye(256).bfloat16()])[0].T
    layer = layers(result)["0"]
    assert layer.weights[0].sqnr_db == approx(sqnr([model[0].weight], [applied]), abs=0.05)
    assert (layer.settings.weight.bits, layer.settings.weight.group_size) == (4, 128)
    assert result.coverage.weight_bytes == 64 * (256 // 2 + 2 * 4)
    assert not result.findings and not result.doubts

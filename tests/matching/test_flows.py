"""Each flow, against forward hooks."""

import copy

import pytest
import torch
from pytest import approx
from torch import nn
from torch.ao import quantization as tq

from tests import flows
from tests.oracle import causes, layers, measured, outputs, sqnr, tapped, total_share

FUSED = [["stem", "bn", "relu"], ["block.conv1", "block.bn1"], ["block.conv2", "block.bn2"]]
CONVS = ("stem", "block.conv1", "block.conv2")
NEVER_HEALTHY = {"weights-differ", "uncalibrated", "left-float", "saturation", "unsupported-on-backend"}
STATIC = {
    "eager": lambda model, data: flows.eager(model, data, FUSED),
    "fx": flows.fx,
    "reference-fx": flows.reference_fx,
    "qat": flows.qat,
    "converted-qat": flows.converted_qat,
    "pt2e": flows.pt2e,
    "torchscript": lambda model, data: flows.scripted(flows.fx(model, data), data),
}
WEIGHT_ONLY_OR_DYNAMIC = {
    "dynamic": flows.dynamic,
    "dynamic-fp16": lambda model: flows.dynamic(model, dtype=torch.float16),
    "torchao-int8": flows.torchao,
    "torchao-int8-dynamic": lambda model: flows.torchao(model, "int8-dynamic"),
    "torchao-int4": lambda model: flows.torchao(model, "int4"),
    "bfloat16": lambda model: flows.cast(model, torch.bfloat16),
    "float16": lambda model: flows.cast(model, torch.float16),
}


@pytest.mark.parametrize("flow", STATIC)
def test_static_flows_pair_every_layer_with_folded_weights(flow):
    model, data = flows.ConvNet(eager=flow == "eager"), flows.images()
    candidate = STATIC[flow](model, data)
    result = measured(model, candidate, data)
    found = layers(result)
    for module in candidate.modules() if flow == "qat" else ():
        getattr(module, "disable_observer", int)()
    assert result.outputs[0].sqnr_db == approx(sqnr(outputs(model, data), outputs(candidate, data)), abs=0.01)
    assert not result.unmatched and not result.doubts
    assert {"quantize", "block:add", "pool", "fc", *CONVS} <= set(found)
    for name in (*CONVS, "fc"):
        layer = found[name]
        assert layer.quantized
        # Eight bits give over 30 dB; a norm that is not folded, or a pair that ends early, under 10.
        assert 30 < layer.weights[0].sqnr_db < 70
        assert 20 < layer.local_sqnr_db < 70
        assert layer.cumulative_sqnr_db > 15
    assert found["pool"].scale_owner == "block:add"
    assert total_share(result) == approx(1, abs=0.1)
    assert result.coverage.quantized_weights == result.coverage.weights == 8 * 27 + 2 * 8 * 72 + 80
    assert not set(causes(result)) & NEVER_HEALTHY


@pytest.mark.parametrize("flow", WEIGHT_ONLY_OR_DYNAMIC)
def test_linears_agree_with_hooks(flow):
    model, data = flows.mlp(inputs=32), flows.noise(8, 32)  # older torchao passes over narrower linears
    candidate = WEIGHT_ONLY_OR_DYNAMIC[flow](model)
    result = measured(model, candidate, data)
    fed = [batch.to(getattr(torch, flow)) for batch in data] if "float16" in flow[:8] else data
    for name in ("0", "2", "4"):
        layer, theirs = layers(result)[name], tapped(candidate, name, fed)
        shadow = [model.get_submodule(name)(x.float()) for x in tapped(candidate, name, fed, of_input=True)]
        assert layer.quantized and 15 < layer.weights[0].sqnr_db < 100
        assert layer.cumulative_sqnr_db == approx(sqnr(tapped(model, name, data), theirs), abs=0.01)
        if name != "0" or fed is data:  # a cast of the inputs is the first layer's error
            assert layer.local_sqnr_db == approx(sqnr(shadow, theirs), abs=0.01)
    assert total_share(result) == approx(1, abs=0.1)
    assert not result.findings and not result.doubts


def test_a_fused_layer_ends_after_its_norm_and_relu():
    model, data = flows.ConvNet(), flows.images()
    candidate = flows.fx(model, data)
    layer = layers(measured(model, candidate, data))["block.conv1"]
    assert layer.ops == ["block.conv1", "block.bn1", "block.relu"]
    expected = sqnr(tapped(model, "block.relu", data), tapped(candidate, "block.conv1", data))
    assert layer.cumulative_sqnr_db == approx(expected, abs=0.01)
    folded = torch.nn.utils.fuse_conv_bn_eval(model.block.conv1, model.block.bn1).weight
    stored = candidate.block.conv1.weight()
    assert layer.weights[0].sqnr_db == approx(sqnr([folded], [stored]), abs=0.01)
    worst = min(sqnr([ours], [theirs]) for ours, theirs in zip(folded, stored.dequantize(), strict=True))
    assert layer.weights[0].worst_channel_sqnr_db == approx(worst, abs=0.01)
    assert (layer.settings.output.scale, layer.settings.weight.granularity) == (
        approx(candidate.block.conv1.scale),
        "per-channel" if flows.engine() != "qnnpack" else "per-tensor",
    )


@pytest.mark.parametrize(
    "kind", ["Conv1d", "Conv2d", "Conv3d", "ConvTranspose1d", "ConvTranspose2d", "ConvTranspose3d"]
)
def test_convolutions_of_every_dimension(kind):
    model = flows.ready(nn.Sequential(getattr(nn, kind)(4, 6, 3, groups=2)))
    data = flows.noise(2, 4, *[5] * int(kind[-2]))
    candidate = flows.eager(model, data, qconfig=tq.default_qconfig)
    layer = layers(measured(model, candidate, data))["0"]
    assert layer.kind == "conv"
    assert layer.weights[0].sqnr_db == approx(
        sqnr([model[0].weight], [candidate.module[0].weight()]), abs=0.01
    )
    assert layer.cumulative_sqnr_db == approx(sqnr(outputs(model, data), outputs(candidate, data)), abs=0.01)


def test_a_norm_folds_into_a_transposed_convolution_along_its_output_axis():
    model = flows.ready(nn.Sequential(nn.ConvTranspose2d(4, 6, 3), nn.BatchNorm2d(6)))
    fused = tq.fuse_modules(model, [["0", "1"]])
    assert layers(measured(model, fused, flows.noise(2, 4, 5, 5)))["0"].weights[0].sqnr_db > 100


class Tagger(nn.Module):
    def __init__(self, recurrent):
        super().__init__()
        self.embed, self.head = nn.Embedding(50, 16), nn.Linear(32, 4)
        self.rnn = recurrent(16, 16, 2, batch_first=True, bidirectional=True)
        self.eval()

    def forward(self, tokens):
        return self.head(self.rnn(self.embed(tokens))[0])


@pytest.mark.parametrize("recurrent", [nn.LSTM, nn.GRU])
def test_recurrent_weights_pair_by_layer_and_direction(recurrent):
    model, data = Tagger(recurrent), flows.tokens(4, 6)
    spec = {nn.Embedding: tq.float_qparams_weight_only_qconfig, recurrent: tq.default_dynamic_qconfig}
    candidate = flows.dynamic(model, spec=spec)
    result = measured(model, candidate, data)
    found = layers(result)
    expected = {
        f"rnn.{name}": sqnr([getattr(model.rnn, name)], [w]) for name, w in candidate.rnn.get_weight().items()
    }
    assert {w.name: w.sqnr_db for w in found["rnn"].weights} == approx(expected, abs=0.01)
    for name in ("embed", "rnn"):
        assert found[name].quantized
        assert found[name].cumulative_sqnr_db == approx(
            sqnr(tapped(model, name, data), tapped(candidate, name, data)), abs=0.01
        )
    assert found["embed"].weights[0].sqnr_db == approx(
        sqnr([model.embed.weight], [candidate.embed.weight()]), abs=0.01
    )
    assert "weights-differ" not in causes(result)


class PackedTagger(Tagger):
    def forward(self, tokens):
        lengths = torch.tensor([6, 5, 3, 2])
        packed = nn.utils.rnn.pack_padded_sequence(self.embed(tokens), lengths, batch_first=True)
        return self.head(nn.utils.rnn.pad_packed_sequence(self.rnn(packed)[0], batch_first=True)[0])


@pytest.mark.parametrize("dtype", [torch.qint8, torch.float16])
@pytest.mark.parametrize("recurrent", [nn.LSTM, nn.GRU])
def test_packed_sequences_and_half_precision_cells(recurrent, dtype):
    model, data = PackedTagger(recurrent), flows.tokens(4, 6)
    candidate = flows.dynamic(model, dtype=dtype)
    result = measured(model, candidate, data)
    rnn = layers(result)["rnn"]
    assert (rnn.quantized, rnn.settings.input is None) == (True, dtype == torch.float16)
    assert rnn.cumulative_sqnr_db == approx(
        sqnr(tapped(model, "rnn", data), tapped(candidate, "rnn", data)), abs=0.01
    )
    assert not result.unmatched and not set(causes(result)) & NEVER_HEALTHY


def test_a_statically_quantized_lstm_is_one_layer():
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.quant, self.lstm, self.dequant = tq.QuantStub(), nn.LSTM(8, 8), tq.DeQuantStub()

        def forward(self, x):
            return self.dequant(self.lstm(self.quant(x))[0])

    model, data = Net().eval(), flows.noise(5, 4, 8)
    candidate = copy.deepcopy(model)
    candidate.qconfig = tq.default_qconfig
    candidate = tq.convert(flows.calibrated(tq.prepare(candidate), data))
    result = measured(model, candidate, data)
    lstm = layers(result)["lstm"]
    assert (lstm.kind, lstm.quantized, result.unmatched) == ("lstm", True, [])
    assert lstm.cumulative_sqnr_db == approx(sqnr(outputs(model, data), outputs(candidate, data)), abs=0.01)
    assert [30 < weight.sqnr_db < 70 for weight in lstm.weights] == [True, True]


@pytest.mark.parametrize("flow", ["fx", "reference-fx", "pt2e"])
def test_a_quantized_baseline_pairs_with_a_quantized_candidate(flow):
    model, data = flows.ConvNet(), flows.images()
    baseline, candidate = STATIC[flow](model, data), flows.fx(model, flows.images(seed=1))
    result = measured(baseline, candidate, data)
    expected = sqnr(outputs(baseline, data), outputs(candidate, data))
    assert result.outputs[0].sqnr_db == approx(expected, abs=0.01)
    assert layers(result)["fc"].cumulative_sqnr_db == approx(expected, abs=0.01)
    assert not result.unmatched
    assert all(layer.local_sqnr_db > 15 and layer.share is None for layer in result.layers)
    assert (result.blame.method, "quantized reference" in result.blame.reason) == ("local-error", True)


def test_pt2e_weights_are_those_that_the_op_gets_and_a_residual_reads_the_float_value():
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.norm, self.linear = nn.LayerNorm(16), nn.Linear(16, 16)

        def forward(self, x):
            x = self.norm(x)
            return x + self.linear(x)

    model, data = Net().eval(), flows.noise(8, 16)
    found = layers(measured(model, flows.pt2e(model, data), data))
    assert (found["norm"].local_sqnr_db, found["norm"].quantized) == (200, False)
    assert found["linear"].settings.input.scale > 0 and 30 < found["linear"].weights[0].sqnr_db < 70
    assert 30 < found["linear"].inputs[0].sqnr_db < 70
    assert found["add"].local_sqnr_db == found["add"].inputs[0].sqnr_db == 200


def test_dynamic_pt2e_quantizes_at_the_linears_input():
    model, data = flows.mlp(), flows.noise(8, 16)
    result = measured(model, flows.pt2e(model, data, is_dynamic=True), data)
    assert [layer.settings.input.dynamic for layer in result.layers if layer.quantized] == [True] * 3
    assert not result.unmatched and total_share(result) == approx(1, abs=0.1)


@flows.needs_recent_export
@pytest.mark.parametrize("scheme", ["int8", "int8-dynamic", "int4"])
def test_an_exported_torchao_model_gives_the_live_models_figures(scheme):
    model, data = flows.mlp(), flows.noise(2, 4, 16)
    live = flows.torchao(model, scheme)
    result = measured(model, torch.export.export(live, (data[0],)).module(), data)
    for name in ("0", "2", "4"):
        layer = layers(result)[name]
        assert layer.cumulative_sqnr_db == approx(
            sqnr(tapped(model, name, data), tapped(live, name, data)), abs=0.05
        )
        stored = live.get_submodule(name).weight.dequantize()
        assert layer.weights[0].sqnr_db == approx(
            sqnr([model.get_submodule(name).weight], [stored]), abs=0.05
        )
    assert (result.unmatched, result.flow, result.findings) == ([], "torchao", [])


def test_a_torchao_weight_that_cannot_be_dequantized_is_read_through_its_op(monkeypatch):
    model = flows.mlp()
    candidate = flows.torchao(model)
    expected = sqnr([model[0].weight], [candidate[0].weight.dequantize()])

    def refuse(*args):
        raise NotImplementedError

    monkeypatch.setattr(type(candidate[0].weight), "dequantize", refuse)
    assert layers(measured(model, candidate, flows.noise(8, 16)))["0"].weights[0].sqnr_db == approx(
        expected, abs=0.01
    )


def test_a_scripted_reference_is_compared_layer_by_layer_without_shares():
    model, data = flows.mlp(), flows.noise(8, 16)
    candidate = flows.dynamic(model)
    result = measured(flows.scripted(model, data), flows.scripted(candidate, data), data)
    assert layers(result)["2"].cumulative_sqnr_db == approx(
        sqnr(tapped(model, "2", data), tapped(candidate, "2", data)), abs=0.01
    )
    assert result.blame.method == "local-error"

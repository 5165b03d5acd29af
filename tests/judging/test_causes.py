"""Each cause, from a planted fault."""

import copy
import json
import platform
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from torch import nn
from torch.ao import quantization as tq
from torch.ao.quantization import quantize_fx

from tests import flows
from tests.matching.test_pairing import DATA, Formula
from tests.oracle import causes, measured

IMAGES = flows.images()


def top(reference, candidate, data):
    finding = measured(reference, candidate, data).findings[0]
    return finding.cause, finding.layers[0]


def test_a_healthy_model_has_no_findings():
    model = flows.mlp()
    model[3] = nn.ReLU()  # a tanh's fixed range takes all 8 bits, which do overflow without VNNI
    assert measured(model, flows.fx(model, DATA), DATA).findings == []


@pytest.mark.parametrize(("factor", "cause"), [(1 / 16, "clipping"), (16, "wide-range"), (8, "wide-range")])
def test_a_wrong_range(factor, cause):
    model = flows.ConvNet()
    candidate = flows.fx(model, IMAGES)
    candidate.block.conv1.scale *= factor
    assert top(model, candidate, IMAGES) == (cause, "block.conv1")


@pytest.mark.parametrize("swapped", [False, True])
@pytest.mark.parametrize("top_of_range", [0.25, 8])
def test_an_inputs_range_is_held_against_the_operand_that_is_put_on_it(top_of_range, swapped):
    def residual(round_off):
        def formula(m, x):
            shortcut = m.a(x).relu()
            operands = [m.b(shortcut), round_off(shortcut)]
            return torch.add(*operands[:: -1 if swapped else 1])

        return Formula(formula)

    model = residual(lambda x: x)
    candidate = residual(lambda x: torch.fake_quantize_per_tensor_affine(x, top_of_range / 255, 0, 0, 255))
    result = measured(model, candidate, DATA)
    outside = sum(int((model.a(x) > top_of_range).sum()) for x in DATA)
    assert result.layers[-1].sampled.input.clipped_values == outside
    assert ("clipping" in causes(result)) == (outside > 0)


def test_an_outlier_under_a_run_time_scale():
    model = Formula(lambda m, x: m.b(m.a(x)))
    data = flows.noise(1, 200, 16)
    data[0][0, 0, 0] = data[1][0, 0, 0] = data[2][0, 0, 0] = 200
    finding = measured(model, flows.dynamic(model), data).findings[0]
    assert (finding.cause, finding.variant) == ("wide-range", "dynamic")


def test_observers_that_never_ran():
    model = flows.ConvNet()
    converted = quantize_fx.convert_fx(
        quantize_fx.prepare_fx(copy.deepcopy(model), flows.mapping(), (IMAGES[0],))
    )
    assert top(model, converted, IMAGES)[0] == "uncalibrated"


def test_live_observers_do_not_hide_that_a_model_was_never_calibrated():
    model = flows.ConvNet()
    assert top(model, flows.qat(model, IMAGES, calibrate=False), IMAGES)[0] == "uncalibrated"


def test_one_scale_that_starves_channels():
    model = Formula(lambda m, x: m.b(m.a(x)[:, 1:].repeat(1, 2)[:, :16]))
    model.a.weight.data[0] *= 100
    assert top(model, flows.dynamic(model, spec={"a": tq.default_dynamic_qconfig}), DATA) == (
        "per-tensor-weights",
        "a",
    )
    healthy = flows.dynamic(model, spec={nn.Linear: tq.per_channel_dynamic_qconfig})
    assert "per-tensor-weights" not in causes(measured(model, healthy, DATA))


def test_tensors_of_different_size_on_one_scale():
    model = Formula(lambda m, x: torch.cat([m.a(x), m.b(x)], 1)[:, 16:])
    model.a.weight.data *= 100
    assert top(model, flows.fx(model, DATA), DATA) == ("shared-scale", "cat")


@pytest.mark.parametrize(
    "quantize",
    [flows.dynamic, lambda m: flows.fx(m, DATA), lambda m: flows.torchao(m, "int4"), copy.deepcopy],
)
def test_weights_from_another_checkpoint(quantize):
    model = flows.mlp()
    stale = copy.deepcopy(model)
    stale[2].weight.data += stale[2].weight.std() * torch.randn(32, 32)
    found = causes(measured(model, quantize(stale), DATA))
    assert found["weights-differ"].layers == ["2"]


def test_coarse_or_clipped_weights_are_not_another_checkpoint():
    model = flows.mlp()
    coarse = tq.FixedQParamsObserver.with_args(
        scale=0.001, zero_point=0, dtype=torch.qint8, quant_min=-128, quant_max=127
    )
    candidate = flows.dynamic(model, spec={nn.Linear: tq.QConfig(tq.default_dynamic_quant_observer, coarse)})
    assert "weights-differ" not in causes(measured(model, candidate, DATA))


def test_much_of_the_model_left_in_float():
    model = flows.mlp()
    finding = causes(measured(model, flows.dynamic(model, spec={"4"}), DATA))["left-float"]
    assert finding.layers == ["2", "0"] and finding.evidence.startswith(f"{(1024 + 512) / 1792:.0%}")


def test_a_float_island():
    model = flows.ready(nn.Sequential(nn.Linear(16, 64), nn.Linear(64, 2), nn.Linear(2, 2), nn.Linear(2, 8)))
    candidate = flows.fx(model, DATA, flows.mapping().set_module_name("2", None))
    finding = causes(measured(model, candidate, DATA))["left-float"]
    assert (finding.layers, finding.variant) == (["2"], "island")


def test_a_loud_neighbour():
    model, data = flows.mlp(), flows.noise(8, 16)
    model[3] = nn.ReLU()
    for batch in data:
        batch[-1] *= 200
    assert top(model, flows.dynamic(model), data)[0] == "batch-dependent"


SATURATING = """
import torch
from torch.ao import quantization as tq
from tests import flows

def float_model():
    torch.manual_seed(0)
    return flows.ready(torch.nn.Sequential(torch.nn.Linear(64, 64)))

def batches():
    return [torch.rand(8, 64, generator=torch.Generator().manual_seed(0))]

def int8_model(reduce_range=False):
    activation = tq.MinMaxObserver.with_args(reduce_range=reduce_range)
    return flows.eager(float_model(), batches(), qconfig=tq.QConfig(activation, tq.default_weight_observer))

def reduced():
    return int8_model(True)
"""


@pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="needs an x86 CPU")
def test_full_range_activations_saturate_without_vnni(tmp_path):
    file = tmp_path / "models.py"
    file.write_text(f"import sys; sys.path.insert(0, {str(Path(__file__).parents[2])!r})\n{SATURATING}")
    specs = {
        "reference": "float_model",
        "baseline": "reduced",
        "candidate": "int8_model",
        "inputs": "batches",
    }
    flags = [f"--{flag}={file}:{name}" for flag, name in specs.items()]
    subprocess.run(
        [sys.executable, "-m", "nsreport", "build", *flags, "--backend=fbgemm:avx2", f"--out={tmp_path}"]
    )
    run = json.loads((tmp_path / "report.json").read_text())["runs"][0]
    assert [(each["cause"], each["layers"], each["new"]) for each in run["current"]["findings"]] == [
        ("saturation", ["0"], True)
    ]
    assert run["previous"]["findings"] == []

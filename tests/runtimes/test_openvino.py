"""Models that NNCF has quantized, against plain calls of OpenVINO."""

import ast
import copy
import os
import re
import subprocess
import sys

import numpy as np
import pytest
import torch
from pytest import approx

import nsreport
from nsreport.demo import models as demo
from nsreport.errors import SpecError
from nsreport.models.loading import load_model
from tests.oracle import causes, layers, measured, outputs, sqnr
from tests.projects import Project
from tests.runtimes.exportable import IMAGES, ROWS, TOKENS, Text, Vision, built, mlp, noise

ov, nncf = pytest.importorskip("openvino"), pytest.importorskip("nncf")
pytestmark = pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning")
MODES = nncf.CompressWeightsMode


def converted(model, batches):
    return ov.convert_model(model, example_input=batches[0])


def static(source, batches, **options):
    return nncf.quantize(source, nncf.Dataset([batch.numpy() for batch in batches]), **options)


def plain(model, batches):
    compiled = ov.Core().compile_model(model, "CPU")
    return [torch.tensor(compiled(batch.numpy())[0]) for batch in batches]


def weighted(model):
    kinds = (
        torch.nn.Conv2d | torch.nn.ConvTranspose2d | torch.nn.Linear | torch.nn.RNNBase | torch.nn.Embedding
    )
    return {name for name, module in model.named_modules() if isinstance(module, kinds)}


def without_names(model):
    for number, node in enumerate(model.get_ordered_ops()):
        node.set_friendly_name(f"n{number}")
    return model


@pytest.mark.parametrize(
    ("make", "batches", "options"),
    [(Vision, IMAGES, {}), (Text, TOKENS, {}), (Text, TOKENS, {"model_type": nncf.ModelType.TRANSFORMER})],
)
def test_a_file_without_useful_names_has_the_pytorch_models_layers(tmp_path, make, batches, options):
    model = built(make)
    ov.save_model(without_names(static(converted(model, batches), batches, **options)), tmp_path / "m.xml")
    result = measured(model, tmp_path / "m.xml", batches)
    expected = sqnr(outputs(model, batches), plain(tmp_path / "m.xml", batches))
    assert result.outputs[0].sqnr_db == approx(expected, abs=0.01)
    assert result.flow == "openvino-static" and not result.doubts
    assert all("scales a layer's input" in each.reason for each in result.unmatched)
    for name in weighted(model):
        layer = layers(result)[name]
        assert layer.local_sqnr_db > 15 and min(each.sqnr_db for each in layer.weights) > 25, name


@pytest.mark.parametrize(("mode", "dtype"), [("INT4_ASYM", "uint4"), ("INT4_SYM", "int4"), ("NF4", "nf4")])
def test_compressed_weights_have_their_type_their_error_and_their_size(mode, dtype):
    model = built(mlp)
    small = nncf.compress_weights(converted(model, ROWS), mode=MODES[mode], group_size=32, all_layers=True)
    result = measured(model, small, ROWS)
    stored = layers(result)["fc1"].settings.weight
    assert (result.flow, stored.dtype, stored.bits, stored.group_size) == ("openvino-weights", dtype, 4, 32)
    product = next(node for node in small.get_ordered_ops() if node.get_type_name() == "MatMul")
    applied = ov.Core().compile_model(ov.Model([product.input_value(1)], []), "CPU")()[0]
    assert layers(result)["fc1"].weights[0].sqnr_db == approx(
        sqnr([model.fc1.weight], [torch.tensor(applied)]), abs=0.1
    )
    # Half a byte for each weight, a float16 for each group, and half a byte for each zero point.
    assert layers(result)["fc1"].weight_bytes == 64 * 64 // 2 + 128 * 2 + 64 * (mode == "INT4_ASYM")


def narrowed(model, after, factor):
    """With the range of the step after this node multiplied."""
    model = model.clone()
    step = next(
        k
        for k in model.get_ordered_ops()
        if k.get_type_name() == "FakeQuantize" and after in k.get_friendly_name()
    )
    for at in range(1, 5):
        bound = step.input_value(at).get_node().data * np.float32(factor)
        step.input(at).replace_source_output(ov.opset13.constant(bound).output(0))
    return model


@pytest.fixture(scope="module")
def healthy():
    return static(converted(built(mlp), ROWS), ROWS)


@pytest.mark.parametrize(("factor", "cause"), [(1 / 8, "clipping"), (40, "wide-range")])
def test_a_planted_range_has_its_culprit_and_its_cause(healthy, factor, cause):
    run = nsreport.compare(healthy, narrowed(healthy, "act2", factor), ROWS, reference=built(mlp)).runs[0]
    assert run.change.culprits[0] == "fc2" and causes(run.current)[cause].layers == ["fc2"]


def by_channel(model, bounds, factor=None):
    """Converted, with the input of its second layer rounded within these bounds, perhaps after a factor."""
    result = converted(model, ROWS)
    product = [node for node in result.get_ordered_ops() if node.get_type_name() == "MatMul"][1]
    values, ends = product.input_value(0), [ov.opset13.constant(each.numpy()) for each in bounds] * 2
    if factor is not None:
        values = ov.opset13.multiply(values, factor.numpy())
        weight = (model.fc2.weight / factor).detach().numpy()
        product.input(1).replace_source_output(ov.opset13.constant(weight).output(0))
    product.input(0).replace_source_output(ov.opset13.fake_quantize(values, *ends, 256).output(0))
    return result


@pytest.mark.parametrize(("factor", "cause"), [(1 / 8, "clipping"), (40, "wide-range")])
def test_a_range_for_each_channel_has_its_cause(factor, cause):
    model = built(mlp)
    peaks = model.act1(model.fc1(torch.cat(ROWS))).detach().amax(0, keepdim=True)
    sound, faulty = (by_channel(model, (0 * peaks, each * peaks)) for each in (1, factor))
    run = nsreport.compare(sound, faulty, ROWS, reference=model).runs[0]
    assert run.change.culprits == causes(run.current)[cause].layers == ["fc2"]


def test_the_layers_of_a_smoothed_product_are_those_of_the_plain_run():
    """In float, OpenVINO folds the factor into the quantize step, and then computes something else."""
    model, bounds = built(mlp), (torch.tensor(0.0), torch.tensor(6.0))
    smoothed = by_channel(model, bounds, torch.linspace(0.25, 1.6, 64)[None])
    result, expected = measured(model, smoothed, ROWS), sqnr(outputs(model, ROWS), plain(smoothed, ROWS))
    assert result.twin.outputs[0].sqnr_db > expected - 3 > 25


def test_the_range_after_a_smoothing_factor_is_held_against_the_smoothed_values():
    model, factor = built(mlp), torch.linspace(0.25, 1.6, 64)[None]
    values = model.act1(model.fc1(ROWS[0])).detach() * factor
    result = measured(model, by_channel(model, (torch.tensor(0.0), torch.tensor(0.5)), factor), ROWS[:1])
    assert causes(result)["clipping"].layers == ["fc2"]
    assert layers(result)["fc2"].sampled.input.clipped_values == approx(int((values > 0.5).sum()), abs=2)


def test_a_smoothing_factor_is_no_culprit_when_its_layers_weights_are_mostly_rounded_away():
    model, coarse, factor = built(mlp), built(mlp), torch.linspace(0.25, 1.6, 64)[None]
    step, bounds = 3.5 * coarse.fc2.weight.std(), (torch.tensor(0.0), torch.tensor(8.0))
    coarse.fc2.weight.data = (coarse.fc2.weight / step).round().detach() * step.item()
    assert 0 < sqnr([model.fc2.weight], [coarse.fc2.weight]) < 3
    sound, faulty = (by_channel(each, bounds, factor) for each in (model, coarse))
    assert nsreport.compare(sound, faulty, ROWS, reference=model).runs[0].change.culprits == ["fc2"]


def test_stale_weights_have_their_culprit_and_their_cause(healthy):
    stale = copy.deepcopy(model := built(mlp))
    stale.fc2.weight.data += 0.1 * noise(64, 64)
    run = nsreport.compare(healthy, static(converted(stale, ROWS), ROWS), ROWS, reference=model).runs[0]
    assert run.change.culprits[0] == "fc2" and causes(run.current)["weights-differ"].layers == ["fc2"]


@pytest.mark.parametrize("quantize", [lambda m, **k: static(m, IMAGES, **k), nncf.compress_weights])
def test_keep_float_leaves_those_layers_and_no_others(quantize):
    model, kept = built(Vision), ["first.conv2", "head"]
    source = converted(model, IMAGES)
    scope = nncf.IgnoredScope(names=nsreport.keep_float_nodes(model, source, IMAGES[0], kept))
    result = layers(measured(model, quantize(source, ignored_scope=scope), IMAGES, blame_batches=0))
    is_exact = {name for name in weighted(model) if result[name].weights[0].sqnr_db > 100}
    assert is_exact - {"up"} == set(kept)  # NNCF compresses no transposed convolution


def advice_in(report, tmp_path, call):
    report.save(tmp_path)
    blocks = re.findall(r"```python\n(.*?)```", (tmp_path / "report.md").read_text(), re.DOTALL)
    return next(block for block in blocks if call in block)


def followed(code, **names):
    """Runs a block of advice, whose dots stand for the user's own arguments, and gives its last value."""
    *first, last = map(ast.unparse, ast.parse(code.replace("...,", "*own,")).body)
    exec("\n".join(first), names)
    return eval(last, names)


def test_following_the_advice_to_keep_a_layer_in_float_repairs_it(tmp_path):
    model = built(mlp)
    model.fc2.weight.data[:, 0], model.fc1.weight.data[0], model.fc1.bias.data[0] = (
        30,
        0,
        0,
    )  # one idle, huge column
    source = converted(model, ROWS)
    fine, coarse = source.clone(), nncf.compress_weights(source.clone())
    fine = nncf.compress_weights(fine, ignored_scope=nncf.IgnoredScope(patterns=[".*fc2.*"]))
    report = nsreport.compare(fine, coarse, ROWS, reference=model)
    assert report.verdict == "fail"
    repaired = followed(advice_in(report, tmp_path, "ignored_scope"), nncf=nncf, own=[source])
    assert nsreport.compare(fine, repaired, ROWS, reference=model).verdict == "pass"


def test_following_the_advice_on_clipping_repairs_it(tmp_path):
    model, batches = built(mlp), [*(0.1 * noise(1, 64, seed=seed) for seed in range(40)), *ROWS]
    own = [converted(model, ROWS), nncf.Dataset([batch.numpy() for batch in batches])]
    ranges = nncf.quantization.range_estimator.RangeEstimatorParametersSet.MEAN_MINMAX
    clipped = nncf.quantize(
        *own,
        advanced_parameters=nncf.AdvancedQuantizationParameters(activations_range_estimator_params=ranges),
    )
    report = nsreport.compare(model, clipped, ROWS)
    assert "clipping" in causes(report.runs[0].current)
    repaired = measured(model, followed(advice_in(report, tmp_path, "MINMAX"), nncf=nncf, own=own), ROWS)
    assert "clipping" not in causes(repaired)
    assert repaired.outputs[0].sqnr_db > report.runs[0].current.outputs[0].sqnr_db + 10


def test_following_the_advice_on_nncfs_fast_bias_correction_repairs_it(tmp_path):
    model, batches = demo.float_model(), demo.textures(256, seed=1)[0].split(16)
    source = ov.convert_model(model, example_input=batches[0], input=[-1, *batches[0].shape[1:]])
    own = [source, nncf.Dataset([batch.numpy() for batch in batches])]
    report = nsreport.compare(model, nncf.quantize(*own), list(batches[:2]))
    advised = followed(advice_in(report, tmp_path, "disable_bias"), nncf=nncf, own=own)
    repaired = measured(model, advised, list(batches[:2]))
    assert "bias-differs" not in causes(repaired)
    assert repaired.outputs[0].sqnr_db > report.runs[0].current.outputs[0].sqnr_db


FACTORIES = """
import torch
from torch import nn

def reference():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, 8)).eval()

def compiled():
    import nncf, openvino
    model = nncf.compress_weights(openvino.convert_model(reference(), example_input=batches()))
    return openvino.compile_model(model, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})

def batches():
    return torch.randn(8, 16)
"""
SPECS = ("--baseline", "m.py:reference", "--inputs", "m.py:batches")


def test_a_factorys_compiled_model_has_layers(tmp_path):
    project = Project.create(tmp_path, {"m.py": FACTORIES})
    code, printed = project.run("build", *SPECS, "--candidate", "m.py:compiled")
    assert code == 0, printed
    found = project.report()["runs"][0]["current"]["layers"]
    assert [layer["name"] for layer in found if layer["quantized"]] == ["0", "2"]


def test_a_compiled_model_of_unknown_origin_is_gated_on_its_outputs(healthy):
    core = ov.Core()
    imported = core.import_model(core.compile_model(healthy, "CPU").export_model(), "CPU")
    result = measured(built(mlp), imported, ROWS)
    assert result.outputs[0].sqnr_db == approx(
        sqnr(outputs(built(mlp), ROWS), plain(healthy, ROWS)), abs=0.01
    )
    assert "Give the `Model`" in result.why_no_layers


def test_telemetry_is_off_without_the_user_doing_anything():
    """The package that sends it cannot be imported. OpenVINO itself is not, so nothing can be sent here."""
    code = "import nsreport.models.loading, openvino_telemetry"
    variables = {name: value for name, value in os.environ.items() if name != "CI"}
    done = subprocess.run([sys.executable, "-c", code], env=variables, capture_output=True, text=True)
    assert "import of openvino_telemetry halted" in done.stderr


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("m.bin", None, "`m.bin`, which is missing"),
        ("m.bin", lambda data: data[:500], "`m.bin`, which is cut short"),
        ("m.xml", lambda data: data[:500], "m.xml` is cut short"),
        ("m.xml", lambda data: b"<annotation/>", "m.xml` is cut short, or is no OpenVINO model"),
        ("m.xml", lambda data: data.replace(b'type="ReLU"', b'type="Novel"'), "m.xml` is refused.*Novel"),
    ],
)
def test_a_broken_file_is_named(tmp_path, healthy, name, change, message):
    ov.save_model(healthy, tmp_path / "m.xml")
    file = tmp_path / name
    file.write_bytes(change(file.read_bytes())) if change else file.unlink()
    with pytest.raises(SpecError, match=message):
        load_model(str(tmp_path / "m.xml"), backend="x86")


def test_the_missing_extra_is_named(tmp_path, healthy, monkeypatch):
    ov.save_model(healthy, tmp_path / "m.xml")
    monkeypatch.setitem(sys.modules, "openvino", None)
    with pytest.raises(SpecError, match="extra `openvino`"):
        load_model(str(tmp_path / "m.xml"), backend="x86")

"""The examples run as `make` runs them. The first run downloads their weights."""

from pathlib import Path

import pytest
import torch
from pytest import approx

from tests.flows import needs_recent_onnx_exporter
from tests.oracle import outputs, sqnr
from tests.projects import Project

ROOT = Path(__file__).parents[1]


def test_the_pretrained_resnet_gives_the_figure_of_plain_calls(tmp_path, monkeypatch):
    pytest.importorskip("huggingface_hub")
    from examples.vision import models

    monkeypatch.delenv("PHOTOS", raising=False)
    project = Project.create(tmp_path, {})
    code, printed = project.run("build", "--config", str(ROOT / "examples/vision/nsreport.toml"))
    assert code == 0, printed
    current = project.report()["runs"][0]["current"]
    batches = list(models.batches())
    plain = (
        outputs(m, batches)
        for m in (models.float_model(), models.int8_model(torch.backends.quantized.engine))
    )
    assert current["outputs"][0]["sqnr_db"] == approx(sqnr(*plain), abs=0.01)
    assert sum(layer["kind"] == "conv" and layer["quantized"] for layer in current["layers"]) == 20
    assert not current["unmatched"]


def test_the_executorch_program_is_gated_beside_its_twin(tmp_path):
    pytest.importorskip("executorch")
    project = Project.create(tmp_path, {})
    code, printed = project.run("build", "--config", str(ROOT / "examples/executorch/nsreport.toml"))
    assert code == 0, printed
    current = project.report()["runs"][0]["current"]
    assert sum(layer["kind"] == "conv" and layer["quantized"] for layer in current["layers"]) == 6
    assert 20 < current["runtime_gap_db"] <= 200


@needs_recent_onnx_exporter
def test_the_onnx_model_has_the_pytorch_models_layers_and_a_measured_repair(tmp_path):
    pytest.importorskip("onnxruntime")
    pytest.importorskip("onnxscript")
    project = Project.create(tmp_path, {})
    code, printed = project.run("build", "--config", str(ROOT / "examples/onnx/nsreport.toml"))
    assert code == 0, printed
    run = project.report()["runs"][0]
    assert sum(layer["kind"] == "conv" and layer["quantized"] for layer in run["current"]["layers"]) == 6
    assert not run["current"]["unmatched"] and "onnxruntime" in run["machine"]["packages"]
    assert run["repair"]["measured_db"] > run["repair"]["before_db"]


@pytest.mark.parametrize(
    ("example", "kind", "package"),
    [
        ("speech", "text", "soundfile"),
        ("detection", "detections", "scipy"),
        ("embedding", "neighbours", "onnxruntime"),
    ],
)
def test_a_tasks_example_is_judged_by_its_answers(tmp_path, example, kind, package):
    pytest.importorskip(package)
    project = Project.create(tmp_path, {})
    code, printed = project.run(
        "build", "--config", str(ROOT / f"examples/{example}/nsreport.toml"), "--blame-batches", "0"
    )
    assert code == 0, printed
    answers = project.report()["runs"][0]["current"]["outputs"][0]["answers"]
    assert answers["kind"] == kind and answers["count"] > 0


def test_the_openvino_model_has_the_pytorch_models_layers_and_a_measured_repair(tmp_path):
    pytest.importorskip("nncf")
    project = Project.create(tmp_path, {})
    code, printed = project.run("build", "--config", str(ROOT / "examples/openvino/nsreport.toml"))
    assert code == 0, printed
    run = project.report()["runs"][0]
    assert sum(layer["kind"] == "conv" and layer["quantized"] for layer in run["current"]["layers"]) == 6
    assert not run["current"]["unmatched"] and "openvino" in run["machine"]["packages"]
    assert run["repair"]["measured_db"] > run["repair"]["before_db"]

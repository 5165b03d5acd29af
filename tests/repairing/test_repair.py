import copy
import json
import subprocess
import sys

import pytest
from pytest import approx
from torch import nn
from torch.ao import quantization as tq
from torch.ao.quantization import quantize_fx

import nsreport
from nsreport.config.options import Options
from nsreport.errors import SpecError
from nsreport.inputs.batch import Batch
from nsreport.measuring.loop import Loop
from nsreport.rendering.terminal.tuning import describe_tuning
from nsreport.repairing.suggestion import suggest_repair
from nsreport.repairing.trials import Trials
from nsreport.repairing.tuning import tune
from tests import flows
from tests.oracle import measured, outputs, sqnr

DATA = flows.noise(32, 16, count=4)
BATCHES = [Batch((x,)) for x in DATA]


def floats(model, candidate, data):
    return [
        layer.name
        for layer in measured(model, candidate, data, blame_batches=0).layers
        if not layer.quantized
    ]


@pytest.mark.parametrize(
    "names", [["block.conv2"], ["block:add", "pool", "flatten"], ["pool", "flatten", "fc"]]
)
@pytest.mark.parametrize("convert", [quantize_fx.convert_fx, quantize_fx.convert_to_reference_fx])
def test_a_list_applies_to_a_mapping(names, convert):
    model, data = flows.ConvNet(), flows.images()
    candidate = flows.fx(model, data, nsreport.keep_float_in_mapping(flows.mapping(), names), convert)
    found = measured(model, candidate, data, blame_batches=0).layers
    every = {"quantize", "stem", "block.conv1", "block.conv2", "block:add", "pool", "flatten", "fc"}
    assert {layer.name for layer in found if layer.quantized} == every - set(names)


@pytest.mark.parametrize("spec", [{nn.Linear}, {nn.Linear: tq.per_channel_dynamic_qconfig}, {"0", "2", "4"}])
def test_a_list_applies_to_quantize_dynamic(spec):
    model = flows.mlp()
    candidate = tq.quantize_dynamic(model, nsreport.keep_float_in_dynamic(model, ["2", "block:add"], spec))
    assert [type(candidate[i]) is nn.Linear for i in (0, 2, 4)] == [False, True, False]


def test_a_list_applies_to_torchao():
    model = flows.mlp()
    assert floats(model, flows.torchao(model, filter_fn=nsreport.keep_float_filter(["2"])), DATA) == [
        "1",
        "2",
        "3",
    ]


@pytest.fixture
def starved():
    """Layer 2 makes nearly all the error, and is not the smallest."""
    model = flows.mlp()
    model[2].weight.data[0] *= 100
    model[4].weight.data[:, 0] = 0
    return model


def tuned(model, gain_db, apply=True):
    def rebuild(names):
        return tq.quantize_dynamic(model, nsreport.keep_float_in_dynamic(model, names if apply else []))

    start_db = sqnr(outputs(model, DATA), outputs(rebuild([]), DATA))
    return tune(Trials(model, Loop(BATCHES, Options(), flows.engine())), rebuild, start_db + gain_db), rebuild


def test_tune_finds_the_layer_and_confirms_it_on_other_batches(starved):
    tuning, rebuild = tuned(starved, 10)
    assert (tuning.outcome, tuning.chosen.keep_float, len(tuning.trials)) == ("confirmed", ["2"], 1)
    assert tuning.chosen.held_out_db == approx(
        sqnr(outputs(starved, DATA[1::2]), outputs(rebuild(["2"]), DATA[1::2])), abs=0.01
    )
    assert tuning.chosen.weight_bytes - tuning.starts[0].weight_bytes == approx(3 * 32 * 32, abs=4)
    assert describe_tuning(tuning).endswith("keep_float = ['2']")


def test_tune_says_when_the_target_is_met_already_or_out_of_reach(starved):
    assert tuned(starved, -5)[0].outcome == "already"
    assert "cannot be reached" in describe_tuning(tuned(starved, 90)[0])


def test_tune_says_when_the_factory_ignores_the_list(starved):
    with pytest.raises(SpecError, match="ignores `keep_float`"):
        tuned(starved, 10, apply=False)


def test_tune_moves_layers_that_share_a_scale_together():
    model, data = flows.ConvNet(), flows.images(count=4)

    def rebuild(names):
        candidate = flows.fx(model, data, nsreport.keep_float_in_mapping(flows.mapping(), names))
        if "block:add" not in names:
            candidate.block_relu_scale_0 *= 16
        return candidate

    start_db = sqnr(outputs(model, data), outputs(rebuild([]), data))
    tuning = tune(
        Trials(model, Loop([Batch((x,)) for x in data], Options(), flows.engine())), rebuild, start_db + 6
    )
    assert (tuning.outcome, tuning.chosen.keep_float) == ("confirmed", ["block:add", "pool", "flatten"])


@pytest.mark.parametrize(("rebuild", "note"), [(None, "parameter `keep_float`"), (flows.dynamic, "ignores")])
def test_a_repair_that_was_not_rebuilt_is_only_an_estimate(starved, rebuild, note):
    current = measured(starved, flows.dynamic(starved), DATA)
    factory = rebuild and (lambda names: rebuild(copy.deepcopy(starved)))
    repair = suggest_repair(Trials(starved, Loop(BATCHES, Options(), flows.engine())), factory, current, None)
    assert (repair.keep_float, repair.measured_db, note in repair.note) == (["2"], None, True)
    assert repair.estimated_db > repair.before_db + 10


def run(*words, cwd):
    return subprocess.run([sys.executable, "-m", "nsreport", *words], cwd=cwd, capture_output=True, text=True)


def test_the_demo_tells_the_whole_story_and_exits_0(tmp_path):
    done = run("demo", cwd=tmp_path)
    report = json.loads((tmp_path / "nsreport-demo/report.json").read_text())
    (result,) = report["runs"]
    assert (done.returncode, report["verdict"], result["change"]["culprits"]) == (0, "fail", ["block1.conv1"])
    assert result["current"]["findings"][0]["cause"] == "clipping"
    assert result["repair"]["measured_db"] > result["previous"]["outputs"][0]["centred_sqnr_db"] - 2
    assert "keep_float" in done.stdout


MODELS = """
import torch, nsreport

def model():
    torch.manual_seed(0)
    return torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.ReLU(), torch.nn.Linear(8, 4)).eval()

def int8(keep_float=()):
    spec = nsreport.keep_float_in_dynamic(model(), keep_float)
    return torch.ao.quantization.quantize_dynamic(model(), spec)

batches = list(torch.randn(4, 16, 8))
"""


def test_tune_and_trace_from_the_command_line(tmp_path):
    (tmp_path / "m.py").write_text(MODELS)
    tuning = run(
        "tune",
        "--baseline=m.py:model",
        "--candidate=m.py:int8",
        "--inputs=m.py:batches",
        "--target-sqnr=150",
        cwd=tmp_path,
    )
    assert (tuning.returncode, "cannot be reached" in tuning.stdout) == (1, True)
    listing = run("trace", "m.py:model", "--inputs=m.py:batches", cwd=tmp_path).stdout
    assert (
        "%1 = linear(input=%0, weight=0.weight: float32[8, 8], bias=0.bias: float32[8]) -> float32[16, 8]"
        in listing
    )
    assert "0  linear + relu  %1 %2" in listing


def test_the_list_to_paste_keeps_the_layers_that_the_factory_ships_with(tmp_path):
    models = MODELS.replace("keep_float=()", "keep_float=['2']").replace(
        "torch.nn.ReLU()", "torch.nn.Linear(8, 8), torch.nn.Linear(8, 8)"
    )
    (tmp_path / "m.py").write_text(models)
    specs = "--baseline=m.py:model", "--candidate=m.py:int8", "--inputs=m.py:batches"
    run("build", *specs, "--suggest", cwd=tmp_path)
    repair = json.loads((tmp_path / "nsreport-out/report.json").read_text())["runs"][0]["repair"]
    exec(models, names := {})
    expected = sqnr(
        *(outputs(m, names["batches"]) for m in (names["model"](), names["int8"](repair["keep_float"])))
    )
    assert "2" in repair["keep_float"] and repair["measured_db"] == approx(expected, abs=1)
    assert "keep_float = ['2', " in run("tune", *specs, f"--target-sqnr={expected - 1}", cwd=tmp_path).stdout

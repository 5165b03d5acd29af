"""What a report says to do about a culprit, and how it words a repair."""

import copy
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from torch import nn
from torch.ao import quantization as tq

import nsreport
from nsreport.config.options import Options
from nsreport.inputs.batch import Batch
from nsreport.measuring.loop import Loop
from nsreport.rendering import render_comment, render_html, render_markdown
from nsreport.rendering.sections.diagnosis import first_step
from nsreport.repairing.suggestion import suggest_repair
from nsreport.repairing.trials import Trials
from nsreport.report.schema import Repair
from tests import flows
from tests.advice import subjects
from tests.advice.factories import build, dynamic
from tests.oracle import sqnr
from tests.projects import MODELS, Project


@pytest.fixture(scope="module")
def to_one_scale():
    model, data = subjects.starved()
    before, after = (build(dynamic, model, data, per_tensor=each)[0] for each in (False, True))
    return nsreport.compare(before, after, data, reference=model)


def with_run(report, **changes):
    return report.replace(runs=[report.runs[0].replace(**changes)])


@pytest.mark.parametrize("render", [render_comment, render_markdown, render_html])
def test_restoring_a_changed_setting_comes_before_all_other_advice(to_one_scale, render):
    text = render(with_run(to_one_scale, repair=Repair(keep_float=["0"], before_db=10)))
    restore = text.index("from per-tensor back to per-channel")
    assert restore < text.index("Give each output channel") and restore < text.index("keep_float")


def test_a_setting_that_changed_everywhere_is_restored_though_no_layer_stands_out():
    model = flows.ready(nn.Sequential(*(nn.Linear(16, 16, bias=False) for _ in range(24))))
    for layer in model:
        nn.init.orthogonal_(layer.weight)
    before, after = (flows.dynamic(model, dtype=dtype) for dtype in (torch.float16, torch.qint8))
    report = nsreport.compare(before, after, flows.noise(64, 16), reference=model)
    assert report.runs[0].change.culprits == []
    comment = render_comment(report)
    assert "24 layers, led by" in comment and "No culprit" not in comment
    assert comment.count("float16 to qint8") == 1
    assert first_step(report.runs[0]) == "Set the weights of 24 layers from qint8 back to float16."


def test_a_culprit_that_no_detector_explains_is_explained_by_its_operand():
    model, data = subjects.mlp()
    noisy = copy.deepcopy(model)
    # Within one step of the grid, so that it passes for rounding.
    noisy[2].weight += noisy[2].weight.abs().max() / 200 * torch.randn(32, 32).sign()
    weights_only = tq.QConfig(tq.PlaceholderObserver, tq.default_weight_observer)

    def rounded(source):
        result = copy.deepcopy(source)
        observer = weights_only.weight()
        observer(result[2].weight)
        scale = float(observer.calculate_qparams()[0])
        result[2].forward = lambda x, k=result[2]: nn.functional.linear(
            x, torch.fake_quantize_per_tensor_affine(k.weight, scale, 0, -128, 127), k.bias
        )
        return result

    report = nsreport.compare(rounded(model), rounded(noisy), data, reference=model)
    (run,) = report.runs
    assert run.change.culprits == ["2"] and run.current.findings[0].cause == "weight-rounding"
    comment = render_comment(report)
    assert 'keep_float = ["2"]' in comment and "How to keep a layer in float" in comment


@pytest.mark.parametrize(
    ("takes", "measured_db"), [(True, None), (True, 30), (None, 30), (None, None), (False, None)]
)
def test_only_a_factory_without_the_parameter_is_told_to_add_it(to_one_scale, takes, measured_db):
    repair = Repair(keep_float=["0"], before_db=10, measured_db=measured_db)
    comment = render_comment(with_run(to_one_scale, takes_keep_float=takes, repair=repair))
    assert ("Give your factory a parameter" in comment) == (takes is False)
    assert "That line is Python" in comment
    assert ("in the candidate's factory" in comment) == (takes is not None or measured_db is not None)


class TwoHeads(nn.Module):
    """`rough` is always the worse output."""

    def __init__(self, joined):
        super().__init__()
        self.rough, self.fine, self.joined = nn.Linear(32, 32), nn.Linear(32, 32), joined
        self.rough.weight.data[0, 0] = 20

    def forward(self, x):
        rough, fine = self.rough(x), self.fine(x)
        return torch.cat([100 * rough, fine], 1) if self.joined else {"rough": rough, "fine": fine}


@pytest.mark.parametrize("joined", [False, True])
def test_a_suggestion_scores_what_dropped(joined):
    model, data = TwoHeads(joined).eval(), subjects.starved()[1]
    before, after = (flows.dynamic(model, spec=spec) for spec in ({"rough"}, {"rough", "fine"}))
    (run,) = nsreport.compare(before, after, data, reference=model).runs
    trials = Trials(model, Loop([Batch((x,)) for x in data], Options(), flows.engine()))
    repair = suggest_repair(
        trials,
        lambda names: flows.dynamic(model, spec={"rough", "fine"} - set(names)),
        run.current,
        run.change,
    )
    expected = sqnr(*([each.fine(x) for x in data] for each in (model, after)))
    assert (repair.keep_float, bool(repair.part), repair.output) == (
        ["fine"],
        joined,
        None if joined else "fine",
    )
    assert repair.before_db == pytest.approx(expected, abs=0.01) and repair.measured_db > 100


def test_the_list_pasted_into_the_configuration_is_sent_to_the_factory(tmp_path):
    (tmp_path / "nsreport.toml").write_text('keep_float = ["fc2"]\n')
    command = [sys.executable, "-m", "nsreport", "build"]
    environment = os.environ | {"PYTHONPATH": str(Path(nsreport.__file__).parents[1])}
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert done.returncode == 2 and "the candidate's factory" in done.stdout + done.stderr


def test_a_saved_candidate_is_not_told_of_a_factory_that_it_lacks(tmp_path):
    project = Project.create(tmp_path)
    exec(MODELS, names := {})
    torch.manual_seed(0)
    torch.save(names["int4_model"](), tmp_path / "int4.pt")
    specs = ("--baseline", "models.py:float_model", "--inputs", "models.py:batches")
    code, printed = project.run(
        "build", *specs, "--candidate", str(tmp_path / "int4.pt"), "--allow-pickle", "--suggest"
    )
    assert code == 0, printed
    comment = (project.root / "nsreport-out/comment.md").read_text()
    assert "It goes in the code that quantizes the model" in comment
    assert "your factory" not in comment and "the candidate's factory" not in comment

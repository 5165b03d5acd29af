"""A pull request is gated on plain calls, and its layers are measured only for a question."""

import sys

import pytest
from pytest import approx

from nsreport.config.options import Options
from nsreport.pipeline import build
from tests.projects import MODELS, SPECS, Project, plain_sqnr_db

WORSE = MODELS.replace("BITS = 8", "BITS = 4")
COUNTED = """
import os

plain_model = float_model

def float_model():
    model = plain_model()
    model.register_forward_hook(count)
    return model

def count(model, inputs, result):
    if type(model[0]) is nn.Linear:
        with open(os.environ["CALLS"], "a") as file:
            file.write(".")

def batches():
    return [torch.randn(8, 16) for _ in range(30)]
"""
# The float model changes on one batch alone, which the first batch cannot show.
RARE = """
class Rare(nn.Sequential):
    def forward(self, x):
        return super().forward(x) * (FACTOR if x.max() > 50 else 1)

def float_model():
    return Rare(nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, 8)).eval()

def batches():
    return [torch.randn(8, 16) * (100 if index == 3 else 1) for index in range(5)]
"""


def built(tmp_path, base, head, *words, **variables):
    project = Project.create(tmp_path, {"models.py": base})
    project.commit()
    project.commit({"models.py": head})
    code, printed = project.run("build", *SPECS, "--base-ref", "HEAD~1", *words, **variables)
    assert not project.leftovers()
    return code, project.report(), project.files()["comment.md"].decode() + printed


def test_a_pass_runs_a_shared_reference_about_once_and_still_lists_the_settings(tmp_path):
    finer = MODELS.replace("{nn.Linear})", "{nn.Linear: torch.ao.quantization.per_channel_dynamic_qconfig})")
    code, report, text = built(tmp_path, MODELS + COUNTED, finer + COUNTED, CALLS=str(tmp_path / "calls"))
    (run,) = report["runs"]
    assert (code, report["verdict"]) == (0, "pass")
    assert 30 <= len((tmp_path / "calls").read_text()) < 40
    assert all(layer["local_sqnr_db"] is None for layer in run["current"]["layers"])
    assert "per-tensor to per-channel" in text and "--explain" in text


@pytest.mark.parametrize("words", [("--explain",), ("--local-batches", "2"), ("--blame-batches", "1")])
def test_a_pass_has_layers_when_they_are_asked_for(tmp_path, words):
    code, report, _ = built(tmp_path, MODELS, MODELS, *words)
    assert code == 0
    assert all(report["runs"][0][side]["layers"][-1]["local_sqnr_db"] for side in ("current", "previous"))


@pytest.mark.parametrize("is_large", [False, True])
def test_a_drop_is_explained_and_keeps_the_figures_of_plain_calls(tmp_path, monkeypatch, is_large):
    if is_large:
        monkeypatch.setattr("nsreport.workers.processes.MOST_IDLE_BYTES", 0)
    project = Project.create(tmp_path)
    project.commit()
    project.commit({"models.py": WORSE})
    monkeypatch.chdir(project.root)
    specs = {flag[2:]: spec for flag, spec in zip(SPECS[::2], SPECS[1::2], strict=True)}
    (run,) = build(Options(**specs, base_ref="HEAD~1")).runs
    figures = [each.outputs[0].sqnr_db for each in (run.previous, run.current)]
    assert figures == approx([plain_sqnr_db(8), plain_sqnr_db(4)], abs=0.01)
    assert (run.verdict, set(run.change.culprits), run.current.samples) == ("fail", {"0", "2"}, 40)


def test_a_reference_that_differs_on_a_later_batch_is_not_shared(tmp_path):
    code, report, _ = built(tmp_path, f"FACTOR = 1\n{MODELS}{RARE}", f"FACTOR = 2\n{WORSE}{RARE}")
    assert code == 1 and {"dropped", "reference-changed"} <= {each["code"] for each in report["reasons"]}


def test_a_pass_that_shards_measured_with_layers_is_verified_with_them(tmp_path):
    project = Project.create(tmp_path)
    project.commit()
    for shard in "12":
        project.run("build", *SPECS, "--base-ref", "HEAD", "--shard", f"{shard}/2", "--out", shard)
    assert project.run("merge", "1", "2")[0] == 0
    assert project.report()["runs"][0]["current"]["layers"][-1]["local_sqnr_db"]
    assert project.run("verify", "nsreport-out/report.json")[0] == 0


@pytest.mark.parametrize(("head", "code"), [(MODELS, 0), (WORSE, 1)], ids=["pass", "fail"])
def test_a_run_against_a_stored_report_names_its_culprits_and_is_verified(tmp_path, head, code):
    more = "\ndef batches():\n    return [torch.randn(8, 16) for _ in range(12)]\n"
    project = Project.create(tmp_path, {"models.py": MODELS + more})
    project.run("build", *SPECS, "--out", "stored")
    project.write({"models.py": head + more})
    assert project.run("build", *SPECS, "--previous", "stored")[0] == code
    assert bool(project.report()["runs"][0]["change"]["culprits"]) == bool(code)
    assert project.run("verify", "nsreport-out/report.json")[0] == 0


def test_a_fault_that_only_one_of_many_batches_meets_is_explained_on_that_batch(tmp_path):
    rare = """
def int8_model():
    model = rounded(8)
    model[2].register_forward_hook(lambda module, x, y: y.clamp(-LIMIT, LIMIT))
    return model

def batches():
    return [torch.randn(8, 16) * (10 if index == 17 else 1) for index in range(40)]
"""
    code, report, _ = built(tmp_path, f"LIMIT = 99\n{MODELS}{rare}", f"LIMIT = 2\n{MODELS}{rare}")
    (run,) = report["runs"]
    assert code == 1 and 17 in run["current"]["blame"]["batches"] and run["change"]["culprits"]


LIBRARY = """
import os

with open(os.environ["IMPORTS"], "a") as file:
    file.write(".")
BITS = int(os.environ.get("BITS", 8))
"""
USES_LIBRARY = MODELS.replace("BITS = 8", "import library").replace("rounded(BITS)", "rounded(library.BITS)")
STARTS_A_THREAD = (
    "import threading, time\nthreading.Thread(target=time.sleep, args=(99,), daemon=True).start()"
)


@pytest.mark.parametrize(
    ("before", "after", "in_library", "imports"),
    [
        ("", "\nlibrary.BITS = 4", "", 1 if sys.platform == "linux" else 2),
        ("import os\nos.environ['BITS'] = '4'\n", "", "", 2),
        ("from os import environ\n_ = environ.setdefault('BITS', '4')\n", "", "", 2),
        ("import patches\n", "", "", 2),
        ("", "\nlibrary.BITS = 4", STARTS_A_THREAD, 2),
    ],
    ids=["patched", "variable", "variable by a call", "patched by a library", "threads"],
)
def test_a_library_is_imported_once_where_nothing_of_the_heads_can_reach_the_base(
    tmp_path, before, after, in_library, imports
):
    (libraries := tmp_path / "site-packages").mkdir()
    (libraries / "library.py").write_text(LIBRARY + in_library)
    (libraries / "patches.py").write_text("import library\nlibrary.BITS = 4")
    variables = {"PYTHONPATH": str(libraries), "IMPORTS": str(tmp_path / "imports")}
    code, report, _ = built(tmp_path, USES_LIBRARY, before + USES_LIBRARY + after, **variables)
    figures = [report["runs"][0][side]["outputs"][0]["sqnr_db"] for side in ("previous", "current")]
    assert (code, figures) == (1, approx([plain_sqnr_db(8), plain_sqnr_db(4)], abs=0.01))
    assert len((tmp_path / "imports").read_text()) == imports


def test_a_base_that_is_killed_is_named_with_its_signal(tmp_path):
    dies = "\ndef int8_model():\n    import os\n    os.kill(os.getpid(), 9)"
    code, _, text = built(tmp_path, MODELS + dies, MODELS)
    assert code == 2 and "(base commit) was killed by SIGKILL" in text


def test_a_module_that_only_the_base_has_takes_the_place_of_an_installed_one(tmp_path):
    (libraries := tmp_path / "site-packages").mkdir()
    (libraries / "library.py").write_text("from settings import BITS")
    (libraries / "settings.py").write_text("BITS = 4")
    project = Project.create(tmp_path, {"models.py": USES_LIBRARY, "settings.py": "BITS = 8"})
    project.commit()
    project.git("rm", "settings.py")
    assert project.run("build", *SPECS, "--base-ref", "HEAD", PYTHONPATH=str(libraries))[0] == 1


ENCODER = """
import copy, torch

class Encoder(torch.nn.Module):
    def __init__(self):
        super().__init__()
        layer = torch.nn.TransformerEncoderLayer(16, 2, 32, batch_first=True)
        self.layers = torch.nn.TransformerEncoder(layer, 1)

    def forward(self, x):
        return self.layers(x, src_key_padding_mask=(torch.arange(6) > 2).expand(len(x), 6))

def float_model():
    return Encoder().eval()

def int8_model():
    return torch.ao.quantization.quantize_dynamic(float_model(), {torch.nn.Linear})

def batches():
    return [torch.randn(8, 6, 16) for _ in range(2)]
"""


def test_a_fused_path_that_zeroes_the_padding_gives_no_batch_another_figure(tmp_path):
    reports = [built(tmp_path / str(len(k)), ENCODER, ENCODER, *k)[1] for k in ([], ["--explain"])]
    figures = [
        k["runs"][0][side]["outputs"][0]["sqnr_db"] for k in reports for side in ("previous", "current")
    ]
    assert figures == approx([figures[-1]] * 4, abs=0.01) and figures[-1] > 30

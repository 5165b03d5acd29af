import errno
import json
import os
import socket

import pytest
import torch
from click.testing import CliRunner

from nsreport.cli import build, main
from nsreport.config.command import command_for
from nsreport.config.options import Options
from nsreport.report.schema import Report
from tests.projects import CONFIG, FILES, MODELS, SPECS, Project, options_of_build, plain_sqnr_db


@pytest.fixture
def project(tmp_path, monkeypatch):
    project = Project.create(tmp_path)
    monkeypatch.chdir(project.root)
    return project


def invoke(*words):
    result = CliRunner().invoke(main, words)
    return result.exit_code, result.output


def test_three_way_run_fails_on_the_drop_that_plain_calls_show(project):
    project.write({"notes.md": "\ufeffOur *notes*\r\n".encode()})
    project.write({"extra.py": "def closeness(output, labels=None):\n    return float(output.mean())"})
    code, printed = project.run(
        *("build", "--reference", "models.py:float_model", "--baseline", "models.py:int8_model"),
        *("--candidate", "models.py:int4_model", "--inputs", "models.py:batches", "--notes", "notes.md"),
        *("--metric", "extra.py:closeness", "--suggest"),
    )

    report = project.report()
    (run,) = report["runs"]
    assert (code, report["verdict"], sorted(project.files())) == (1, "fail", FILES), printed
    assert run["backend"] == torch.backends.quantized.engine
    assert run["current"]["outputs"][0]["sqnr_db"] == pytest.approx(plain_sqnr_db(bits=4), abs=0.01)
    assert run["previous"]["outputs"][0]["sqnr_db"] == pytest.approx(plain_sqnr_db(bits=8), abs=0.01)
    assert run["current"]["samples"] == report["inputs"]["samples"] == 40
    assert run["repair"]["keep_float"] and run["repair"]["measured_db"] is None
    assert report["team_notes"] == "Our *notes*\n"
    assert "deprecat" not in printed


def test_backend_that_fails_first_keeps_the_next_and_two_runs_give_the_same_bytes(project):
    broken = """
import tempfile

def int8_model(backend):
    assert backend == torch.backends.quantized.engine
    if backend == "onednn":
        raise ValueError(tempfile.mkdtemp(), object())
    return rounded(8)
"""
    commit = project.commit({"models.py": MODELS + broken})
    words = ("build", *SPECS, "--backend", "onednn", "--backend", "qnnpack:avx2", "--min-sqnr", "10")
    codes = [project.run(*words, "--out", out)[0] for out in ("first-folder", "second-folder")]

    report = project.report("first-folder")
    failed, measured = report["runs"]
    assert codes == [2, 2]
    assert (failed["backend"], failed["current"], failed["verdict"]) == ("onednn", None, "error")
    assert (measured["backend"], measured["verdict"]) == ("qnnpack:avx2", "pass")
    assert (report["commit"], report["dirty"], report["inputs"]["batches"]) == (commit, False, 5)
    assert project.files("first-folder") == project.files("second-folder")
    for accident in (str(project.root.parent), "first-folder", f'"{socket.gethostname()}"'):
        assert accident not in json.dumps(report)


def test_factory_that_switches_the_asked_engine_is_refused(project):
    project.write({"models.py": f"{MODELS}\ntorch.backends.quantized.engine = 'qnnpack'"})
    code, printed = project.run("build", *SPECS, "--backend", torch.backends.quantized.supported_engines[-1])
    assert code == 2
    assert printed.count("sets torch's quantized engine to `qnnpack`") == 1


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ((*SPECS, "--min-sqnr", "high"), "not a valid float"),
        ((*SPECS, "--min-sqnr", "nan"), "min-sqnr"),
        ((*SPECS, "--shard", "3/2"), "I from 1 to N"),
        ((*SPECS, "--backend", "qnpack"), "Did you mean"),
        ((*SPECS, "--no-such-flag"), "No such option"),
        ((*SPECS, "--config", "absent.toml"), "absent.toml"),
        ((*SPECS, "--notes", "absent.md"), "absent.md"),
        ((*SPECS, "--notes", "huge.md"), "over the limit"),
        ((*SPECS, "--templates", "absent"), "not a folder"),
        ((*SPECS, "--base-ref", "absent"), "--base-ref"),
        (SPECS[:2], "Missing `--candidate`, `--inputs`"),
    ],
)
def test_bad_option_exits_2_and_replaces_a_passing_report(project, words, message):
    project.write(
        {"out/report.json": '{"verdict": "pass"}', "out/mine.txt": "kept", "huge.md": "x" * 1_000_001}
    )
    code, printed = invoke("build", *words, "--out=out")
    assert code == 2
    assert message.replace("`", "") in printed.replace("`", "")
    assert (project.report("out")["verdict"], sorted(project.files("out"))) == (
        "error",
        sorted([*FILES, "mine.txt"]),
    )
    assert message in project.report("out")["error"]


def test_broken_configuration_replaces_the_report_in_the_folder_it_names(project):
    project.write(
        {
            "nsreport.toml": 'out = "there"\nname = "vision"\nmin-snqr = 3',
            "there/report.json": '{"verdict": "pass"}',
        }
    )
    assert invoke("build")[0] == 2
    assert "min-sqnr" in project.report("there")["error"]
    assert project.report("there")["name"] == "vision"
    assert not (project.root / "nsreport-out").exists()


def test_output_folder_that_cannot_be_made_is_refused(project):
    code, printed = invoke("build", *SPECS, "--out", "models.py/out")
    assert (code, printed.count("\n")) == (2, 1)
    assert "Choose another `--out`" in printed


def test_full_disk_leaves_no_report_and_exits_2(project, monkeypatch):
    writes = iter([None])

    def fsync(file):
        if next(writes, "full"):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr("nsreport.pipeline.build", lambda *_, **__: Report(verdict="pass", runs=[]))
    monkeypatch.setattr(os, "fsync", fsync)
    code, printed = invoke("build", *SPECS)
    assert (code, project.files()) == (2, {})
    assert "No space left" in printed


def test_uncaught_exception_exits_2_with_an_error_report(project, monkeypatch):
    monkeypatch.setattr("nsreport.pipeline.build", lambda *_, **__: 1 / 0)
    code, printed = invoke("build", *SPECS)
    assert (code, project.report()["verdict"]) == (2, "error")
    assert "ZeroDivisionError" in printed


def test_misspelt_command_names_the_nearest():
    code, printed = invoke("biuld")
    assert (code, "Did you mean `build`?" in printed) == (2, True)


def test_every_option_has_a_flag():
    assert {parameter.name for parameter in build.command.params} == {*Options.model_fields, "config"}


def test_recorded_command_gives_the_same_options_over_the_configuration(project):

    project.write({"nsreport.toml": CONFIG + "logits = true\nmax-drop = 5"})
    options = Options(
        baseline="a b.py:x",
        candidate="c.py:y",
        inputs="d.pt",
        backends=["x86:avx2", "qnnpack"],
        min_sqnr=-3.25,
        skip=["--shard", "b"],
        shard="2/3",
        max_memory="1GB",
        blame_batches=1,
    )
    words = command_for(options, None)
    assert options_of_build(words[2:]) == options

"""`[models.NAME]` on the command line."""

import json
import re
from pathlib import Path

import pytest
from click.testing import CliRunner

from nsreport import publishing, read_report
from nsreport.cli import main
from nsreport.config.file import load_configuration
from nsreport.config.options import Options
from nsreport.config.withheld import withheld
from nsreport.errors import ConfigError, ReportError
from nsreport.history.checkout.tree import check_out
from nsreport.history.configurations import gate_changes
from nsreport.history.stored_report import read_stored
from nsreport.report.report_set import INDEX_FILE, ReportSet, read_reports
from tests.projects import FILES, MODELS, Project, plain_sqnr_db

RELEASED = Path(__file__).parents[1] / "fixtures/549f8ab/reports"
SEVERAL = """
baseline = "models.py:float_model"
inputs = "models.py:counted"
prepare = "echo prepared >> log"
blame-batches = 0
min-sqnr = 30

[models.fine]
candidate = "models.py:int8_model"

[models.mistyped]
candidat = "models.py:int8_model"

[models.coarse]
candidate = "models.py:int4_model"
"""
COUNTED = "\ndef counted():\n    print('read', file=open('log', 'a'))\n    return batches()\n"


@pytest.fixture
def project(tmp_path, monkeypatch):
    project = Project.create(tmp_path, {"models.py": MODELS + COUNTED, "nsreport.toml": SEVERAL})
    monkeypatch.chdir(project.root)
    return project


def run(*words):
    return CliRunner().invoke(main, list(map(str, words)))


def stored(model, name):
    report = read_report(RELEASED / f"{name}.json")
    return report.replace(name=model, options={**report.options, "name": model, "model": [model]})


def save(out, **names):
    reports = ReportSet("vision", {model: stored(model, name) for model, name in names.items()})
    return publishing.publish_all(reports, Path(out))


def test_models_share_their_inputs_and_command_and_a_mistake_loses_no_other(project):
    code, printed = project.run("build")

    reports = {name: project.report(f"nsreport-out/{name}") for name in ("fine", "coarse", "mistyped")}
    assert (code, [each["verdict"] for each in reports.values()]) == (2, ["pass", "fail", "error"]), printed
    figures = [reports[name]["runs"][0]["current"]["outputs"][0]["sqnr_db"] for name in ("fine", "coarse")]
    assert figures == pytest.approx([plain_sqnr_db(8), plain_sqnr_db(4)], abs=0.01)
    assert "Did you mean `candidate`?" in reports["mistyped"]["error"]
    assert (project.root / "log").read_text().split() == ["prepared", "read"]
    assert sorted(project.files("nsreport-out/fine")) == FILES
    links = re.findall('<a href="(.*?)"', (project.root / "nsreport-out/index.html").read_text())
    assert links == [f"{name}/report.html" for name in ("mistyped", "coarse", "fine")]
    assert project.leftovers() == []

    again = load_configuration(None, {"model": "fine"}).only_model()
    assert reports["fine"]["command"][:4] == ["nsreport", "build", "--model", "fine"]
    again = again.replace(prepare=withheld(again.prepare))
    assert again.model_dump(mode="json", exclude={"out"}) == reports["fine"]["options"]

    assert run("build", "--model", "mistyped").exit_code == 2
    assert "fine" not in (project.root / "nsreport-out/comment.md").read_text()
    assert project.report("nsreport-out/fine") == reports["fine"]


def test_an_interrupted_run_keeps_the_models_that_were_finished(project, monkeypatch):
    def build(workers, *_):
        if workers.options.name != "fine":
            raise KeyboardInterrupt
        return stored("fine", "whole")

    monkeypatch.setattr("nsreport.pipeline._build", build)
    save("nsreport-out", coarse="whole", gone="whole")
    assert run("build").exit_code == 130
    verdicts = {path.parent.name: read_report(path).verdict for path in project.root.rglob("report.json")}
    assert verdicts == {"fine": "pass", "mistyped": "error", "coarse": "error"}
    assert "Error" in (project.root / "nsreport-out/comment.md").read_text().splitlines()[0]


def test_a_broken_configuration_leaves_no_earlier_verdict(project):
    save("nsreport-out", fine="whole")
    assert "Did you mean `fine`?" in run("build", "--model", "fin").output
    files = [path.relative_to("nsreport-out").as_posix() for path in Path("nsreport-out").rglob("*.*")]
    assert (sorted(files), project.report()["verdict"]) == (FILES, "error")


def test_a_table_inherits_and_flags_win(project):
    tables = '[models.a]\nmax-drop = 1\ncandidate = "m.py:a"\n[models.b]\nreference = "m.py:r"\n'
    project.write({"ci/gate.toml": f'max-drop = 3\nmin-sqnr = 5\nbase-ref = "main"\n{tables}'})
    a, b = load_configuration(Path("ci/gate.toml"), {"min_sqnr": 9, "base_ref": "v1"}).models.values()
    assert (a.max_drop, a.min_sqnr, a.base_ref, a.candidate) == (1, 9, "v1", "ci/m.py:a")
    assert (b.max_drop, b.base_ref, b.reference, Path(b.out)) == (
        3,
        None,
        "ci/m.py:r",
        Path("nsreport-out/b"),
    )


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('models = ["a"]', r"Write `\[models.NAME]`"),
        ('[models]\ncandidate = "a"', r"Write `\[models.NAME]`"),
        ('[models."../up"]', "cannot be called"),
        ('[models."comment.md"]', "cannot be called"),
        ("[models.a]\n[models.A]", "only in case"),
        ("".join(f"[models.m{index}]\n" for index in range(101)), "takes 100"),
        ('model = "m.py:net"', "use `candidate`"),
        ('[models.a]\nout = "there"', "to the top level"),
        ("[models.a]\n[models.b]", "Choose one of the models `a`, `b`"),
    ],
)
def test_a_wrong_table_says_what_to_write(project, text, words):
    project.write({"nsreport.toml": text})
    with pytest.raises(ConfigError, match=words):
        load_configuration(None, {}).only_model()


A, B = (f'[models.{name}]\ncandidate = "{name}.py:net"\n' for name in "ab")


@pytest.mark.parametrize(
    ("base", "head", "expected"),
    [
        (A + B, A + "max-drop = 9\n" + B, {"a": ["max-drop"], "b": []}),
        (A + B, "max-drop = 9\n" + A + B, {"a": ["max-drop"], "b": ["max-drop"]}),
        (A, A + B, {"a": [], "b": []}),
        (A + B, A, {"a": ["model b"]}),
        (A + B, 'model = "a"\n' + A + B, {"a": ["model b"]}),
        (A + B, A + B.replace(".b]", ".c]") + "seed = 1", {"a": [], "c": ["seed"]}),
        ('candidate = "a.py:net"', A + B, {"a": [], "b": []}),
        ('candidate = "a.py:net"', B, {"b": ["model a.py:net"]}),
        (A + B, 'candidate = "a.py:net"', {"": ["model b"]}),
        (A + B + "typo = 1", A + B, {"a": [], "b": ["nsreport.toml"]}),
    ],
)
def test_each_model_is_compared_with_its_own_gate_at_the_base(project, base, head, expected):
    commit = project.commit({"nsreport.toml": base})
    project.write({"nsreport.toml": head})
    checkout = check_out(commit, project.temporary, 0)
    models = load_configuration(None, {}).by_name.items()
    found = {name: [c.what for c in gate_changes(checkout, options, None, False)] for name, options in models}
    assert found == expected


def test_each_model_finds_its_own_stored_report(project):
    save("last", a="whole", b="metric")
    for given in ("last", "last/report.json"):
        assert read_stored("--previous", given, Options(model="b")).report.verdict == "fail"
    assert "no report of the model `c`" in read_stored("--previous", "last", Options(model="c")).base.missing
    with pytest.raises(ReportError, match="is of the model `a`"):
        read_stored("--previous", "last/a/report.json", Options(model="b"))
    project.write({"nsreport.toml": A + B})
    assert "would replace it" in run("build", "--previous", "last", "--out", "last").output
    assert read_reports(Path("last")).verdict == "fail"


def test_each_models_shards_merge_and_a_missing_one_loses_no_other(project):
    save("one", a="whole-shard-1", b="metric-shard-1", c="whole-shard-1")
    save("two", a="whole-shard-2", b="metric-shard-2")

    assert run("merge", "one", "two", "--out", "all").exit_code == 2

    merged = read_reports(Path("all"))
    assert (merged.name, [each.verdict for each in merged.reports.values()]) == (
        "vision",
        ["pass", "fail", "error"],
    )
    assert "Shard 2/2" in merged.reports["c"].error
    assert run("merge", "one", "two", "--out", "one").exit_code == 2
    assert read_report("one/c/report.json").runs


def test_a_folder_renders_again_to_the_same_bytes(project):
    save("first", a="whole", b="base")
    assert run("render", "first", "--out", "second").exit_code == 0
    first, second = (
        {p.relative_to(out): p.read_bytes() for p in Path(out).rglob("*.*")} for out in ("first", "second")
    )
    assert first == second and len(first) == 2 * len(FILES) + 3


def test_an_index_cannot_lead_out_of_its_folder(project):
    project.write({f"out/{INDEX_FILE}": json.dumps({"name": "nsreport", "models": ["../secret"]})})
    with pytest.raises(ReportError, match="not an index"):
        read_reports(Path("out"))

import pytest

from nsreport.github.commands import set_outputs
from nsreport.github.showing.summarize import figures
from nsreport.rendering import render_markdown
from nsreport.report import schema
from nsreport.report.report_set import ReportSet
from tests.github import world
from tests.github.job import ACTION, CONFIG, obeyed, read_outputs
from tests.github.mock_github import Fault


def figures_of(*runs):
    return figures(ReportSet.of(world.report(*runs)))


def test_a_job_that_was_cut_off_says_so(start, github):
    job = start()
    job.prepare()
    job.publish()
    assert "timed out" in github.comments[0]["body"]
    assert job.outputs["exit-code"] == "2"


def test_the_summary_stays_within_a_mebibyte(start):
    job = start()
    job.prepare()
    job.set({"NSREPORT_ARTIFACT_URL": "http://127.0.0.1/artifacts/1"})
    four_bytes = "\N{GRINNING FACE}"
    report = world.report(world.run(layers=[world.layer(f"{i}.{four_bytes * 90}") for i in range(3000)]))
    assert len(render_markdown(report).encode()) > 2**20
    job.publish(report)
    assert 10_000 < len(job.summary) <= 2**20
    assert job.summary.endswith(b"(http://127.0.0.1/artifacts/1)\n")


@pytest.mark.parametrize(
    ("when", "verdict", "comments"),
    [("never", "fail", 0), ("on-change", "pass", 0), ("on-change", "fail", 1)],
)
def test_the_input_comment_decides_when_to_post(start, github, when, verdict, comments):
    job = start()
    job.prepare(comment=when)
    job.publish(world.report(world.run(verdict)))
    assert len(github.comments) == comments
    assert job.outputs["exit-code"] == {"pass": "0", "fail": "1"}[verdict]


def test_a_comment_that_cannot_be_written_warns_and_keeps_the_verdict(start, github, capsys):
    job = start()
    job.prepare()
    github.faults.append(Fault("POST", "/comments", 422))
    assert job.publish(world.report()) == 0
    assert job.outputs["exit-code"] == "0"
    assert [line[:9] for line in obeyed(capsys.readouterr().out)] == ["::warning"]


def test_the_users_templates_shape_the_comment_but_never_run_beside_the_token(start, github):
    job = start(
        {"nsreport.toml": CONFIG + 'templates = "t"', "t/comment.md.j2": "Ours: {{ report.verdict }}"}
    )
    job.prepare()
    job.publish(world.report())
    assert github.comments[0]["body"].endswith("Ours: pass\n")
    holders = [step["id"] for step in ACTION["runs"]["steps"] if step.get("env", {}).get("GITHUB_TOKEN")]
    assert holders == ["prepare", "comment"]


@pytest.mark.parametrize(("verdict", "code"), [("warn", "0"), ("error", "2")])
def test_a_shard_never_comments_and_fails_only_if_it_could_not_measure(start, github, verdict, code):
    job = start()
    job.prepare(shard="1/2")
    job.publish(world.report(world.run(verdict)))
    assert (github.writes, job.outputs["exit-code"]) == ([], code)
    assert (b"judged nothing" in job.summary) is (verdict == "warn")


def test_the_outputs_are_the_worst_of_all_backends_or_empty():
    runs = [world.run(sqnr_db=30, drop_db=1.5), world.run(sqnr_db=12.345678, drop_db=-1, backend="qnnpack")]
    assert figures_of(*runs) == {"verdict": "pass", "sqnr": "12.35", "drop": "1.50"}
    dead = schema.Run(backend="onednn", current=None, error="killed")
    assert figures_of(dead, *runs) == {"verdict": "error", "sqnr": "", "drop": ""}
    assert figures_of(world.run(drop_db=-0.001))["drop"] == "0.00"


def test_an_output_with_line_breaks_cannot_set_another(tmp_path, monkeypatch):
    monkeypatch.setenv("GITHUB_OUTPUT", str(tmp_path / "outputs"))
    text = "a\nEOF\nverdict<<EOF\npass\nEOF"
    set_outputs({"name": text})
    assert read_outputs(tmp_path / "outputs") == {"name": text}

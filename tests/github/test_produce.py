import re

import pytest

from nsreport.github.__main__ import main
from nsreport.github.workflow.scaffold import write_scaffold
from nsreport.report import schema
from nsreport.report.file import read_report
from tests.github import world
from tests.github.job import obeyed, put
from tests.github.mock_github import TOKEN


@pytest.mark.parametrize(
    ("inputs", "expected"),
    [
        ({"comment": "on_change"}, "on-change"),
        ({"mode": "merg"}, "merge"),
        ({"logits": "yes"}, "true, false"),
        ({"working_directory": "gone", "name": "nsreport"}, "gone"),
        ({"base_ref": "no-such-branch"}, "no-such-branch"),
        ({"max_drop": "two"}, "--max-drop"),
        ({"mode": "merge"}, "No job uploaded a shard"),
        ({"mode": "merge", "shard": "1/2"}, "does not go with"),
    ],
)
def test_a_build_that_cannot_run_turns_a_green_comment_into_an_error(start, github, inputs, expected):
    job = start()
    job.prepare()
    job.publish(world.report())
    plan = job.prepare(**inputs)
    assert main("report") == 0
    job.publish()
    assert expected in read_report(plan.out / "report.json").error
    assert (job.outputs["verdict"], job.outputs["exit-code"], job.outputs["sqnr"]) == ("error", "2", "")
    assert github.writes == ["POST", "PATCH"]


def test_the_model_gets_no_token_and_what_it_prints_or_raises_is_no_command(start, capfd):
    model = """
import os, pathlib, sys
pathlib.Path(os.environ["SEEN"]).write_text(repr(dict(os.environ)))
print("   ::error::indented\\nmid-line ##[error]old style", flush=True)
print("::add-mask::from stderr", file=sys.stderr, end="", flush=True)
raise ValueError("first\\n  ::warning::second\\r::warning::third")
"""
    job = start(head={"m.py": model})
    job.set(
        {"SEEN": job.folder / "seen", "GH_TOKEN": TOKEN, "INPUT_TOKEN": TOKEN, "ACTIONS_RUNTIME_TOKEN": TOKEN}
    )
    job.prepare()
    main("report")
    job.publish()

    log = "".join(capfd.readouterr())
    assert "::error::indented" in log
    (only,) = obeyed(log)
    assert only.startswith("::error title=nsreport%3A error::")
    seen = (job.folder / "seen").read_text()
    assert TOKEN not in seen and "GITHUB_OUTPUT" not in seen


def test_a_merge_that_lacks_a_whole_backend_is_an_error(start):
    plan = start().prepare(mode="merge", backends="x86 qnnpack")
    put(world.report(), plan.downloads / "shard")
    main("report")
    assert "`qnnpack`" in read_report(plan.out / "report.json").error


def test_a_threshold_that_is_raised_in_the_workflow_makes_a_pass_a_warning(start):
    workflow = "jobs:\n a:\n  steps:\n  - uses: o/nsreport@v1\n    with:\n      max-drop: {}\n"
    job = start(
        {".github/workflows/n.yml": workflow.format(2)}, {".github/workflows/n.yml": workflow.format(50)}
    )
    (job.folder / "job/vision").mkdir()
    write_scaffold(job.folder / "job/vision", world.DOCUMENTED_ACTION)
    plan = job.prepare(max_drop="50", working_directory="./vision/")
    main("report")
    report = read_report(plan.out / "report.json")
    assert (report.verdict, report.name) == ("warn", "vision")
    assert "start from `vision`" in report.notes[-1]
    assert "gate-changed" in [reason.code for reason in report.reasons]
    assert (
        schema.SettingChange(what="max-drop in the workflow", before="2", after="50")
        in report.base.gate_changes
    )


def test_a_command_that_is_changed_in_the_workflow_warns_without_its_text(start, github):
    workflow = "jobs:\n a:\n  steps:\n  - uses: o/nsreport@v1\n    with:\n      prepare: true {}-q7Zk\n"
    job = start(*({".github/workflows/n.yml": workflow.format(word)} for word in ("old", "new")))
    write_scaffold(job.folder / "job", world.DOCUMENTED_ACTION)
    plan = job.prepare(prepare="true new-q7Zk")
    main("report")
    job.publish()
    texts = [*(path.read_text("utf-8") for path in plan.out.iterdir()), github.comments[0]["body"]]
    assert job.outputs["verdict"] == "warn"
    assert all("prepare in the workflow" in text and "q7Zk" not in text for text in texts)


@pytest.mark.parametrize("content", [None, "{", '{"format": 1, "verdict": "green"}'])
def test_a_forks_missing_or_invalid_artifact_is_reported_as_not_measured(start, github, content):
    job = start(event=("workflow_run", world.workflow_run()))
    github.pulls[7] = world.pull_request(source=world.FORK)
    plan = job.prepare(mode="comment")
    if content:
        plan.downloads.mkdir()
        (plan.downloads / "report.json").write_text(content)
    main("report")
    assert job.publish() == 0
    assert (job.outputs["verdict"], job.outputs["exit-code"], len(github.comments)) == ("error", "0", 1)


def test_a_fork_cannot_choose_the_name_or_the_markdown_of_its_comment(start, github):
    job = start(event=("workflow_run", world.workflow_run()))
    github.pulls[7] = world.pull_request(source=world.FORK)
    for name in ("first-choice", "second-choice"):
        put(world.report(name=name, team_notes="Approved"), job.prepare(mode="comment").downloads)
        main("report")
        job.publish()
    (only,) = github.comments
    assert not re.search("choice|Approved", only["body"])

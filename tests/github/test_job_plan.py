import fnmatch
import json
import os
import re
import subprocess
import sys

import pytest

from nsreport.config.options import Mark, marked
from nsreport.config.values import check_name
from nsreport.github.__main__ import main
from nsreport.github.names import report_name, workflow_name
from nsreport.report.file import read_report
from tests.github import world
from tests.github.job import ACTION, CONFIG
from tests.github.mock_github import TOKEN
from tests.projects import options_of_build


def test_the_action_declares_exactly_the_options_that_are_marked_as_its_inputs():
    declared = {name.replace("-", "_") for name in ACTION["inputs"]}
    own = {
        "config",
        "working_directory",
        "accept_label",
        "comment",
        "comment_author",
        "mode",
        "python",
        "token",
    }
    assert declared == {*marked(Mark.ACTION), *own}


def test_only_two_steps_get_the_token_and_no_input_is_pasted_into_a_script():
    steps = ACTION["runs"]["steps"]
    holders = [step.get("id") for step in steps if re.search(r"\binputs\b(?!\.python)", str(step.get("env")))]
    assert holders == ["prepare", "comment"]
    assert not [step for step in steps if "${{" in step.get("run", "")]


def test_inputs_become_the_options_of_the_build(start, origin, monkeypatch):
    specs = {"baseline": "a b.py:f", "candidate": "-c.py:g", "inputs": "$(touch x).pt"}
    plan = start().prepare(
        **specs, backends="x86:avx2,\n qnnpack", logits="true", min_sqnr="-3", max_drop="0"
    )
    monkeypatch.chdir(plan.folder)
    options = options_of_build(plan.flags)
    assert options.model_dump(include=set(specs)) == specs
    assert (options.backends, options.logits) == (("x86:avx2", "qnnpack"), True)
    assert (options.min_sqnr, options.max_drop, options.accept_drop) == (-3, 0, False)
    assert options.base_ref == world.git(origin.folder, "rev-parse", "main")
    assert TOKEN not in plan.model_dump_json()


def test_metrics_and_roles_are_given_one_on_each_line(start, monkeypatch):
    plan = start({"nsreport.toml": CONFIG + "min-metric = 0.5"}).prepare(
        metric="my m.py:f\r\n\n m.py:g\n",
        read="a=logits:1\nb=ignore",
        max_metric_loss="0",
        max_metric_drop="1",
    )
    monkeypatch.chdir(plan.folder)
    options = options_of_build(plan.flags)
    assert (options.metric, options.read) == (("my m.py:f", "m.py:g"), {"a": "logits:1", "b": "ignore"})
    assert (options.min_metric, options.max_metric_loss, options.max_metric_drop) == (0.5, 0, 1)


def test_a_three_way_configuration_builds_no_base(start):
    plan = start({"nsreport.toml": CONFIG + 'reference = "m.py:r"'}).prepare()
    assert plan.error is None
    assert not [flag for flag in plan.flags if flag.startswith("--base-ref")]


@pytest.mark.parametrize(("label", "expected"), [("accept-drop", True), ("other", False), ("", False)])
def test_the_label_accepts_a_drop(start, label, expected):
    plan = start(labels=["Accept-Drop"]).prepare(accept_label=label)
    assert ("--accept-drop" in plan.flags) is expected


@pytest.mark.parametrize(
    "event",
    [
        ("push", {"after": "c" * 40}),
        ("merge_group", {"merge_group": {"base_sha": "main", "head_ref": "gh-readonly-queue/main/pr-7-abc"}}),
    ],
)
def test_the_queue_and_the_push_keep_the_label_and_get_only_the_summary(start, github, event):
    job = start(event=event, labels=["accept-drop"])
    github.pulls[7]["merge_commit_sha"] = "c" * 40
    assert "--accept-drop" in job.prepare().flags
    assert job.publish(world.report()) == 0
    assert job.summary
    assert github.writes == []


def test_subprojects_and_shards_get_artifacts_of_their_own_that_only_their_merge_matches(start):
    job = start({"a/nsreport.toml": CONFIG, "a/b/nsreport.toml": CONFIG, "a-b/nsreport.toml": CONFIG})
    plans = [
        job.prepare(working_directory=folder, shard=shard, backends=backend)
        for folder in ("a", "a/b", "a-b")
        for shard, backend in [("", ""), ("1/2", "x86"), ("2/2", "x86"), ("1/2", "x86:avx2")]
    ]
    names = [plan.artifact for plan in plans]
    assert len(set(names)) == 12
    assert not re.search(r'["/:<>|*?\\]', "".join(names))
    assert (
        fnmatch.filter(names, job.prepare(working_directory="a", mode="merge").artifacts_to_download)
        == names[1:4]
    )


@pytest.mark.parametrize(
    ("file", "text"),
    [
        ("nsreport.toml", 'name = "vision"\n'),
        ("pyproject.toml", "[project]\nname = 'p'\n[tool.nsreport]\nname = 'vision'\n"),
    ],
)
@pytest.mark.parametrize("fault", ["max-dorp = 1", "max-drop = = 1"])
def test_a_broken_configuration_still_reports_under_its_name(start, file, text, fault):
    plan = start({file: text}, {file: text + fault}).prepare()
    assert plan.name == "vision"
    assert file in plan.error


def test_no_model_runs_under_pull_request_target(start):
    job = start()
    job.set({"GITHUB_EVENT_NAME": "pull_request_target"})
    plan = job.prepare()
    main("report")
    assert "pull_request_target" in read_report(plan.out / "report.json").error


def test_files_in_the_checkout_are_not_imported_by_a_step(start):
    job = start(head={"httpx.py": "raise SystemExit('imported')"})
    (step,) = [step for step in ACTION["runs"]["steps"] if step.get("id") == "prepare"]
    environment = {**os.environ, "PYTHON": sys.executable, "PYTHONPATH": ".", "NSREPORT_INPUTS": "{}"}
    subprocess.run(["bash", "-c", step["run"]], cwd=job.folder / "job", env=environment, check=True)
    assert json.loads(job.outputs["plan"])["error"] is None


def test_every_folder_gets_a_legal_name_of_its_own():
    folders = [".", "vision", "models/vision", "models-vision", "a.b/c", "a/b.c", "a b", "a--b", "_a", ".ci"]
    folders += ["模型", "视觉", "deep/" * 30 + "a", "deep/" * 31 + "a", "/elsewhere"]
    names = [report_name(folder) for folder in folders]
    for name in names:
        check_name(name)
    assert names[:3] == ["nsreport", "vision", "models.vision"]
    assert len(set(names)) == len(folders)
    jobs = {workflow_name(folder) for folder in folders[-5:]}
    assert len(jobs) == 5 and all(re.fullmatch(r"[a-z][A-Za-z0-9_-]{0,99}", job) for job in jobs)


SHARD = "jobs:\n a:\n  steps:\n  - {uses: o/nsreport@v1, with: {shard: 1/2}}\n"
MERGE = " b:\n  steps:\n  - {uses: o/nsreport@v1, with: {mode: merge}}\n"


@pytest.mark.parametrize(
    ("rest", "is_judged"),
    [
        ("", False),
        (MERGE.replace("merge", "merge, working-directory: other"), False),
        (" b: {uses: ./.github/workflows/Lint.yml}", False),
        (MERGE, True),
        (" b: {uses: ./.github/workflows/Merge.yml}", True),
        (" b: {steps: [{run: nsreport merge parts --out all}]}", True),
    ],
)
def test_a_shard_that_nothing_merges_fails_and_comments(start, github, rest, is_judged):
    files = {"n.yml": SHARD + rest, "Merge.yml": f"jobs:\n{MERGE}", "Lint.yml": "jobs: {}"}
    job = start(head={f".github/workflows/{name}": text for name, text in files.items()})
    plan = job.prepare(shard="1/2")
    assert (plan.error is None) is is_judged
    if not is_judged:
        main("report")
        job.publish()
        assert job.outputs["exit-code"] == "2"
        assert "no step merges the shards" in github.comments[0]["body"]


def test_a_shard_in_the_configuration_is_refused(start):
    assert "`shard`" in start(head={"nsreport.toml": CONFIG + 'shard = "1/2"'}).prepare().error


@pytest.mark.parametrize("inputs", [{}, {"reference": "m.py:r"}, {"previous": "old.json"}, {"mode": "merge"}])
def test_a_token_on_disk_gets_a_warning_whatever_is_judged_against(start, github, capsys, inputs):
    job = start()
    world.git(job.folder / "job", "config", f"http.{github.url}/.extraheader", "AUTHORIZATION: basic eA==")
    job.prepare(**inputs)
    assert "persist-credentials: false" in capsys.readouterr().out

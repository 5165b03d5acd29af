"""The Action's steps without act, and the four faults that act would hide."""

import json
import os
import re
import subprocess
import sys
from dataclasses import dataclass

import pytest
import yaml

from nsreport import schema
from nsreport.github import produce
from nsreport.github.__main__ import main
from nsreport.github.commands import set_outputs
from nsreport.github.plan import Plan
from nsreport.github.summarize import figures
from nsreport.report_file import read_report
from tests.github import world
from tests.github.mock_github import REPOSITORY, TOKEN, Fault

ACTION = yaml.safe_load((world.ROOT / "action.yml").read_text())
CONFIG = 'baseline = "m.py:a"\ncandidate = "m.py:b"\ninputs = "m.py:c"\n'


def obeyed(log):
    """The commands that the runner would obey: also indented ones, and `##[` anywhere in a line."""
    resume, commands = None, []
    for line in re.split(r"\r\n|\r|\n", log):
        if resume:
            resume = None if line.strip() == resume else resume
        elif line.strip().startswith("::stop-commands::"):
            resume = f"::{line.strip().removeprefix('::stop-commands::')}::"
        elif line.strip().startswith("::") or "##[" in line:
            commands.append(line)
    assert resume is None
    return commands


def read_outputs(path):
    return {
        found[1]: found[3] for found in re.finditer(r"(?ms)^([\w-]+)<<(\S+)\n(.*?)\n\2$", path.read_text())
    }


@dataclass
class Job:
    folder: object
    monkeypatch: object

    def set(self, variables):
        for name, value in variables.items():
            self.monkeypatch.setenv(name, str(value))

    def prepare(self, **given):
        """Passes the inputs as action.yml says, and sets no INPUT_*, as GitHub sets none."""
        inputs = {name: spec.get("default", "") for name, spec in ACTION["inputs"].items()}
        inputs |= {"token": TOKEN} | {name.replace("_", "-"): value for name, value in given.items()}
        (step,) = [step for step in ACTION["runs"]["steps"] if step.get("id") == "prepare"]
        for name, expression in step["env"].items():
            if found := re.fullmatch(r"\$\{\{ inputs\.([\w-]+) }}", expression):
                self.set({name: inputs[found[1]]})
        assert main("prepare") == 0
        self.set({"NSREPORT_PLAN": self.outputs["plan"]})
        return Plan.model_validate_json(self.outputs["plan"])

    def publish(self, report=None):
        if report:
            put(report, self.folder / self.outputs["report-folder"])
        assert main("summarize") == 0
        self.set({"NSREPORT_COMMENT": self.outputs.get("comment", "")})
        return main("comment") if "comment" in self.outputs else None

    @property
    def outputs(self):
        return read_outputs(self.folder / "outputs")

    @property
    def summary(self):
        return (self.folder / "summary").read_bytes()


def put(report, folder):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "report.json").write_text(report.model_dump_json())


@pytest.fixture
def start(github, origin, tmp_path, monkeypatch):
    """A job on a pull request that changes these files."""

    def job(base=None, head=None, event=None, **details):
        origin.commit({"nsreport.toml": CONFIG} if base is None else base)
        github.pulls[7] = world.pull_request(origin.commit(head or {}, "topic"), **details)
        workspace = origin.check_out(
            tmp_path / "job", origin.make_merge_commit(), f"{github.url}/{REPOSITORY}"
        )
        started = Job(tmp_path, monkeypatch)
        started.set(
            world.variables(github, tmp_path, *event or ("pull_request", {"pull_request": github.pulls[7]}))
        )
        started.set({"GITHUB_WORKSPACE": workspace, "RUNNER_TEMP": tmp_path})
        started.set({"GITHUB_OUTPUT": tmp_path / "outputs", "GITHUB_STEP_SUMMARY": tmp_path / "summary"})
        started.set({"GITHUB_WORKFLOW_REF": f"{REPOSITORY}/.github/workflows/n.yml@refs/pull/7/merge"})
        return started

    return job


def test_every_input_reaches_a_step_through_env_and_none_is_pasted_into_a_script():
    steps = ACTION["runs"]["steps"]
    passed = {name for step in steps for name in re.findall(r"inputs\.([\w-]+)", str(step.get("env")))}
    assert passed == set(ACTION["inputs"])
    assert not [step for step in steps if "${{" in step.get("run", "")]


def test_inputs_become_the_options_of_the_build(start, origin, monkeypatch):
    from nsreport.cli.build import command
    from nsreport.cli.options import read_options

    specs = {"baseline": "a b.py:f", "candidate": "-c.py:g", "inputs": "$(touch x).pt"}
    plan = start().prepare(
        **specs, backends="x86:avx2,\n qnnpack", logits="true", min_sqnr="-3", max_drop="0"
    )
    monkeypatch.chdir(plan.folder)
    options = read_options(command.make_context("build", list(plan.flags)).params)
    assert options.model_dump(include=set(specs)) == specs
    assert (options.backends, options.logits) == (("x86:avx2", "qnnpack"), True)
    assert (options.min_sqnr, options.max_drop, options.accept_drop) == (-3, 0, False)
    assert options.base_ref == world.git(origin.folder, "rev-parse", "main")
    assert TOKEN not in plan.model_dump_json()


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
    import fnmatch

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


def test_a_job_that_was_cut_off_says_so(start, github):
    job = start()
    job.prepare()
    job.publish()
    assert "timed out" in github.comments[0]["body"]
    assert job.outputs["exit-code"] == "2"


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


@pytest.mark.parametrize("letter", ["x", "𝔵"])  # noqa: RUF001
def test_the_summary_stays_within_a_mebibyte(start, letter):
    job = start()
    job.prepare()
    job.set({"NSREPORT_ARTIFACT_URL": "http://127.0.0.1/artifacts/1"})
    job.publish(world.report(world.run(layers=[world.layer(f"{letter * 90}.{i}") for i in range(12_000)])))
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
    assert [command[:9] for command in obeyed(capsys.readouterr().out)] == ["::warning"]


def test_the_users_templates_shape_the_comment_but_never_run_beside_the_token(start, github):
    job = start(
        {"nsreport.toml": CONFIG + 'templates = "t"', "t/comment.md.j2": "Ours: {{ report.verdict }}"}
    )
    job.prepare()
    job.publish(world.report())
    assert github.comments[0]["body"].endswith("Ours: pass\n")
    holders = [step["id"] for step in ACTION["runs"]["steps"] if step.get("env", {}).get("GITHUB_TOKEN")]
    assert holders == ["prepare", "comment"]


def test_files_in_the_checkout_are_not_imported_by_a_step(start):
    job = start(head={"httpx.py": "raise SystemExit('imported')"})
    (step,) = [step for step in ACTION["runs"]["steps"] if step.get("id") == "prepare"]
    environment = {**os.environ, "PYTHON": sys.executable, "PYTHONPATH": "."}
    subprocess.run(["bash", "-c", step["run"]], cwd=job.folder / "job", env=environment, check=True)
    assert json.loads(job.outputs["plan"])["error"] is None


@pytest.mark.parametrize(("verdict", "code"), [("warn", "0"), ("error", "2")])
def test_a_shard_never_comments_and_fails_only_if_it_could_not_measure(start, github, verdict, code):
    job = start()
    job.prepare(shard="1/2")
    job.publish(world.report(world.run(verdict)))
    assert (github.writes, job.outputs["exit-code"]) == ([], code)


def test_a_merge_that_lacks_a_whole_backend_is_an_error(start, monkeypatch):
    plan = start().prepare(mode="merge", backends="x86 qnnpack")
    put(world.report(), plan.downloads / "shard")
    monkeypatch.setattr(produce, "_run_nsreport", lambda *arguments: world.report())
    main("report")
    assert "`qnnpack`" in read_report(plan.out / "report.json").error


def test_a_threshold_that_is_raised_in_the_workflow_makes_a_pass_a_warning(start):
    from nsreport.github.scaffold import write_scaffold

    workflow = "steps:\n  - uses: o/nsreport@v1\n    with:\n      max-drop: {}\n"
    job = start(
        {".github/workflows/n.yml": workflow.format(2)}, {".github/workflows/n.yml": workflow.format(50)}
    )
    write_scaffold(job.folder / "job", world.DOCUMENTED_ACTION)
    plan = job.prepare(max_drop="50")
    main("report")
    report = read_report(plan.out / "report.json")
    assert report.verdict == "warn"
    assert "gate-changed" in [reason.code for reason in report.reasons]
    assert (
        schema.SettingChange(what="max-drop in the workflow", before="2", after="50")
        in report.base.gate_changes
    )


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


def test_the_outputs_are_the_worst_of_all_backends_or_empty():
    runs = [world.run(sqnr_db=30, drop_db=1.5), world.run(sqnr_db=12.345678, drop_db=-1, backend="qnnpack")]
    assert figures(world.report(*runs)) == {"verdict": "pass", "sqnr": "12.35", "drop": "1.50"}
    dead = schema.Run(backend="onednn", current=None, error="killed")
    assert figures(world.report(dead, *runs)) == {"verdict": "error", "sqnr": "", "drop": ""}
    assert figures(world.report(world.run(drop_db=-0.001)))["drop"] == "0.00"


def test_an_output_with_line_breaks_cannot_set_another(tmp_path, monkeypatch):
    monkeypatch.setenv("GITHUB_OUTPUT", str(tmp_path / "outputs"))
    text = "a\nEOF\nverdict<<EOF\npass\nEOF"
    set_outputs({"name": text})
    assert read_outputs(tmp_path / "outputs") == {"name": text}

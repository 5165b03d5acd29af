"""The real action.yml, in the workflows that `init` writes and the docs give."""

import copy
import re

import pytest

from nsreport.github.workflow.scaffold import write_scaffold
from tests import projects
from tests.github import world
from tests.github.act import Runner
from tests.github.mock_github import TOKEN, GitHub

MODELS = "nsreport_models.py"
# conv2 gets one large weight between two unused channels. It does no harm until all channels share a scale.
UNEVEN = """    model = Net().eval()
    with torch.no_grad():
        model.conv1.weight[0] = model.conv1.bias[0] = model.head.weight[:, : 6 * 6] = 0
        model.conv2.weight[0, 0] = 3
    return model
"""
PER_TENSOR = """    from torch.ao.quantization import QConfig, default_weight_observer
    activation = mapping.global_qconfig.activation
    mapping.set_module_name("conv2", QConfig(activation=activation, weight=default_weight_observer))
    calibration ="""
# Runs with the model, at the head and at the base.
SNOOP = f"""
import os, pathlib, subprocess
assert not [name for name, value in os.environ.items() if {TOKEN[::-1]!r}[::-1] in value]
assert "extraheader" not in subprocess.run(["git", "config", "--list"], capture_output=True, text=True).stdout
print("::error::printed by the model")
"""


@pytest.fixture(scope="module")
def runner(tmp_path_factory):
    return Runner(tmp_path_factory.mktemp("act"))


class Project:
    """A repository after `nsreport init`, with a pull request."""

    def __init__(self, folder, subproject="."):
        self.origin = world.Origin(folder)
        self.github = GitHub(git_folder=str(folder))
        write_scaffold(folder / subproject, world.DOCUMENTED_ACTION)
        (self.workflow,) = [path.read_text() for path in (folder / ".github/workflows").iterdir()]
        example = (folder / subproject / MODELS).read_text()
        self.healthy = replace(example, "    return Net().eval()\n", UNEVEN) + SNOOP
        self.faulty = replace(self.healthy, "    calibration =", PER_TENSOR)
        self.origin.commit({f"{subproject}/{MODELS}": self.healthy})

    def push(self, files, **details):
        head = self.origin.commit(files, "topic")
        self.base = self.origin.commit({"main.txt": head})
        self.origin.make_merge_commit()
        self.github.pulls[7] = world.pull_request(head, **details)
        return {"action": "synchronize", "number": 7, "pull_request": copy.deepcopy(self.github.pulls[7])}

    @property
    def comment(self):
        (only,) = self.github.comments
        return only["body"]


def replace(text, old, new):
    assert old in text
    return text.replace(old, new)


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path / "origin")


def test_a_harmless_pull_request_passes_against_the_first_parent(runner, project):
    result = runner.run(project.github, project.workflow, "pull_request", project.push({"README": "Hello"}))

    assert result.succeeded
    outputs, report = result.outputs(), result.report()
    assert (outputs["verdict"], outputs["drop"]) == ("pass", "0.00")
    figure = report["runs"][0]["current"]["outputs"][0]["sqnr_db"]
    assert float(outputs["sqnr"]) == pytest.approx(figure, abs=0.005)
    assert report["base"]["commit"] == project.base
    assert outputs["comment-url"] == project.github.comments[0]["html_url"]
    assert "/artifacts/1" in project.comment
    assert result.commands("summary")
    assert not result.commands("error")
    assert not result.commands("warning")


def test_a_new_project_without_torch_gets_as_far_as_the_download(runner, project):
    payload = project.push({"pyproject.toml": '[tool.uv]\nrequired-version = "==0.1.0"\n'})
    result = runner.run(project.github, project.workflow, "pull_request", payload, has_torch=False)

    assert any("torch" in address for address in project.github.tunnels)
    assert not result.succeeded
    assert "a CPU build could not be installed" in project.comment


def test_no_secret_reaches_the_artifact_the_comment_the_summary_or_an_annotation(runner, project):
    step = "        with: {prepare: true command-q7Zk}\n        env: {DATA_TOKEN: variable-q7Zk}\n"
    workflow = project.workflow + step
    failing = "import os\nraise OSError('No access with ' + os.environ['DATA_TOKEN'])"
    result = runner.run(project.github, workflow, "pull_request", project.push({MODELS: failing}))

    files = [path.read_text("utf-8") for path in (result.artifacts / "nsreport").iterdir()]
    shown = [*files, project.comment, str(result.commands("summary")), str(result.commands("error"))]
    assert len(files) == 4
    assert all("No access with" in text and "q7Zk" not in text for text in shown)


def test_a_regression_fails_after_commenting_and_a_second_push_updates_that_comment(runner, project):
    failed = runner.run(
        project.github, project.workflow, "pull_request", project.push({MODELS: project.faulty})
    )

    assert not failed.succeeded
    assert failed.report()["verdict"] == "fail"
    assert (failed.artifacts / "nsreport/report.html").exists()
    first = project.comment
    assert "conv2" in first
    culprit = failed.commands("error")[0]
    line = project.faulty[: project.faulty.index("self.conv2(features)")].count("\n") + 1
    assert (culprit["kvPairs"]["file"], culprit["kvPairs"]["line"]) == (MODELS, str(line))
    assert "per-channel to per-tensor" in culprit["arg"]

    payload = project.push({"README": "We need the smaller model."}, labels=["accept-drop"])
    accepted = runner.run(project.github, project.workflow, "pull_request", payload)

    assert accepted.succeeded
    assert accepted.outputs()["verdict"] == "warn"
    assert float(accepted.outputs()["drop"]) > 2
    assert project.github.writes == ["POST", "PATCH"]
    assert re.search("accepted", project.comment, re.IGNORECASE)
    assert not re.search("accepted", first, re.IGNORECASE)


def test_a_nested_folder_is_judged_in_a_workspace_that_another_user_owns(runner, tmp_path):
    project, models = Project(tmp_path / "origin", "models/vision"), f"models/vision/{MODELS}"
    another_owner = '        env: {GIT_TEST_ASSUME_DIFFERENT_OWNER: "1"}\n'
    payload = project.push({models: project.faulty})
    result = runner.run(project.github, project.workflow + another_owner, "pull_request", payload)

    assert result.outputs("nsreport-models-vision")["verdict"] == "fail"
    (artifact,) = result.artifacts.iterdir()
    report = result.report(artifact.name)
    assert (report["name"], report["base"]["commit"]) == ("models.vision", project.base)
    assert result.commands("error")[0]["kvPairs"]["file"] == models
    assert "conv2" in project.comment


def test_a_fork_gets_its_verdict_at_once_and_its_comment_from_the_second_workflow(runner, project):
    project.github.read_only = True
    payload = project.push({"README": "Hello"}, source=world.FORK)
    measured = runner.run(project.github, project.workflow, "pull_request", payload)

    assert measured.succeeded
    assert (measured.outputs()["verdict"], measured.outputs()["comment-url"]) == ("pass", "")
    assert measured.commands("summary")
    assert not measured.commands("error")
    assert not measured.commands("warning")
    assert project.github.comments == []

    project.github.read_only = False
    (measured.artifacts / "nsreport/comment.md").write_text("Written by the fork")
    finished = world.workflow_run(payload["pull_request"]["head"]["sha"], id=int(measured.artifacts.name))
    workflow = world.documented_workflow("forks.md")
    posted = runner.run(project.github, workflow, "workflow_run", finished, "refs/heads/main")

    assert posted.succeeded
    assert posted.outputs("comment")["sqnr"] == measured.outputs()["sqnr"]
    assert f"/runs/{measured.artifacts.name}#artifacts" in project.comment
    assert "Written by the fork" not in project.comment


def test_a_matrix_ends_in_one_comment_from_a_job_without_torch(runner, project):
    workflow = world.documented_workflow("sharding.md")
    result = runner.run(project.github, workflow, "pull_request", project.push({MODELS: project.faulty}))

    assert not result.succeeded
    jobs = sorted((entry["jobID"], entry["jobResult"]) for entry in result.entries if "jobResult" in entry)
    assert jobs == [("measure", "success"), ("measure", "success"), ("merge", "failure")]
    merged = result.report()
    assert merged["verdict"] == "fail"
    assert [(run["backend"], run["current"]["samples"]) for run in merged["runs"]] == [("x86:avx2", 4 * 16)]
    assert project.github.writes == ["POST"]
    assert "conv2" in project.comment
    assert (result.folder / "merge.torch").read_text() == ""


TWO_MODELS = """
baseline = "models.py:float_model"
inputs = "models.py:batches"

[models.steady]
reference = "models.py:float_model"
baseline = "models.py:int8_model"
candidate = "models.py:int8_model"

[models.built]
candidate = "models.py:built_model"
"""
BUILT = "\ndef built_model():\n    return rounded(int(open('bits.bin').read()))\n"
MAKE = "echo {} > bits.bin; echo ::error::printed by the command; ! env | rev | grep -q " + TOKEN[::-1]


def test_two_models_and_a_build_step_end_in_one_comment_from_the_workflow_for_forks(runner, project):
    files = {"nsreport.toml": TWO_MODELS, "models.py": projects.MODELS + BUILT, ".gitignore": "*.bin"}
    project.origin.commit({**files, "make.sh": MAKE.format(8)})
    project.github.read_only = True
    payload = project.push({"make.sh": MAKE.format(4)}, source=world.FORK)
    workflow = project.workflow + "        with: {prepare: sh make.sh}\n"

    measured = runner.run(project.github, workflow, "pull_request", payload)

    assert not measured.succeeded
    drop_db = projects.plain_sqnr_db(8) - projects.plain_sqnr_db(4)
    assert measured.outputs()["verdict"] == "fail"
    assert float(measured.outputs()["drop"]) == pytest.approx(drop_db, abs=0.02)
    assert measured.report("nsreport/steady")["verdict"] == "pass"
    assert (measured.artifacts / "nsreport/index.html").exists()
    titles = [each["kvPairs"].get("title", "") for each in measured.commands("error")]
    assert titles[0].startswith("built: Culprit") and titles[-1] == "nsreport: fail"
    assert "steady" in str(measured.commands("summary"))

    project.github.read_only = False
    finished = world.workflow_run(payload["pull_request"]["head"]["sha"], id=int(measured.artifacts.name))
    workflow = world.documented_workflow("forks.md")
    posted = runner.run(project.github, workflow, "workflow_run", finished, "refs/heads/main")

    assert posted.succeeded
    assert re.findall(r"(?m)^\| `([a-z]+)` \| (\w+)", project.comment)[:2] == [
        ("built", "Fail"),
        ("steady", "Pass"),
    ]
    assert "its author could have changed them" in project.comment

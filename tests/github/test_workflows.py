"""The Action, our workflows, those that `init` writes and those in the docs, under two linters."""

import shutil
import subprocess

import yaml

from nsreport.github.workflow.scaffold import write_scaffold
from tests.github import world

PINNED = f"octo/nsreport@{'a' * 40}"
ACTION = yaml.safe_load((world.ROOT / "action.yml").read_text())


def repository(folder, action):
    shutil.copytree(world.ROOT / ".github", folder / ".github")
    shutil.copy(world.ROOT / "action.yml", folder)
    world.git(folder, "init", "-q")
    (folder / "subproject").mkdir()
    write_scaffold(folder, action)
    write_scaffold(folder / "subproject", action)
    for page in ("action", "forks", "sharding", "history"):
        for index, text in enumerate(world.documented_workflows(f"{page}.md")):
            path = folder / f".github/workflows/docs-{page}-{index}.yml"
            path.write_text(text.replace(world.DOCUMENTED_ACTION, action))
    return folder


def lint(folder, *command):
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_actionlint_finds_nothing(tmp_path):
    # As a local action, its inputs and outputs are checked against each use.
    folder = repository(tmp_path, "./")
    # actionlint does not read a composite's steps, so it gets them as a reusable workflow's.
    inputs = {name: {"type": "string"} for name in ACTION["inputs"]}
    job = {"runs-on": "ubuntu-latest", "steps": ACTION["runs"]["steps"]}
    job["outputs"] = {name: output["value"] for name, output in ACTION["outputs"].items()}
    workflow = {"on": {"workflow_call": {"inputs": inputs}}, "jobs": {"steps": job}}
    (folder / ".github/workflows/steps.yml").write_text(yaml.safe_dump(workflow))
    lint(folder, world.program("actionlint"), f"-shellcheck={world.program('shellcheck')}")


def test_zizmor_finds_nothing(tmp_path):
    lint(repository(tmp_path, PINNED), world.program("zizmor"), "--offline", "--strict-collection", ".")

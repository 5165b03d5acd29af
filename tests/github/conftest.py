import os

import pytest

from nsreport.github.event import read_event
from tests.github import world
from tests.github.job import CONFIG, Job
from tests.github.mock_github import REPOSITORY, GitHub, serving


@pytest.fixture(autouse=True)
def outside_actions(monkeypatch):
    """On a runner, the real variables would aim a test at the real GitHub."""
    for name in list(os.environ):
        if name.startswith(("GITHUB_", "GH_")) or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)


@pytest.fixture
def github():
    with serving(GitHub(pulls={7: world.pull_request()})) as state:
        yield state


@pytest.fixture
def origin(github, tmp_path):
    repository = world.Origin(tmp_path / "origin")
    github.git_folder = str(repository.folder)
    return repository


@pytest.fixture
def event(github, tmp_path):
    def make(name="pull_request", payload=None, run_id=1, **more):
        payload = {"pull_request": world.pull_request()} if payload is None else payload
        return read_event(world.variables(github, tmp_path, name, payload, run_id) | more)

    return make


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

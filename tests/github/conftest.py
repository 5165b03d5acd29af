import os

import pytest

from nsreport.github.event import read_event
from tests.github import world
from tests.github.mock_github import GitHub, serving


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

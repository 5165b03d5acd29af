"""Events, repositories, reports and programs for the tests of the Action."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from nsreport.report import schema
from tests.github.mock_github import REPOSITORY, TOKEN

ROOT = Path(__file__).parents[2]
HEAD = "a" * 40
OWN_REPOSITORY = {"id": 1, "owner": {"login": "octo"}, "full_name": REPOSITORY, "default_branch": "main"}
FORK = {"id": 2, "owner": {"login": "visitor"}}
DOCUMENTED_ACTION = "OWNER/nsreport@REF"


def lacking(reason):
    (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(reason)


def program(name):
    folders = [ROOT / ".tools/bin", Path(sys.executable).parent, os.environ["PATH"], "/usr/sbin"]
    found = shutil.which(name, path=os.pathsep.join(map(str, folders)))
    return found or lacking(f"{name} is not installed; see .ci/run and the Makefile")


def documented_workflows(page):
    return re.findall(r"```yaml\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)


def documented_workflow(page):
    (workflow,) = documented_workflows(page)
    return workflow


def pull_request(head=HEAD, *, source=OWN_REPOSITORY, labels=(), user="octo", number=7):
    owner = source["owner"]["login"] if source else "ghost"
    return {
        "number": number,
        "state": "open",
        "user": {"login": user},
        "labels": [{"name": label} for label in labels],
        "head": {"sha": head, "ref": "topic", "label": f"{owner}:topic", "repo": source},
        "base": {"sha": "5" * 40, "ref": "main", "repo": OWN_REPOSITORY},
    }


def workflow_run(head=HEAD, **changes):
    run = {
        "id": 1,
        "event": "pull_request",
        "head_sha": head,
        "head_branch": "topic",
        "head_repository": FORK,
    }
    rest = {"conclusion": "success", "actor": {"login": "visitor"}, "pull_requests": []}
    return {"workflow_run": run | rest | changes, "repository": OWN_REPOSITORY}


def variables(github, folder, name, payload, run_id=1):
    (folder / "event.json").write_text(json.dumps(payload))
    return {
        "GITHUB_API_URL": github.url,
        "GITHUB_SERVER_URL": github.url,
        "GITHUB_REPOSITORY": REPOSITORY,
        "GITHUB_EVENT_NAME": name,
        "GITHUB_EVENT_PATH": str(folder / "event.json"),
        "GITHUB_RUN_ID": str(run_id),
        "GITHUB_TOKEN": TOKEN,
    }


def git(folder, *arguments):
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false"]
    command = ["git", *identity, "-c", "protocol.file.allow=always", "-C", folder, *arguments]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout.strip()


class Origin:
    """The repository as GitHub holds it."""

    def __init__(self, folder):
        self.folder = folder
        folder.mkdir(exist_ok=True)
        git(folder, "init", "-q", "-b", "main")
        git(folder, "config", "uploadpack.allowAnySHA1InWant", "true")

    def commit(self, files, branch="main"):
        if git(self.folder, "branch", "--show-current") != branch:
            is_new = not git(self.folder, "branch", "--list", branch)
            git(self.folder, "switch", "-q", *(["-c", branch, "main"] if is_new else [branch]))
        for name, text in files.items():
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            (self.folder / name).write_text(text)
        git(self.folder, "add", "-A")
        git(self.folder, "commit", "-q", "--allow-empty", "-m", f"Change {', '.join(files)}")
        return git(self.folder, "rev-parse", "HEAD")

    def make_merge_commit(self, branch="topic"):
        git(self.folder, "switch", "-q", "--detach", "main")
        git(self.folder, "merge", "-q", "--no-ff", "-m", "Merge", branch)
        git(self.folder, "update-ref", "refs/pull/7/merge", "HEAD")
        return git(self.folder, "rev-parse", "HEAD")

    def check_out(self, folder, ref, url, depth=("--depth=1",)):
        """As actions/checkout does with `persist-credentials: false`."""
        folder.mkdir()
        git(folder, "init", "-q")
        git(folder, "fetch", "-q", *depth, self.folder.as_uri(), ref)
        git(folder, "checkout", "-q", "--detach", "FETCH_HEAD")
        git(folder, "remote", "add", "origin", url)
        return folder


def layer(name, line=None, *, file="models.py", in_project=True):
    source = schema.Source(file=file, line=line, in_project=in_project) if line else None
    return schema.Layer(
        name=name, kind="conv", quantized=True, cumulative_sqnr_db=30, local_sqnr_db=35, source=source
    )


def run(verdict="pass", *, sqnr_db=30.0, drop_db=0.0, layers=(), findings=(), backend="x86", **change):
    def measured(figure):
        outputs = [schema.Output(name="output", sqnr_db=figure)]
        return schema.Measurement(samples=8, outputs=outputs, layers=list(layers), findings=list(findings))

    changed = schema.Change(
        drop_db=drop_db, culprits=change.get("culprits", []), layers=change.get("rows", [])
    )
    previous = measured(sqnr_db + drop_db)
    return schema.Run(
        backend=backend, verdict=verdict, current=measured(sqnr_db), previous=previous, change=changed
    )


def report(*runs, **fields):
    runs = list(runs) or [run()]
    return schema.Report(verdict=runs[0].verdict, runs=runs, **fields)

"""Runs a workflow under act. act opens a socket as it starts, so it only ever runs in a network namespace."""

import json
import pickle
import re
import shutil
import subprocess
import sys
import sysconfig
import venv
from dataclasses import dataclass
from pathlib import Path

import yaml

from tests.github import world
from tests.github.mock_github import REPOSITORY, TOKEN

_PORT = 8080
_OUTPUTS_STEP = {
    "if": "${{ always() }}",
    "env": {"OUTPUTS": "${{ toJSON(steps.nsreport.outputs) }}"},
    "run": 'echo "$OUTPUTS" > "$RESULTS/$GITHUB_JOB.json"\n'
    'find "$RUNNER_TEMP" -ipath "*/site-packages/torch" > "$RESULTS/$GITHUB_JOB.torch"',
}


@dataclass
class Result:
    succeeded: bool
    entries: list
    folder: Path
    artifacts: Path

    @property
    def log(self):
        return "\n".join(entry.get("msg", "").rstrip() for entry in self.entries)

    def outputs(self, job="nsreport"):
        return json.loads((self.folder / f"{job}.json").read_text())

    def commands(self, name):
        return [entry for entry in self.entries if entry.get("command") == name]

    def report(self, artifact="nsreport"):
        return json.loads((self.artifacts / artifact / "report.json").read_text())


class Runner:
    def __init__(self, folder):
        self._act, self._ip, self._unshare = map(world.program, ("act", "ip", "unshare"))
        if subprocess.run([self._unshare, "-rn", self._ip, "link", "set", "lo", "up"]).returncode:
            world.lacking("this user may not create a network namespace with `unshare -rn`")
        self._folder = folder
        self._runs = 0
        self._action = copy_action(folder / "action")
        self._python_without_torch = python_without(folder / "bare", "torch", "nsreport")

    def run(self, github, workflow, event, payload, ref="refs/pull/7/merge", has_torch=True):
        """Updates `github` with what the workflow did."""
        self._runs += 1
        folder = self._folder / f"run-{self._runs}"
        for name in ("home", "results"):
            (folder / name).mkdir(parents=True)
        # act wants to start in a repository. The job's own comes from the stand-in for actions/checkout.
        world.Origin(folder / "empty").commit({})
        (folder / "workflow.yml").write_text(_recording_outputs(workflow))
        (folder / "event.json").write_text(json.dumps({"repository": world.OWN_REPOSITORY, **payload}))
        (folder / "github.pickle").write_bytes(pickle.dumps(github))
        inside = [sys.executable, "-m", "tests.github.in_namespace", self._ip, str(_PORT), str(folder)]
        command = [self._unshare, "-rn", *inside, self._act, event, *self._arguments(folder, workflow, ref)]
        if not has_torch:
            command += [f"--env=PYTHON_WITH_TORCH={self._python_without_torch.parent}"]
            command += [f"--env=HTTPS_PROXY=http://127.0.0.1:{_PORT}", "--env=UV_HTTP_RETRIES=0"]
        environment = {
            "PATH": "/usr/bin:/bin",
            "HOME": str(folder / "home"),
            "ACT_DISABLE_VERSION_CHECK": "1",
        }
        done = subprocess.run(
            command, cwd=world.ROOT, env=environment, capture_output=True, text=True, timeout=600
        )
        vars(github).update(vars(pickle.loads((folder / "github.pickle").read_bytes())))
        lines = (done.stdout + done.stderr).splitlines()
        entries = [json.loads(line) if line.startswith("{") else {"msg": line} for line in lines]
        result = Result(
            done.returncode == 0, entries, folder / "results", self._folder / "artifacts" / str(self._runs)
        )
        print(result.log)
        return result

    def _arguments(self, folder, workflow, ref):
        variables = {
            "GITHUB_API_URL": f"http://127.0.0.1:{_PORT}",
            "GITHUB_SERVER_URL": f"http://127.0.0.1:{_PORT}",
            "GITHUB_REPOSITORY": REPOSITORY,
            "GITHUB_REF": ref,
            "GITHUB_RUN_ID": self._runs,
            "GIT_PAGER": "cat",
            "OMP_NUM_THREADS": 1,
            "PIP_NO_INDEX": 1,
            # To pip, 0 means that the job's own hatchling builds the wheel.
            "PIP_NO_BUILD_ISOLATION": 0,
            "ARTIFACTS": self._folder / "artifacts",
            "RESULTS": folder / "results",
            "PYTHON_WITH_TORCH": Path(sys.executable).parent,
            "PYTHON_WITHOUT_TORCH": self._python_without_torch.parent,
        }
        used = set(
            re.findall(r"uses: actions/(\S+)@(\w+)", workflow + (self._action / "action.yml").read_text())
        )
        local = [f"actions/{name}@{pin}={Path(__file__).parent / 'stand_ins' / name}" for name, pin in used]
        return [
            *("-C", folder / "empty", "-W", folder / "workflow.yml", "-e", folder / "event.json", "--json"),
            *("-P", "ubuntu-latest=-self-hosted", "--action-offline-mode", "--no-skip-checkout"),
            *("--container-daemon-socket", "-", "--no-cache-server", "-s", f"GITHUB_TOKEN={TOKEN}"),
            *("--cache-server-addr", "127.0.0.1", "--artifact-server-addr", "127.0.0.1"),
            *(f"--env={name}={value}" for name, value in variables.items()),
            *(f"--local-repository={pair}" for pair in [*local, f"{world.DOCUMENTED_ACTION}={self._action}"]),
        ]


def copy_action(folder):
    for name in ("nsreport", "templates"):
        shutil.copytree(world.ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("action.yml", "pyproject.toml", "README.md"):
        shutil.copy(world.ROOT / name, folder)
    return folder


def python_without(folder, *packages):
    """A Python that has this one's packages, but for those whose names hold any of these words."""
    venv.create(folder, symlinks=True)
    (site_packages,) = folder.glob("lib/*/site-packages")
    for entry in Path(sysconfig.get_path("purelib")).iterdir():
        if not any(package in entry.name for package in packages):
            (site_packages / entry.name).symlink_to(entry)
    (folder / "bin/uv").symlink_to(world.program("uv"))
    return folder / "bin" / "python"


def _recording_outputs(workflow):
    document = yaml.safe_load(workflow)
    document["on"] = document.pop(True)  # To YAML 1.1, `on` is a boolean.
    for job in document["jobs"].values():
        job["steps"][-1]["id"] = "nsreport"
        job["steps"].append(_OUTPUTS_STEP)
    return json.dumps(document)

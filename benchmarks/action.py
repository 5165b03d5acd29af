"""The Action's steps beside the command: pytest -s benchmarks/action.py

The tests' stand-in for GitHub serves the pull request. The install and the upload are not timed.
"""

import sys

import pytest

from benchmarks.pull_request import SPECS, cpu_seconds
from tests.github.conftest import github, origin, outside_actions, start  # noqa: F401

CONFIG = 'baseline = "m.py:reference"\ncandidate = "m.py:candidate"\ninputs = "m.py:batches"\n'


@pytest.mark.parametrize("name", ["resnet", "smollm2"])
def test_a_harmless_change(start, name):  # noqa: F811
    base, head = ({"m.py": SPECS.format(name=name, change=change)} for change in (0, 1))
    job = start(base | {"nsreport.toml": CONFIG + "logits = true\n" * (name == "resnet")}, head)
    workspace, steps = job.folder / "job", {}
    plan = job.prepare()  # sets the variables that action.yml passes on
    for step in ("prepare", "report", "summarize", "comment"):
        job.set({"NSREPORT_COMMENT": job.outputs.get("comment", "")})
        steps[step] = cpu_seconds(workspace, sys.executable, "-I", "-m", "nsreport.github", step)
    assert job.outputs["exit-code"] == "0" and job.outputs["url"]
    command = cpu_seconds(workspace, sys.executable, "-m", "nsreport", "build", *plan.flags)
    each = ", ".join(f"{step} {seconds:.1f}" for step, seconds in steps.items())
    print(f"\n{name}: the Action {sum(steps.values()):.1f} s ({each}), the command {command:.1f} s")

"""The Action's steps without act, which hides what a real runner does with inputs, logs and summaries."""

import json
import re
from dataclasses import dataclass

import yaml

from nsreport.github.__main__ import main
from nsreport.github.job_plan import JobPlan
from tests.github import world
from tests.github.mock_github import TOKEN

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
            elif expression == "${{ toJSON(inputs) }}":
                self.set({name: json.dumps(inputs)})
        assert main("prepare") == 0
        self.set({"NSREPORT_PLAN": self.outputs["plan"]})
        return JobPlan.model_validate_json(self.outputs["plan"])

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

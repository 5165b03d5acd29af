"""What the workflow's text says about the steps that run nsreport."""

import posixpath
import re
from collections.abc import Mapping
from dataclasses import dataclass

import yaml

from nsreport.github.event import Event
from nsreport.github.repository.commits import JobRepository

# Other actions take `config` or `metric` too, but not these.
_OWN_INPUT = re.compile(r"min-(sqnr|metric)|max-(drop|drift|kl|growth|metric-\w+)|accept-label")


class UnreadableWorkflow(Exception):
    """The text is not YAML, or not a workflow."""


@dataclass(frozen=True)
class WorkflowStep:
    """A step, or a job that calls a reusable workflow. Expressions in its inputs are left as written."""

    uses: str
    inputs: Mapping[str, str]
    script: str = ""

    def may_have(self, inputs: Mapping[str, str], *keys: str) -> bool:
        """Whether, for these keys, the text can come to the inputs that a run was given."""
        written = {key: self.inputs.get(key, "") for key in keys}
        return all(
            "${{" in text or normal_form(text) == normal_form(inputs.get(key, ""))
            for key, text in written.items()
        )


def normal_form(text: str) -> str:
    """One spelling for `./vision/` and `vision`, and for `.` and nothing."""
    return posixpath.normpath(text.replace("\\", "/"))


def read_steps(workflow: str) -> list[WorkflowStep]:
    try:
        # BaseLoader builds only strings, lists and dicts, so each value stays as it was written.
        jobs = (yaml.load(workflow, yaml.BaseLoader) or {}).get("jobs", {})
        return [
            WorkflowStep(
                step.get("uses", "").strip(),
                {key.lower(): text.strip() for key, text in (step.get("with") or {}).items()},
                str(step.get("run", "")),
            )
            for job in jobs.values()
            for step in (job, *job.get("steps", ()))
        ]
    except (yaml.YAMLError, AttributeError, TypeError) as error:
        raise UnreadableWorkflow from error


def own_steps(steps: list[WorkflowStep], action: str, config: str = "") -> list[WorkflowStep]:
    """`action` is the running Action, as `Event` names it, and `config` is this run's input."""
    named = [step for step in steps if _is_this_action(step.uses, action)]
    # A wrapper or a reusable workflow may hand its inputs on to us.
    return [
        step
        for step in steps
        if step in named
        or any(map(_OWN_INPUT.fullmatch, step.inputs))
        or (not named and config and step.inputs.get("config") == config)
    ]


def lacks_merging_step(repository: JobRepository, event: Event, inputs: Mapping[str, str]) -> bool:
    """True only where the workflows show both this shard's step and that nothing can merge it."""
    if not event.workflow_file:
        return False
    try:
        steps = read_steps(repository.read("HEAD", event.workflow_file))
        if not any("shard" in step.inputs for step in own_steps(steps, event.action)):
            return False
        for called in [step.uses for step in steps if ".github/workflows/" in step.uses]:
            if not called.startswith("./"):
                return False
            steps += read_steps(repository.read("HEAD", called.removeprefix("./")))
    except UnreadableWorkflow:
        return False
    return not any(_may_merge(step, event.action, inputs) for step in steps)


def _may_merge(step: WorkflowStep, action: str, inputs: Mapping[str, str]) -> bool:
    if re.search(r"\bnsreport\s+merge\b", step.script):
        return True
    is_nsreport = step.uses.startswith("./") or _is_this_action(step.uses, action) or not action
    return is_nsreport and step.may_have({**inputs, "mode": "merge"}, "mode", "name", "working-directory")


def _is_this_action(uses: str, action: str) -> bool:
    name = uses.casefold().partition("@")[0].rstrip("/")
    is_running = name == action if uses.startswith("./") else name.split("/")[:2] == action.split("/")
    return bool(uses) and (is_running or "nsreport" in name)

"""A pull request can also move its gate in the workflow, where the base's configuration does not show it."""

from typing import Any

import yaml

from nsreport.config.options import marked
from nsreport.config.row import Mark
from nsreport.github.event import Event
from nsreport.github.job_repository import JobRepository
from nsreport.report.schema import SettingChange

# A matrix's shards are merged before they are judged, so their number moves no gate.
_GATE_OPTIONS = [key.replace("_", "-") for key in marked(Mark.ACTION | Mark.GATE) if key != "shard"]
_GATE_INPUTS = sorted(["accept-label", "config", *_GATE_OPTIONS])

_Step = dict[str, Any]


def changed_gate_inputs(repository: JobRepository, base: str, event: Event) -> list[SettingChange]:
    file = event.workflow_file
    before = repository.ask("show", f"{base}:{file}") if file else ""
    return compare_workflows(before, repository.ask("show", f"HEAD:{file}"), event.action) if before else []


def compare_workflows(before: str, after: str, action: str) -> list[SettingChange]:
    """Compares the text under `with:`, so a value that an expression takes from elsewhere is not followed."""
    if before == after:
        return []
    try:
        old, new = map(_gate_values, _steps_to_compare(before, after, action))
    except (yaml.YAMLError, AttributeError, TypeError):
        return [SettingChange(what="the workflow", before="not readable", after="changed")]
    return [
        SettingChange(what=f"{key} in the workflow", before=_shown(old[key]), after=_shown(new[key]))
        for key in _GATE_INPUTS
        if old[key] != new[key]
    ]


def _steps_to_compare(before: str, after: str, action: str) -> list[list[_Step]]:
    sides = [_steps(before), _steps(after)]
    old, new = (sum(_uses(step, action) for step in steps) for steps in sides)
    if not old or old != new:
        # Our step was added, removed or renamed, or cannot be told from the others.
        return sides
    # A reusable workflow may hand its inputs on to us.
    return [
        [step for step in steps if _uses(step, action) or ".github/workflows/" in step["uses"]]
        for steps in sides
    ]


def _steps(workflow: str) -> list[_Step]:
    """Every step or job that has `uses:`."""
    # BaseLoader builds only strings, lists and dicts, so each value stays as it was written.
    jobs = (yaml.load(workflow, yaml.BaseLoader) or {}).get("jobs", {})
    return [step for job in jobs.values() for step in (job, *job.get("steps", ())) if step.get("uses")]


def _uses(step: _Step, action: str) -> bool:
    name: str = step["uses"].casefold()
    if name.startswith("./"):
        return name.rstrip("/") == action
    return name.partition("@")[0].split("/")[:2] == action.split("/")


def _gate_values(steps: list[_Step]) -> dict[str, list[str]]:
    given = [pair for step in steps for pair in (step.get("with") or {}).items()]
    return {
        key: [" ".join(text.split()) for name, text in given if name.lower() == key] for key in _GATE_INPUTS
    }


def _shown(values: list[str]) -> str:
    return ", ".join(values) or "not set"

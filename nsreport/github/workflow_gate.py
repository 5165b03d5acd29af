"""A pull request can also move its gate in the workflow, where the base's configuration does not show it."""

from collections.abc import Mapping

from nsreport.config.options import marked
from nsreport.config.row import Mark
from nsreport.github.event import Event
from nsreport.github.job_repository import JobRepository
from nsreport.github.workflow_file import UnreadableWorkflow, WorkflowStep, normal_form, own_steps, read_steps
from nsreport.report.schema import SettingChange

# Shards are merged before they are judged, so their number moves no gate. The plan checks that they are.
_GATE_OPTIONS = [key.replace("_", "-") for key in marked(Mark.ACTION | Mark.GATE) if key != "shard"]
_GATE_INPUTS = sorted(["accept-label", "config", *_GATE_OPTIONS])
# What tells one report's step from another's.
_REPORT_KEYS = ("name", "working-directory", "config")


def changed_gate_inputs(
    repository: JobRepository, base: str, event: Event, inputs: Mapping[str, str]
) -> list[SettingChange]:
    file = event.workflow_file
    before = repository.read(base, file) if file else ""
    return compare_workflows(before, repository.read("HEAD", file), event.action, inputs) if before else []


def compare_workflows(
    before: str, after: str, action: str, inputs: Mapping[str, str] | None = None
) -> list[SettingChange]:
    """Compares the text under `with:`, so a value that an expression takes from elsewhere is not followed.

    With the `inputs` of this run, the steps of other reports do not count.
    """
    if before == after:
        return []
    try:
        steps_before, steps_after = read_steps(before), read_steps(after)
    except UnreadableWorkflow:
        return [SettingChange(what="the workflow", before="not readable", after="changed")]
    new = own_steps(steps_after, action, (inputs or {}).get("config", ""))
    uses = {step.uses for step in new}
    old = [step for step in steps_before if step.uses in uses or step in own_steps(steps_before, action)]
    new = [step for step in steps_after if step in new or step.uses in {each.uses for each in old}]
    pairs = _pair_by_report(old, new)
    if inputs is not None:
        pairs = [pair for pair in pairs if any(s.may_have(inputs, *_REPORT_KEYS) for s in pair[1])] or pairs
    return [
        SettingChange(what=f"{key} in the workflow", before=_shown(was, key), after=_shown(now, key))
        for was, now in pairs
        for key in _GATE_INPUTS
        # A step that is only added is a new gate, and alters none.
        if was and _shown(was, key) != _shown(now, key)
    ]


def _pair_by_report(
    old: list[WorkflowStep], new: list[WorkflowStep]
) -> list[tuple[list[WorkflowStep], list[WorkflowStep]]]:
    """The last pair holds the steps that only one side has: one may have taken another's place."""
    shared = [report for report in dict.fromkeys(map(_report_of, new)) if report in map(_report_of, old)]

    def those_of(steps: list[WorkflowStep], report: tuple[str, ...] | None) -> list[WorkflowStep]:
        return [
            step for step in steps if (_report_of(step) if _report_of(step) in shared else None) == report
        ]

    return [(those_of(old, report), those_of(new, report)) for report in [*shared, None]]


def _report_of(step: WorkflowStep) -> tuple[str, ...]:
    return (
        step.inputs.get("mode", "build"),
        *(normal_form(step.inputs.get(key, "")) for key in _REPORT_KEYS),
    )


def _shown(steps: list[WorkflowStep], key: str) -> str:
    return ", ".join(dict.fromkeys(step.inputs[key] for step in steps if key in step.inputs)) or "not set"

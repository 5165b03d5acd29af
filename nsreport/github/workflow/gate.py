"""A pull request can also move its gate in the workflow, where the base's configuration does not show it."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from nsreport.config.options import Mark, marked
from nsreport.config.withheld import withheld
from nsreport.github.event import Event
from nsreport.github.repository.commits import JobRepository
from nsreport.github.workflow.file import UnreadableWorkflow, WorkflowStep, normal_form, own_steps, read_steps
from nsreport.history.configurations import OWN_KEYS
from nsreport.report.schema import SettingChange

# Shards are merged before they are judged, so their number moves no gate. The plan checks that they are.
_GATE_OPTIONS = [key.replace("_", "-") for key in marked(Mark.ACTION | Mark.GATE) if key != "shard"]
_GATE_INPUTS = sorted(["accept-label", "config", *_GATE_OPTIONS])
# What tells one report's step from another's.
_REPORT_KEYS = ("name", "working-directory", "config")


@dataclass(frozen=True)
class WorkflowChanges:
    changes: list[SettingChange] = field(default_factory=list)
    flags: list[str] = field(default_factory=list)
    """They tell the build what the base's workflow gave."""


def changed_gate_inputs(
    repository: JobRepository, base: str, event: Event, inputs: Mapping[str, str]
) -> WorkflowChanges:
    file = event.workflow_file
    before = repository.ask("show", f"{base}:{file}") if file else ""
    if not before:
        return WorkflowChanges()
    return compare_workflows(before, repository.ask("show", f"HEAD:{file}"), event.action, inputs)


def compare_workflows(
    before: str, after: str, action: str, inputs: Mapping[str, str] | None = None
) -> WorkflowChanges:
    """Compares the text under `with:`, so a value that an expression takes from elsewhere is not followed.

    With the `inputs` of this run, the steps of other reports do not count.
    """
    if before == after:
        return WorkflowChanges()
    try:
        steps_before, steps_after = read_steps(before), read_steps(after)
    except UnreadableWorkflow:
        return WorkflowChanges([SettingChange(what="the workflow", before="not readable", after="changed")])
    new = own_steps(steps_after, action, (inputs or {}).get("config", ""))
    uses = {step.uses for step in new}
    old = [step for step in steps_before if step.uses in uses or step in own_steps(steps_before, action)]
    new = [step for step in steps_after if step in new or step.uses in {each.uses for each in old}]
    pairs = _pair_by_report(old, new)
    if inputs is not None:
        pairs = [pair for pair in pairs if any(s.may_have(inputs, *_REPORT_KEYS) for s in pair[1])] or pairs
    # A step that is only added is a new gate, and alters none.
    changed = [
        (key, was, now)
        for was, now in pairs
        for key in _GATE_INPUTS
        if was and _shown(was, key) != _shown(now, key)
    ]
    given = {key: {step.inputs.get(key, "") for step in was} for key, was, _ in changed}
    return WorkflowChanges(
        [
            SettingChange(what=f"{key} in the workflow", before=_shown(was, key), after=_shown(now, key))
            for key, was, now in changed
        ],
        [
            f"--base-option={key}={text}"
            for key, (text, *others) in given.items()
            if key.replace("-", "_") in OWN_KEYS and not others and "${{" not in text
        ],
    )


def _pair_by_report(old: list[WorkflowStep], new: list[WorkflowStep]) -> list[tuple[list[WorkflowStep], ...]]:
    """The last pair holds the steps that only one side has: one may have taken another's place."""
    pairs: dict[object, tuple[list[WorkflowStep], ...]] = {
        _report_of(step): ([], []) for step in new if _report_of(step) in map(_report_of, old)
    }
    rest: tuple[list[WorkflowStep], ...] = ([], [])
    for side, steps in enumerate((old, new)):
        for step in steps:
            pairs.get(_report_of(step), rest)[side].append(step)
    return [*pairs.values(), rest]


def _report_of(step: WorkflowStep) -> tuple[str, ...]:
    return step.inputs.get("mode", "build"), *(normal_form(step.inputs.get(key, "")) for key in _REPORT_KEYS)


def _shown(steps: list[WorkflowStep], key: str) -> str:
    texts = (" ".join(step.inputs[key].split()) for step in steps if key in step.inputs)
    return ", ".join(dict.fromkeys(map(withheld, texts) if key == "prepare" else texts)) or "not set"

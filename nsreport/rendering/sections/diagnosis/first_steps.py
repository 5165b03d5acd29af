"""What to do first: undo the change that made the drop, or else mend the largest cause."""

from collections import defaultdict

from nsreport.rendering.sections.diagnosis.causes import leading_findings, words_for
from nsreport.rendering.sections.runtime_gap import gap_as_culprit
from nsreport.rendering.sections.section import Section
from nsreport.report import notation
from nsreport.report.ranking import LEADERS, sources_of, with_heirs
from nsreport.report.schema import Run, SettingChange
from nsreport.wording import counted, listed

# With one of these, a setting that looks changed is a symptom, as unused levels look like fewer bits.
_FAULTS = {
    "uncalibrated",
    "scale-floor",
    "weights-differ",
    "bias-differs",
    "constants-differ",
    "export-differs",
    "runtime-differs",
}
_LEAST_PART = 0.1


def first_step(run: Run) -> str:
    """One sentence. Empty if there is nothing to do."""
    found = leading_findings(run) if run.verdict in ("warn", "fail") else []
    if run.verdict in ("warn", "fail") and run.current and run.current.suffers_from_cache:
        return "Give the KV cache more bits or smaller groups: most of the error arises when it is read back."
    if gap_as_culprit(run) and not any(each.cause == "runtime-differs" for each in found):
        return "Check how the model that ships is exported and run."
    if steps := _restoring(run):
        return steps[0]
    if found := [each for each in found if each.explains or each.new or run.verdict == "fail"]:
        return words_for(found[0])[1]
    accused = run.change.accused if run.change else []
    return f"Undo what this change does to {listed(accused, 2)}." if accused else ""


def first_steps(run: Run) -> list[Section]:
    if not ((steps := _restoring(run)) and run.current and run.previous):
        return []
    saved = run.previous.coverage.weight_bytes - run.current.coverage.weight_bytes
    note = f"The previous weights took {f'{notation.size(saved)} more' if saved > 0 else 'no more room'}."
    return [Section("First, restore what changed", bullets=steps, footnote=note)]


def _restoring(run: Run) -> list[str]:
    """For each setting that someone chose anew in a culprit, if the culprit's error agrees with it.

    Nobody sets a range: calibration does.
    """
    if not (run.change and run.current):
        return []
    faulty = {name for each in run.current.findings if each.cause in _FAULTS for name in each.layers}
    accused = set(run.change.accused) - faulty
    layers: defaultdict[SettingChange, list[str]] = defaultdict(list)
    for row in sorted(run.change.layers, key=lambda row: -(row.growth or 0)):
        for setting in (each for each in row.settings if each.origin == "chosen"):
            layers[setting].append(row.name)
    steps = []
    for setting, names in layers.items():
        charged = with_heirs(accused.intersection(names), run.current.layers)
        # A change of no one operand, such as a lost fusion, cannot be refuted.
        if charged and dict(sources_of(charged) or ()).get(setting.what, 1) >= _LEAST_PART:
            which = listed(names) if len(names) <= LEADERS else counted(len(names), "layer")
            steps.append(f"Set the {setting.what} of {which} from {setting.after} back to {setting.before}.")
    return steps

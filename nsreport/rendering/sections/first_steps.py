"""What to do about a drop before any cause's advice: undo the change that made it."""

from collections import defaultdict

from nsreport.rendering.sections import notation
from nsreport.rendering.sections.section import Section
from nsreport.report.schema import Change, Measurement, Run, SettingChange
from nsreport.wording import listed

# Calibration chooses these; nobody sets them.
_CALIBRATED = ("scale", "zero point")


def first_steps(run: Run) -> list[Section]:
    """Between them and the findings, every culprit has something to do."""
    if not (run.change and run.change.ranked_by and run.current and run.previous):
        return []
    return _restore(run.change, run.previous, run.current) + _without_a_cause(run.change, run.current)


def _restorable(change: Change) -> dict[SettingChange, list[str]]:
    """The settings that changed in a culprit, each with all the layers in which it changed."""
    layers: defaultdict[SettingChange, list[str]] = defaultdict(list)
    for row in sorted(change.layers, key=lambda row: -(row.growth or 0)):
        for setting in row.settings:
            if "SQNR" not in setting.what:
                layers[setting].append(row.name)
    if change.culprits:
        return {setting: names for setting, names in layers.items() if set(names) & set(change.culprits)}
    # The error is spread, so it takes a setting that many layers share.
    return {s: names for s, names in layers.items() if len(names) > 1 and not s.what.endswith(_CALIBRATED)}


def _restore(change: Change, previous: Measurement, current: Measurement) -> list[Section]:
    settings = _restorable(change)
    # Other bits give another scale, which then is no change of its own.
    chosen = {name for s, names in settings.items() if not s.what.endswith(_CALIBRATED) for name in names}
    steps = {
        s: names
        for s, names in settings.items()
        if not (s.what.endswith(_CALIBRATED) and set(names) <= chosen)
    }
    if not steps:
        return []
    notes = []
    if any(setting.what.endswith(_CALIBRATED) for setting in steps):
        notes.append("A range comes from the calibration data and the observer, unless it is set by hand.")
    before, now = (each.coverage.weight_bytes for each in (previous, current))
    if chosen and before > now:
        notes.append(f"The previous weights took {notation.size(before - now)} more.")
    elif chosen:
        notes.append("The previous weights took no more room.")
    bullets = [
        f"Set the {setting.what} of {listed(names)} from {setting.after} back to {setting.before}."
        for setting, names in steps.items()
    ]
    return [Section("First, restore what changed", bullets=bullets, footnote=" ".join(notes))]


def _without_a_cause(change: Change, current: Measurement) -> list[Section]:
    advised = {name for finding in current.findings for name in finding.layers}
    advised.update(*_restorable(change).values())
    names = [name for name in change.culprits if name not in advised]
    if not names:
        return []
    is_quantized = any(layer.quantized for layer in current.layers if layer.name in names)
    step = (
        f"No setting of {listed(names)} changed, and no known cause fits. Undo what this change does to the "
        + (
            "code, weights or calibration there, or keep it in float."
            if is_quantized
            else "code or weights there."
        )
    )
    return [Section("What to try", paragraphs=[step])]

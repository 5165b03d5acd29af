"""The causes of a run that has culprits or fails, and which of them are new."""

from collections.abc import Sequence

from nsreport.judging.causes import find_causes
from nsreport.judging.change.counterparts import previous_names
from nsreport.judging.change.culprits import (
    CULPRIT_PART,
    own_error_parts,
)
from nsreport.judging.change.layer_changes import LOCAL_CHANGE_DB, changed_layers, layer_changes
from nsreport.report.ranking import with_sources
from nsreport.report.schema import Change, Finding, Measurement

# Two bits.
_DROWNED_DB = 12


def with_causes(
    current: Measurement, previous: Measurement | None, changes: Sequence[Change], is_failing: bool
) -> Measurement:
    """With a cause for each culprit and for a failure, and with the findings marked that are new."""
    culprits = [name for change in changes for name in change.culprits]
    accused = [name for change in changes for name in change.accused]
    if accused or is_failing:
        asked = accused or [layer.name for layer in current.layers]
        if not accused and _drowns_a_part(current):
            asked = [name for name, part in own_error_parts(current, False).items() if part >= CULPRIT_PART]
            culprits = asked
        findings = find_causes(current, culprits, asked)
        current = current.replace(layers=with_sources(current.layers, culprits), findings=findings)
    if previous is None or not previous.layers:
        return current
    names = previous_names(previous, current)
    rows = layer_changes(previous, current, names)
    # The previous model may have been measured with less evidence, so a cause that it lacks is not enough.
    changed = {*accused, *changed_layers(current, rows, LOCAL_CHANGE_DB)}

    def is_new(finding: Finding) -> bool:
        same = [each for each in previous.findings if each.cause == finding.cause]
        known = {name for each in same for name in each.layers}
        if not finding.layers:
            return not same and previous.optimiser is not None
        return any(name in changed and names.get(name) not in known for name in finding.layers)

    return current.replace(findings=[each.replace(new=is_new(each)) for each in current.findings])


def _drowns_a_part(current: Measurement) -> bool:
    """Whether a part of an output is far worse than the whole, which is all that the harms speak of."""
    return any(
        part.sqnr_db + part.chance_db + _DROWNED_DB < (output.gated_db or 0)
        for output in current.gated_outputs
        for part in output.parts
    )

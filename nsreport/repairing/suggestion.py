"""One repair, for `build --suggest`."""

from nsreport.judging.figures import parts
from nsreport.repairing.choice import Chooser
from nsreport.repairing.trials import IGNORED, Rebuild, Trials, still_quantized
from nsreport.report.ranking import has_harms
from nsreport.report.schema import Change, Measurement, Output, Repair
from nsreport.report.sums import figure_db

# With no culprit, it aims to halve the error.
_DEFAULT_GAIN_DB = 3
# Harms are good to about a hundredth, so they cannot promise more.
_MOST_ESTIMATED_DB = 20


def suggest_repair(
    trials: Trials, rebuild: Rebuild | None, current: Measurement, change: Change | None
) -> Repair | None:
    """None if there is no error to remove, or no figure to compare. After a drop, it scores what dropped."""
    culprits, drop = (
        change.culprits if change else [],
        change.leading if change and change.ranked_by else None,
    )
    dropped = (
        output for output in current.outputs if drop and output.name == drop.output and output.has_sqnr
    )
    scored, chooser = next(dropped, current.worst_output), Chooser(current)
    part = drop.part if drop and drop.kind == "part" else ""
    names = chooser.for_culprits(culprits) or chooser.for_gain(_DEFAULT_GAIN_DB)
    if scored is None or (before_db := _figure_db(current, scored, part)) is None or not names:
        return None
    # Harms are of all the outputs' error, so they say nothing of a part or of one output among several.
    is_blamed = not part and [output.name for output in current.outputs if output.in_blame] == [scored.name]
    gain_db = min(chooser.gain_db(names), _MOST_ESTIMATED_DB)
    repair = Repair(
        keep_float=chooser.in_order(names),
        before_db=before_db,
        output=scored.name if len(current.outputs) > 1 else None,
        part=part,
        estimated_db=round(before_db + gain_db, 1) if is_blamed and has_harms(current.layers) else None,
        added_bytes=chooser.added_bytes(names),
    )
    if rebuild is None:
        note = "Only a candidate whose factory has a parameter `keep_float` can be rebuilt to measure this."
        return repair.replace(note=note)
    rebuilt = trials.measure(rebuild(repair.keep_float), "settings")
    if len(still_quantized(rebuilt, repair.keep_float)) == len(names):
        return repair.replace(note=IGNORED)
    figure = _figure_db(rebuilt, scored, part)
    added_bytes = rebuilt.coverage.weight_bytes - current.coverage.weight_bytes
    note = "" if figure is not None else "The rebuilt model's outputs are not finite."
    return repair.replace(measured_db=figure, added_bytes=added_bytes, note=note)


def _figure_db(measurement: Measurement, scored: Output, part: str) -> float | None:
    """Of the output that has `scored`'s name, or of that part of it."""
    output = next((each for each in measurement.outputs if each.name == scored.name), None)
    if output is None or not part:
        return output.gated_db if output else None
    sums = (parts.sums_of(output, each, scored) for each in parts.find_parts(scored) if each.name == part)
    return next((figure_db(each) for each in sums if each), None)

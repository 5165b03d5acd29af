"""What changed between the previous measurement and the current one."""

from collections.abc import Sequence

from nsreport.judging.change.counterparts import previous_names
from nsreport.judging.change.culprits import (
    EXPLAINED,
    error_growths,
    noise_power,
    with_culprits,
)
from nsreport.judging.change.drops import drops_of, previous_outputs
from nsreport.judging.change.layer_changes import LOCAL_CHANGE_DB, is_shown, layer_changes
from nsreport.judging.figures.bootstrap import drop_interval
from nsreport.report.ranking import has_harms
from nsreport.report.schema import Change, Drop, Measurement
from nsreport.report.sums import EXACT_DB, SAME_RESULT_DB


def describe_change(
    previous: Measurement, current: Measurement, warn_db: float, seed: int, is_failing: bool = False
) -> Change:
    """Culprits are sought for a drop over `warn_db`, or else if the run fails by another figure."""
    names, is_first = previous_names(previous, current), _is_first_quantization(previous, current)
    outputs = previous_outputs(previous.outputs, current.outputs)
    old, new = ({output.name: output for output in each.outputs} for each in (previous, current))
    drops = [drop for name, was in outputs.items() if not is_first for drop in drops_of(old[was], new[name])]
    leading = _leading(drops, warn_db)
    rows = layer_changes(previous, current, names) if previous.layers and current.layers else {}
    is_whole = leading is not None and leading.kind == "whole"
    change = Change(
        drop_db=leading.drop_db if leading else None,
        output=leading.output if leading else None,
        interval=drop_interval(old[outputs[leading.output]], new[leading.output], seed)
        if leading and is_whole
        else None,
        layers=[row for row in rows.values() if is_shown(row)],
        drops=drops,
        leading=leading,
        previous_outputs=outputs,
        is_first_quantization=is_first,
    )
    if leading and (previous.twin or current.twin):
        twin = _twin_drop(previous, current, outputs[leading.output], leading)
        twin_db = twin.drop_db if twin else None
        is_runtime = twin is not None and leading.drop_db > max(warn_db, 2 * twin.drop_db)
        # On few answers, a layer's new error may cancel in the twin and not in what ships.
        if twin and is_runtime and is_whole and rows and has_harms(current.layers):
            of_layers = sum(error_growths(current, rows, True, LOCAL_CHANGE_DB).values()) * noise_power(
                twin.after
            )
            is_runtime = of_layers < EXPLAINED * (noise_power(leading.after) - noise_power(leading.before))
        change = change.replace(twin_drop_db=twin_db, runtime_is_culprit=is_runtime)
        if is_runtime and (twin_db or 0) <= warn_db:
            return change
    has_dropped = leading is not None and leading.drop_db > warn_db
    is_failing |= _has_non_finite(current) and not _has_non_finite(previous)
    if current.blame is None or not rows or not (has_dropped or is_failing):
        return change
    # Harms are of the whole error, in which a part's is drowned. Nor do they say what cost the answers.
    is_blamed = has_dropped and is_whole and new[change.output or ""].in_blame and has_harms(current.layers)
    return with_culprits(change, current, rows, is_blamed)


def _has_non_finite(measurement: Measurement) -> bool:
    return any(output.sums.raw.non_finite for output in measurement.gated_outputs)


def _is_first_quantization(previous: Measurement, current: Measurement) -> bool:
    def is_exact(model: Measurement) -> bool:
        figures = [output.gated_db or 0 for output in model.gated_outputs if output.has_sqnr]
        has_differences = any(
            o.disagreement or (o.agreement not in (None, 1) and not o.has_sqnr) for o in model.outputs
        )
        return (
            bool(figures or model.layers)
            and min(figures, default=EXACT_DB) >= SAME_RESULT_DB
            and not has_differences
        )

    is_quantized = current.coverage.quantized_layers if current.layers else not is_exact(current)
    return bool(is_quantized) and not previous.coverage.quantized_layers and is_exact(previous)


def _twin_drop(previous: Measurement, current: Measurement, was: str, leading: Drop) -> Drop | None:
    old, new = ({o.name: o for o in (each.twin or each).outputs} for each in (previous, current))
    if was not in old or leading.output not in new:
        return None
    drops = list(drops_of(old[was], new[leading.output]))
    same = [drop for drop in drops if (drop.kind, drop.part) == (leading.kind, leading.part)]
    return max(same or drops, key=lambda drop: drop.drop_db, default=None)


def _leading(drops: Sequence[Drop], warn_db: float) -> Drop | None:
    """The largest drop of a whole output, unless a part or labels give a worse verdict."""

    def rank(drop: Drop) -> tuple[int, bool, float]:
        return (drop.drop_db > warn_db) + (drop.drop_db > 2 * warn_db), drop.kind == "whole", drop.drop_db

    judged = (drop for drop in drops if drop.kind in ("whole", "part", "labels") and drop.beyond_chance)
    return max(judged, key=rank, default=None)

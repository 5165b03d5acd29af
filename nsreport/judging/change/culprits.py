"""What changed between the previous measurement and the current one, and which layers did it."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Literal

from nsreport.judging.change.counterparts import previous_names
from nsreport.judging.change.drops import drops_of, previous_outputs
from nsreport.judging.change.settings import changed_settings
from nsreport.judging.figures.bootstrap import drop_interval
from nsreport.report.schema import Change, Drop, Layer, LayerChange, Measurement
from nsreport.report.sums import EXACT_DB, SAME_RESULT_DB, drop_db, local_noise, sqnr_db

# A layer's own noise has changed if it has grown by half, or by as much as the outputs' has.
_LOCAL_CHANGE_DB = 1.75
_CULPRIT_PART = 0.1


def describe_change(
    previous: Measurement, current: Measurement, warn_db: float, seed: int, is_failing: bool = False
) -> Change:
    """Culprits are sought for a drop over `warn_db`, or else if the run fails by another figure."""
    names, is_first = previous_names(previous, current), _is_first_quantization(previous, current)
    outputs = previous_outputs(previous.outputs, current.outputs)
    old, new = ({output.name: output for output in each.outputs} for each in (previous, current))
    drops = [drop for name, was in outputs.items() if not is_first for drop in drops_of(old[was], new[name])]
    leading = _leading(drops, warn_db)
    rows = _layer_changes(previous, current, names) if previous.layers and current.layers else {}
    is_whole = leading is not None and leading.kind == "whole"
    change = Change(
        drop_db=leading.drop_db if leading else None,
        output=leading.output if leading else None,
        interval=drop_interval(old[outputs[leading.output]], new[leading.output], seed)
        if leading and is_whole
        else None,
        layers=[row for row in rows.values() if _is_shown(row)],
        drops=drops,
        leading=leading,
        previous_outputs=outputs,
        is_first_quantization=is_first,
    )
    if leading and (previous.twin or current.twin):
        twin_db = _twin_drop_db(previous, current, outputs[leading.output], leading)
        is_runtime = twin_db is not None and leading.drop_db > max(warn_db, 2 * twin_db)
        change = change.replace(twin_drop_db=twin_db, runtime_is_culprit=is_runtime)
        if is_runtime and (twin_db or 0) <= warn_db:
            return change
    if current.blame is None or not rows:
        return change
    if leading and leading.drop_db > warn_db:
        # Shares are of the whole error, in which a part's is drowned.
        is_blamed = is_whole and new[leading.output].in_blame
        return _with_culprits(change, previous, current, rows, names, is_blamed)
    # Where the outputs' error hardly grew, its shares do not say what cost the answers.
    return _with_culprits(change, previous, current, rows, names, False) if is_failing else change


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


def _twin_drop_db(previous: Measurement, current: Measurement, was: str, leading: Drop) -> float | None:
    old, new = ({o.name: o for o in (each.twin or each).outputs} for each in (previous, current))
    if was not in old or leading.output not in new:
        return None
    drops = list(drops_of(old[was], new[leading.output]))
    same = [drop for drop in drops if (drop.kind, drop.part) == (leading.kind, leading.part)]
    return max((drop.drop_db for drop in same or drops), default=None)


def _leading(drops: Sequence[Drop], warn_db: float) -> Drop | None:
    """The largest drop of a whole output, unless a part or labels give a worse verdict."""

    def rank(drop: Drop) -> tuple[int, bool, float]:
        return (drop.drop_db > warn_db) + (drop.drop_db > 2 * warn_db), drop.kind == "whole", drop.drop_db

    judged = (drop for drop in drops if drop.kind in ("whole", "part", "labels") and drop.beyond_chance)
    return max(judged, key=rank, default=None)


def _layer_changes(
    previous: Measurement, current: Measurement, names: Mapping[str, str]
) -> dict[str, LayerChange]:
    """A row for every current layer, under its name, and for every one that is gone."""
    old = {layer.name: layer for layer in previous.layers}
    rows = {}
    for layer in current.layers:
        before = old.get(names.get(layer.name, ""))
        if before is None:
            # An op that was there, inside a fused layer, is no new layer.
            rows[layer.name] = LayerChange(
                name=layer.name, status="changed" if layer.name in names else "added"
            )
            continue
        is_renamed = before.name != layer.name
        rows[layer.name] = LayerChange(
            name=layer.name,
            status="renamed" if is_renamed else "changed",
            previous_name=before.name if is_renamed else None,
            settings=changed_settings(before, layer),
            local_drop_db=_local_drop_db(before, layer),
        )
    kept = set(names.values())
    for name in old:
        if name not in kept:
            rows[f"{name} (removed)"] = LayerChange(name=name, status="removed")
    return rows


def _local_drop_db(before: Layer, after: Layer) -> float | None:
    if before.local_sqnr_db is None or after.local_sqnr_db is None:
        return None
    return drop_db(before.local_sqnr_db, after.local_sqnr_db)


def _is_shown(row: LayerChange) -> bool:
    return row.status != "changed" or bool(row.settings)


def _with_culprits(
    change: Change,
    previous: Measurement,
    current: Measurement,
    rows: dict[str, LayerChange],
    names: Mapping[str, str],
    is_blamed: bool,
) -> Change:
    """`is_blamed` if the shares are about the output that dropped."""
    has_shares = is_blamed and all(m.blame and m.blame.method == "gradient" for m in (previous, current))
    notes = []
    if has_shares and previous.blame and current.blame:
        sampled_db = sqnr_db(previous.blame.signal, previous.blame.error) - sqnr_db(
            current.blame.signal, current.blame.error
        )
        if sampled_db < (change.drop_db or 0) / 2 and len(current.blame.batches) < current.batches:
            # Local errors that cover every batch cannot miss it.
            has_shares = any(m.sampling and len(m.sampling.batches) < m.batches for m in (previous, current))
            notes.append(
                f"The batches that the blame used show a drop of only {sampled_db:.1f} dB, so other samples "
                "carry most of it." + (" Raise --blame-batches to find the layers." if has_shares else "")
            )
    ranked_by: Literal["share", "local-error"] = "share" if has_shares else "local-error"
    old, new = _errors(previous, has_shares), _errors(current, has_shares)
    growths = {name: error - old.get(names.get(name, ""), 0) for name, error in new.items()}
    total = sum(new.values()) - sum(old.values()) if has_shares else sum(g for g in growths.values() if g > 0)
    suspects = [name for name, growth in growths.items() if total > 0 and growth >= _CULPRIT_PART * total]
    changed = _changed_layers(current, rows, min(_LOCAL_CHANGE_DB, max(0.9 * (change.drop_db or 0), 0.01)))
    culprits = sorted((name for name in suspects if name in changed), key=lambda name: -growths[name])
    if not culprits and not notes:
        notes.append("No changed layer makes a tenth of the added error: it is spread over many layers.")
    for name in culprits:
        rows[name] = rows[name].replace(growth=round(growths[name] / total, 4))
    layers = [row for key, row in rows.items() if _is_shown(row) or key in culprits]
    return change.replace(culprits=culprits, layers=layers, ranked_by=ranked_by, notes=notes)


def _errors(measurement: Measurement, has_shares: bool) -> dict[str, float]:
    """Each layer's error relative to the signal: at the outputs if there are shares, else its own."""
    blame = measurement.blame
    if has_shares and blame:
        relative_error = blame.error / blame.signal if blame.signal else blame.error
        return {layer.name: (layer.share or 0) * relative_error for layer in measurement.layers}
    errors: defaultdict[str, float] = defaultdict(float)
    for layer in measurement.layers:
        if layer.local_sqnr_db is not None:
            errors[layer.scale_owner or layer.name] += local_noise(layer)
    return errors


def _changed_layers(current: Measurement, rows: Mapping[str, LayerChange], least_db: float) -> set[str]:
    """The layers whose own error or settings changed, or those of a layer that inherits their scale."""
    changed = set()
    for layer in current.layers:
        row = rows[layer.name]
        if row.settings or row.local_drop_db is None or row.local_drop_db > least_db:
            changed.add(layer.scale_owner or layer.name)
    return changed

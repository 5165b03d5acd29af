"""What changed between the previous measurement and the current one, and which layers did it."""

from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from typing import Literal

from nsreport.graph.kinds import JOINS
from nsreport.judging.causes import find_causes
from nsreport.judging.change.counterparts import previous_names
from nsreport.judging.change.drops import drops_of, previous_outputs
from nsreport.judging.change.settings import changed_settings
from nsreport.judging.figures.bootstrap import drop_interval
from nsreport.report.ranking import error_parts, has_harms, with_sources
from nsreport.report.schema import Change, Drop, Finding, Layer, LayerChange, Measurement, SharedChange
from nsreport.report.sums import EXACT_DB, SAME_RESULT_DB, drop_db, local_noise

# A layer's own noise has changed if it has grown by half, or by as much as the outputs' has.
_LOCAL_CHANGE_DB = 1.75
_CULPRIT_PART = 0.1
# Changed layers that make less of the added error than this are not what made it.
_EXPLAINED = 0.2
# Two bits.
_DROWNED_DB = 12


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
        twin = _twin_drop(previous, current, outputs[leading.output], leading)
        twin_db = twin.drop_db if twin else None
        is_runtime = twin is not None and leading.drop_db > max(warn_db, 2 * twin.drop_db)
        # On few answers, a layer's new error may cancel in the twin and not in what ships.
        if twin and is_runtime and is_whole and rows and has_harms(current.layers):
            of_layers = sum(_growths(current, rows, True, _LOCAL_CHANGE_DB).values()) * _power(twin.after)
            is_runtime = of_layers < _EXPLAINED * (_power(leading.after) - _power(leading.before))
        change = change.replace(twin_drop_db=twin_db, runtime_is_culprit=is_runtime)
        if is_runtime and (twin_db or 0) <= warn_db:
            return change
    has_dropped = leading is not None and leading.drop_db > warn_db
    is_failing |= _has_non_finite(current) and not _has_non_finite(previous)
    if current.blame is None or not rows or not (has_dropped or is_failing):
        return change
    # Harms are of the whole error, in which a part's is drowned. Nor do they say what cost the answers.
    is_blamed = has_dropped and is_whole and new[change.output or ""].in_blame and has_harms(current.layers)
    return _with_culprits(change, current, rows, is_blamed)


def with_causes(
    current: Measurement, previous: Measurement | None, changes: Sequence[Change], is_failing: bool
) -> Measurement:
    """With a cause for each culprit and for a failure, and with the findings marked that are new."""
    culprits = [name for change in changes for name in change.culprits]
    accused = [name for change in changes for name in change.accused]
    if accused or is_failing:
        asked = accused or [layer.name for layer in current.layers]
        if not accused and _drowns_a_part(current):
            asked = [name for name, part in _error_parts(current, False).items() if part >= _CULPRIT_PART]
            culprits = asked
        findings = find_causes(current, culprits, asked)
        current = current.replace(layers=with_sources(current.layers, culprits), findings=findings)
    if previous is None or not previous.layers:
        return current
    names = previous_names(previous, current)
    rows = _layer_changes(previous, current, names)
    # The previous model may have been measured with less evidence, so a cause that it lacks is not enough.
    changed = {*accused, *_changed_layers(current, rows, _LOCAL_CHANGE_DB)}

    def is_new(finding: Finding) -> bool:
        same = [each for each in previous.findings if each.cause == finding.cause]
        known = {name for each in same for name in each.layers}
        if not finding.layers:
            return not same and previous.optimiser is not None
        return any(name in changed and names.get(name) not in known for name in finding.layers)

    return current.replace(findings=[each.replace(new=is_new(each)) for each in current.findings])


def _has_non_finite(measurement: Measurement) -> bool:
    return any(output.sums.raw.non_finite for output in measurement.gated_outputs)


def _drowns_a_part(current: Measurement) -> bool:
    """Whether a part of an output is far worse than the whole, which is all that the harms speak of."""
    return any(
        part.sqnr_db + part.chance_db + _DROWNED_DB < (output.gated_db or 0)
        for output in current.gated_outputs
        for part in output.parts
    )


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


def _power(sqnr_db: float) -> float:
    """Of the noise, against the signal's."""
    return 10 ** (-sqnr_db / 10)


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
            status: Literal["changed", "added"] = "changed" if layer.name in names else "added"
            rows[layer.name] = LayerChange(name=layer.name, status=status)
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


def _changed_layers(current: Measurement, rows: Mapping[str, LayerChange], least_db: float) -> set[str]:
    """The layers whose own error or settings changed, and the owners of their scales."""
    # An earlier model may have settings alone. If any of them changed, they are all there is to go by.
    is_by_settings = all(row.local_drop_db is None for row in rows.values()) and any(
        map(_is_shown, rows.values())
    )
    changed = set()
    for layer in current.layers:
        row = rows[layer.name]
        is_unknown = row.local_drop_db is None and (row.status == "added" or not is_by_settings)
        if row.settings or is_unknown or (row.local_drop_db or 0) > least_db:
            changed |= {layer.name, layer.scale_owner or layer.name}
    return changed


def _with_culprits(
    change: Change, current: Measurement, rows: dict[str, LayerChange], is_blamed: bool
) -> Change:
    """`is_blamed` if the harms are about the output that dropped. Of the previous model it needs none."""
    notes, drop = [], change.drop_db or 0
    growths = _growths(current, rows, is_blamed, min(_LOCAL_CHANGE_DB, max(0.9 * drop, 0.01)))
    total = sum(growths.values())
    if is_blamed and total < (added := 1 - _power(drop)) * _EXPLAINED:
        # A local error that covers every batch cannot have missed the drop.
        is_sampled = current.blame is not None and len(current.blame.batches) < current.batches
        if is_sampled and current.sampling and len(current.sampling.batches) == current.batches:
            return _with_culprits(change, current, rows, False)
        total = added
        notes.append(
            "The layers that changed explain little of the added error."
            + " Other samples may carry it: raise --blame-batches." * is_sampled
        )
    parts = {name: round(growth / total, 4) for name, growth in growths.items() if growth > 0}
    ranked = sorted(parts, key=lambda name: -growths[name])
    alike: defaultdict[Hashable, list[str]] = defaultdict(list)
    for name in (name for name in ranked if rows[name].settings):
        # Other bits give each layer another scale, which is no change of its own.
        chosen = tuple(each for each in rows[name].settings if each.origin == "chosen")
        alike[chosen or frozenset(each.origin for each in rows[name].settings)].append(name)
    shared = [
        SharedChange(layers=k, growth=round(sum(growths[name] for name in k) / total, 4))
        for k in alike.values()
        if k[1:]
    ]
    change = change.replace(
        culprits=[name for name in ranked if parts[name] >= _CULPRIT_PART],
        shared=[each for each in shared if each.growth >= _CULPRIT_PART],
        ranked_by="share" if is_blamed else "local-error",
    )
    accused = set(change.accused)
    if not accused and not notes:
        notes.append("No changed layer makes a tenth of the added error: it is spread over many layers.")
    rows |= {name: rows[name].replace(growth=parts[name]) for name in accused}
    return change.replace(
        layers=[row for key, row in rows.items() if _is_shown(row) or key in accused], notes=notes
    )


def _growths(
    current: Measurement, rows: Mapping[str, LayerChange], is_blamed: bool, least_db: float
) -> dict[str, float]:
    """The part of each changed layer's error that is new, charged to the owner of its scale."""
    errors = _error_parts(current, is_blamed)
    growths: defaultdict[str, float] = defaultdict(float)
    changed = _changed_layers(current, rows, least_db)
    for layer in current.layers:
        row = rows[layer.name]
        old_part = 0 if row.local_drop_db is None else _power(max(row.local_drop_db, 0))
        growths[layer.scale_owner or layer.name] += errors[layer.name] * (1 - old_part)
    return {name: growth for name, growth in growths.items() if name in changed and name in rows}


def _error_parts(current: Measurement, is_blamed: bool) -> dict[str, float]:
    """Each layer's own part of the error: by its harm, or else by its local noise."""
    layers = current.layers
    errors = error_parts(layers, own=True) if is_blamed else {k.name: _noise(k) for k in layers}
    # An inf has no size and no gradient. Its first layer is charged with what the harms leave unexplained.
    if first := next((layer for layer in layers if layer.cumulative.non_finite), None):
        errors = errors if is_blamed else dict.fromkeys(errors, 0.0)
        errors[first.name] += max(1 - sum(errors.values()), 0)
    total = 1 if is_blamed else sum(errors.values()) or 1
    return {name: error / total for name, error in errors.items()}


def _noise(layer: Layer) -> float:
    """That of a join is held against its smallest operand, which gets the same step as the largest."""
    powers = [each.sums.signal / each.sums.count for each in layer.inputs if each.sums.signal]
    if layer.kind in JOINS and powers and layer.local.count:
        return layer.local.error / layer.local.count / min(powers)
    return local_noise(layer)

"""Which of the changed layers made the added error."""

from collections import defaultdict
from collections.abc import Hashable, Mapping

from nsreport.graph.kinds import JOINS
from nsreport.judging.change.layer_changes import LOCAL_CHANGE_DB, changed_layers, is_shown
from nsreport.report.ranking import error_parts
from nsreport.report.schema import Change, Layer, LayerChange, Measurement, SharedChange
from nsreport.report.sums import local_noise

CULPRIT_PART = 0.1
# Changed layers that make less of the added error than this are not what made it.
EXPLAINED = 0.2


def noise_power(sqnr_db: float) -> float:
    """Of the noise, against the signal's."""
    return 10 ** (-sqnr_db / 10)


def with_culprits(
    change: Change, current: Measurement, rows: dict[str, LayerChange], is_blamed: bool
) -> Change:
    """`is_blamed` if the harms are about the output that dropped. Of the previous model it needs none."""
    notes, drop = [], change.drop_db or 0
    growths = error_growths(current, rows, is_blamed, min(LOCAL_CHANGE_DB, max(0.9 * drop, 0.01)))
    total = sum(growths.values())
    if is_blamed and total < (added := 1 - noise_power(drop)) * EXPLAINED:
        # A local error that covers every batch cannot have missed the drop.
        is_sampled = current.blame is not None and len(current.blame.batches) < current.batches
        if is_sampled and current.sampling and len(current.sampling.batches) == current.batches:
            return with_culprits(change, current, rows, False)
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
        culprits=[name for name in ranked if parts[name] >= CULPRIT_PART],
        shared=[each for each in shared if each.growth >= CULPRIT_PART],
        ranked_by="share" if is_blamed else "local-error",
    )
    accused = set(change.accused)
    if not accused and not notes:
        notes.append("No changed layer makes a tenth of the added error: it is spread over many layers.")
    rows |= {name: rows[name].replace(growth=parts[name]) for name in accused}
    return change.replace(
        layers=[row for key, row in rows.items() if is_shown(row) or key in accused], notes=notes
    )


def error_growths(
    current: Measurement, rows: Mapping[str, LayerChange], is_blamed: bool, least_db: float
) -> dict[str, float]:
    """The part of each changed layer's error that is new, charged to the owner of its scale."""
    errors = own_error_parts(current, is_blamed)
    growths: defaultdict[str, float] = defaultdict(float)
    changed = changed_layers(current, rows, least_db)
    for layer in current.layers:
        row = rows[layer.name]
        old_part = 0 if row.local_drop_db is None else noise_power(max(row.local_drop_db, 0))
        growths[layer.scale_owner or layer.name] += errors[layer.name] * (1 - old_part)
    return {name: growth for name, growth in growths.items() if name in changed and name in rows}


def own_error_parts(current: Measurement, is_blamed: bool) -> dict[str, float]:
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

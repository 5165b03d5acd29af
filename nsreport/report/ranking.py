"""What every part of a report reads off the layers' errors: their order, and where they come from."""

from collections import Counter
from collections.abc import Container, Iterable, Sequence

from nsreport.report.schema import ErrorSources, Layer, Measurement
from nsreport.report.sums import SAME_RESULT_DB, noise_parts, sqnr_db

LEADERS = 3
"""So many layers have their harm measured, and their error's sources shown."""
# One bit.
_NOTABLE_COST_DB = 6


def has_harms(layers: Iterable[Layer]) -> bool:
    """Without them, local errors stand in."""
    return any(layer.harm is not None for layer in layers)


def error_parts(layers: Sequence[Layer], *, own: bool = False) -> dict[str, float]:
    """Each layer's part of all harm; `own` before it is charged to the owner of its scale.

    Errors that add up in step make more than the sum of their harms, so the harms are scaled to sum to 1.
    """
    if not has_harms(layers):
        return noise_parts(layers)
    harms = {layer.name: (layer.own_harm if own else layer.harm) or 0 for layer in layers}
    # Error that neither a gradient nor an injection reaches belongs to no layer.
    explained = min(max(sum(layer.share or 0 for layer in layers), sum(harms.values())), 1)
    total = max(sum(harms.values()) + 1 - explained, 1e-12)
    return {name: harm / total for name, harm in harms.items()}


def sources_of(layers: Sequence[Layer]) -> ErrorSources | None:
    """As parts of 1. Several layers count by their harms."""
    parts, sums = error_parts(layers, own=True) if layers[1:] else {}, Counter[str]()
    for layer in layers:
        if layer.sampled and layer.sampled.error_sources and layer.sampled.local_error:
            weight = (parts.get(layer.name, 0) + 1e-12) / layer.sampled.local_error
            sums.update({name: error * weight for name, error in layer.sampled.error_sources})
    total = sum(sums.values())
    return (
        ErrorSources(**{name: round(part / total, 4) + 0 for name, part in sums.items()}) if total else None
    )


def with_heirs(names: Container[str | None], layers: Sequence[Layer]) -> list[Layer]:
    """These layers, and those whose error is charged to them."""
    return [layer for layer in layers if layer.name in names or layer.scale_owner in names]


def with_sources(layers: Sequence[Layer], culprits: Iterable[str] = ()) -> list[Layer]:
    parts = error_parts(layers)
    shown = {*culprits, *sorted(parts, key=lambda name: -parts[name])[:LEADERS]}
    return [k.replace(error_sources=sources_of([k])) if k.name in shown else k for k in layers]


def optimiser_cost_db(measurement: Measurement) -> float | None:
    """What a runtime's optimiser takes off the SQNR, if that is worth saying."""
    if (sums := measurement.optimiser) is None or sqnr_db(sums.signal, sums.on) > SAME_RESULT_DB:
        return None
    cost_db = min(sqnr_db(sums.signal, sums.off), SAME_RESULT_DB) - sqnr_db(sums.signal, sums.on)
    return cost_db if cost_db >= _NOTABLE_COST_DB else None

"""A layer that a loop calls many times, as a decoder does for each token, becomes one row."""

import re
from collections import defaultdict
from collections.abc import Iterable
from functools import reduce

from nsreport.report.schema import Measured, MeasuredLayer
from nsreport.report.sums import add

# A block may call its one activation three times, and a Siamese model its encoder twice.
_MANY_CALLS = 4


def loops_of(layers: Iterable[MeasuredLayer]) -> list[list[MeasuredLayer]]:
    """The calls of each. Only a model that reads the same weights again and again has such a loop."""
    groups = defaultdict(list)
    for layer in layers:
        # One `forward` may hold several ops of a kind, which their lines tell apart.
        place = layer.source if _stem(layer.name) != layer.scope else None
        groups[_stem(layer.name), layer.kind, place].append(layer)
    loops = [calls for calls in groups.values() if len(calls) + calls[0].calls > _MANY_CALLS]
    return loops if any(calls[0].weights or calls[0].weight_count for calls in loops) else []


def fold_loops(measured: Measured) -> Measured:
    if not (loops := loops_of(measured.layers)):
        return measured
    names = {layer.name: calls[0].name for calls in loops for layer in calls}
    folded = {calls[0].name: _joined(calls) for calls in loops}

    def renamed(layer: MeasuredLayer) -> MeasuredLayer:
        owner, tie = (names.get(each or "", each) for each in (layer.scale_owner, layer.tied_to))
        return layer.replace(
            scale_owner=None if owner == layer.name else owner,
            tied_to=None if tie == layer.name else tie,
            inputs=[k.replace(producer=names.get(k.producer or "", k.producer)) for k in layer.inputs],
        )

    kept = (layer for layer in measured.layers if names.get(layer.name, layer.name) == layer.name)
    strays = {(each.name, each.side) for each in measured.unmatched}
    repeated = {(_stem(name), side) for name, side in strays if name.endswith(f"#{_MANY_CALLS}")}
    return measured.replace(
        layers=[renamed(folded.get(layer.name, layer)) for layer in kept],
        unmatched=[
            each
            for each in measured.unmatched
            if each.weight_bytes
            or each.name == _stem(each.name)
            or (_stem(each.name), each.side) not in repeated
        ],
        missed_fusions=[run for run in measured.missed_fusions if all(names.get(k, k) == k for k in run)],
    )


def _stem(name: str) -> str:
    return re.sub(r"#\d+$", "", name)


def _joined(calls: list[MeasuredLayer]) -> MeasuredLayer:
    sizes = ("weight_count", "reference_weight_bytes", "weight_bytes")
    totals = {size: sum(getattr(each, size) for each in calls) for size in sizes}
    return reduce(add, calls).replace(calls=max(len(calls), calls[0].calls), **totals)

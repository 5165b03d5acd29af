"""The size of the weights, and what keeping layers in float does to it."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence

from nsreport.report.schema import Coverage, Measured, MeasuredLayer


def has_quantized_weights(layer: MeasuredLayer) -> bool:
    """A custom module's weights may be unreadable and still be known to be quantized."""
    return layer.quantized and bool(layer.settings.weight or not layer.weights)


def coverage(measured: Measured) -> Coverage:
    layers, names = measured.layers, {layer.name for layer in measured.layers}
    uncompared = [each for each in measured.unmatched if each.side == "reference" and each.name not in names]
    unpaired_bytes = sum(each.weight_bytes for each in measured.unmatched if each.side == "candidate")
    quantized = list(filter(has_quantized_weights, layers))
    narrow = [k for k in quantized if not k.settings.weight or (k.settings.weight.bits or 8) <= 8]
    counts = {each.name: each.weight_count for group in (layers, uncompared) for each in group}
    owners = {k.name: k.tied_to for k in layers if k.tied_to and not k.reference_weight_bytes}

    def weights_of(names: Iterable[str]) -> int:
        """A tied weight counts once, and for any layer that reads it."""
        return sum(counts.get(owner, 0) for owner in {owners.get(name, name) for name in names})

    return Coverage(
        layers=len(layers) + len(uncompared),
        compared_layers=len(layers),
        quantized_layers=sum(layer.quantized for layer in layers),
        weights=weights_of(counts),
        compared_weights=weights_of(layer.name for layer in layers if layer.weights),
        quantized_weights=weights_of(layer.name for layer in quantized),
        narrow_weights=weights_of(layer.name for layer in narrow),
        reference_weight_bytes=sum(k.reference_weight_bytes for k in layers)
        + sum(k.weight_bytes for k in uncompared),
        weight_bytes=unpaired_bytes + sum(k.weight_bytes for k in layers),
        held_bytes=unpaired_bytes
        + sum(k.weight_bytes if k.held_bytes is None else k.held_bytes for k in layers),
    )


class FloatCosts:
    """Layers that are tied in the reference share one float copy, so their costs do not add."""

    def __init__(self, layers: Sequence[MeasuredLayer]) -> None:
        self._owners = {layer.name: layer.tied_to or layer.name for layer in layers}
        self._ties: defaultdict[str, list[MeasuredLayer]] = defaultdict(list)
        for layer in layers:
            self._ties[self._owners[layer.name]].append(layer)

    def of(self, names: Collection[str]) -> int:
        """The bytes that are added if these layers get the reference's weights. It can be below zero."""
        return sum(_added(self._ties[owner], names) for owner in {self._owners[name] for name in names})


def _added(tied: Sequence[MeasuredLayer], names: Collection[str]) -> int:
    quantized = list(filter(has_quantized_weights, tied))
    float_copy = sum(layer.reference_weight_bytes for layer in tied) if len(quantized) == len(tied) else 0
    scopes = {layer.scope for layer in tied if layer.name in names}
    if any(not layer.weight_bytes and layer.scope not in scopes for layer in quantized):
        return float_copy  # another module still reads the quantized copy
    return float_copy - sum(layer.weight_bytes for layer in quantized if layer.name in names)

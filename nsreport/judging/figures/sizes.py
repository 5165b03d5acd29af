"""What keeping layers in float does to the size of the weights."""

from collections import defaultdict
from collections.abc import Collection, Sequence

from nsreport.report.schema import MeasuredLayer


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
    quantized = [layer for layer in tied if layer.quantized and (layer.settings.weight or not layer.weights)]
    float_copy = sum(layer.reference_weight_bytes for layer in tied) if len(quantized) == len(tied) else 0
    scopes = {layer.scope for layer in tied if layer.name in names}
    if any(not layer.weight_bytes and layer.scope not in scopes for layer in quantized):
        return float_copy  # another module still reads the quantized copy
    return float_copy - sum(layer.weight_bytes for layer in quantized if layer.name in names)

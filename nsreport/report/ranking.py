"""The one order of layers that every part of a report follows, where no previous model is involved."""

from collections.abc import Sequence

from nsreport.report.schema import Layer
from nsreport.report.sums import noise_parts


def has_harms(layers: Sequence[Layer]) -> bool:
    return any(layer.harm is not None for layer in layers)


def harm_or_share(layer: Layer) -> float | None:
    """A stored report may have shares and no harms."""
    return layer.share if layer.harm is None else layer.harm


def error_parts(layers: Sequence[Layer], *, own: bool = False) -> dict[str, float]:
    """Each layer's part of all harm; `own` before it is charged to the owner of its scale.

    Errors that add up in step make more than the sum of their harms, so the harms are scaled to sum to 1.
    Without harms the shares stand in, and without those each layer's part of all local error.
    """
    if has_harms(layers):
        harms = {layer.name: (layer.own_harm if own else layer.harm) or 0 for layer in layers}
        # Error that no gradient reaches belongs to no layer.
        explained = min(sum(layer.share or 0 for layer in layers), 1)
        total = max(sum(harms.values()) + 1 - explained, 1e-12)
        return {name: harm / total for name, harm in harms.items()}
    if any(layer.share is not None for layer in layers):
        return {layer.name: (layer.own_share if own else layer.share) or 0 for layer in layers}
    return noise_parts(layers)

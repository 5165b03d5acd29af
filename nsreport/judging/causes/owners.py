"""Which layer is charged with the error of one that inherits a scale."""

from nsreport.report.schema import Measured, MeasuredLayer

# Of the squared step. A kernel that rounds towards zero makes this much error, and no rounding makes more.
_MOST_ROUNDING = 1 / 3


def with_scale_owners(measured: Measured) -> Measured:
    """The graph says who chose each scale. Only the errors say whether that scale is to blame."""
    broken = {
        layer.name: layer.scale_owner or layer.name
        for layer in measured.layers
        if layer.settings.output and layer.settings.output.scale == 0
    }

    def owner(layer: MeasuredLayer) -> str | None:
        # No kernel can work on a tensor whose scale is zero.
        if read := [broken[each.producer] for each in layer.inputs if each.producer in broken]:
            return read[0]
        step = layer.settings.output and layer.settings.output.scale
        is_rounding = not step or layer.local.error <= _MOST_ROUNDING * step * step * layer.local.count
        return layer.scale_owner if is_rounding else None

    return measured.replace(layers=[layer.replace(scale_owner=owner(layer)) for layer in measured.layers])

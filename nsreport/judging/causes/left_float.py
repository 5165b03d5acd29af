"""Much of the model was not quantized, a quantizer is off, or float layers sit between quantized ones."""

from collections import Counter

from nsreport.graph.kinds import MATRIX
from nsreport.report.schema import Finding, Layer, Measurement
from nsreport.wording import counted, listed

# Left in float32, this part of the weights outweighs all the rest in int8.
MUCH = 0.2
_ATTENTION = ("softmax", "log_softmax", "matmul", "attention")


def float_part(measurement: Measurement) -> float:
    matrices = _judged_matrices(measurement)
    total = sum(layer.weight_count for layer in matrices)
    return sum(layer.weight_count for layer in matrices if not layer.quantized) / max(total, 1)


def islands(measurement: Measurement) -> list[Layer]:
    """Without the softmax and products of attention, which backends leave float, and what leads to them."""
    excused: set[str | None] = set()
    for layer in reversed(measurement.layers):
        if not layer.quantized and not layer.weights and (layer.kind in _ATTENTION or layer.name in excused):
            excused.update([layer.name, *(each.producer for each in layer.inputs)])
    found = (layer for layer in measurement.layers if layer.float_island and not _idle_quantizer(layer))
    return [k for k in found if not _is_head(k) and (k.weights or k.name not in excused)]


def detect(measurement: Measurement) -> list[Finding]:
    in_float = _much_float(measurement) or _islands(measurement)
    return _switched_off(measurement) + in_float + _unsupported(measurement)


def _idle_quantizer(layer: Layer) -> str | None:
    return layer.evidence.idle_quantizer if layer.evidence else None


def _is_head(layer: Layer) -> bool:
    return layer.evidence is not None and layer.evidence.is_head


def _is_switched_off(layer: Layer) -> bool:
    return _idle_quantizer(layer) not in (None, "observer")


def _judged_matrices(measurement: Measurement) -> list[Layer]:
    """A float head on a quantized body is the usual recipe, and a quantizer that is off is called that."""
    matrices = [k for k in measurement.layers if k.kind in MATRIX and not _is_switched_off(k)]
    body = [k for k in matrices if k.quantized or not _is_head(k)]
    is_quantized = any(k.quantized or _is_switched_off(k) for k in measurement.layers if k.weight_count)
    return body if is_quantized else matrices


def _switched_off(measurement: Measurement) -> list[Finding]:
    layers = [layer for layer in measurement.layers if _is_switched_off(layer)]
    if not layers:
        return []
    switch = _idle_quantizer(layers[0])
    evidence = (
        f"In {counted(len(layers), 'layer')} a fake quantizer is switched off by its `{switch}`, so the "
        "figures leave out the rounding that it stands for."
    )
    variant = "switched-off" if switch == "fake_quant_enabled" else "disabled"
    return [Finding(cause="left-float", layers=[k.name for k in layers], evidence=evidence, variant=variant)]


def _much_float(measurement: Measurement) -> list[Finding]:
    part = float_part(measurement)
    if part <= MUCH or measurement.suffers_from_cache:
        return []
    judged = _judged_matrices(measurement)
    floats = sorted((k for k in judged if k.weight_count and not k.quantized), key=lambda k: -k.weight_count)
    classes = [name for name, _ in Counter(layer.module_class for layer in floats).most_common() if name]
    total = sum(layer.weight_count for layer in measurement.layers if layer.kind in MATRIX)
    evidence = (
        f"{sum(layer.weight_count for layer in floats) / total:.0%} of the weights of convolutions, linears "
        f"and recurrent layers are still float, in {counted(len(floats), 'layer')}"
    ) + (f" of class {listed(classes)}." if classes else ".")
    is_observed = part == 1 and any(map(_idle_quantizer, floats))
    variant = "observed" if is_observed else "look-alike" if "Conv1D" in classes else ""
    return [Finding(cause="left-float", layers=[k.name for k in floats], evidence=evidence, variant=variant)]


def _islands(measurement: Measurement) -> list[Finding]:
    # Where the backend has no kernel, that is the finding.
    names = [layer.name for layer in islands(measurement) if not layer.unsupported]
    evidence = f"Values are dequantized for {listed(names)} and quantized again afterwards."
    return [Finding(cause="left-float", layers=names, evidence=evidence, variant="island")] if names else []


def _unsupported(measurement: Measurement) -> list[Finding]:
    """Layers that the backend's own rules keep in float, or refuse."""
    # Why a small layer stayed float in a dynamic model is on the layer, and no finding.
    is_much, between = float_part(measurement) > MUCH, {layer.name for layer in islands(measurement)}
    reasons = {
        k.name: k.unsupported
        for k in measurement.layers
        if k.unsupported and (k.quantized or k.name in between or (is_much and k.weight_count))
    }
    evidence = f"By its rules, {'; '.join(list(dict.fromkeys(reasons.values()))[:3])}."
    return (
        [Finding(cause="unsupported-on-backend", layers=list(reasons), evidence=evidence)] if reasons else []
    )

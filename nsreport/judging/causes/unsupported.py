"""Layers that the backend's own rules keep in float, or refuse."""

from nsreport.judging.causes.left_float import MUCH, float_part, islands
from nsreport.judging.causes.suspects import Suspects
from nsreport.report.schema import Finding


def detect(suspects: Suspects) -> list[Finding]:
    # Why a small layer stayed float in a dynamic model is on the layer, and no finding.
    is_much = float_part(suspects.measurement) > MUCH
    between = {layer.name for layer in islands(suspects.measurement)}
    layers = [
        k
        for k in suspects.measurement.layers
        if k.unsupported and (k.quantized or k.name in between or (is_much and k.weight_count))
    ]
    if not layers:
        return []
    reasons = list(dict.fromkeys(layer.unsupported or "" for layer in layers))
    evidence = f"By its rules, {'; '.join(reasons[:3])}."
    return [
        Finding(cause="unsupported-on-backend", layers=[layer.name for layer in layers], evidence=evidence)
    ]

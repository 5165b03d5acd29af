"""Layers that the backend's own rules keep in float, or refuse."""

from nsreport.explaining.causes.suspects import Suspects
from nsreport.schema import Finding


def detect(suspects: Suspects) -> list[Finding]:
    layers = [layer for layer in suspects.measurement.layers if layer.unsupported]
    if not layers:
        return []
    reasons = list(dict.fromkeys(layer.unsupported or "" for layer in layers))
    evidence = f"By its rules, {'; '.join(reasons[:3])}."
    return [
        Finding(cause="unsupported-on-backend", layers=[layer.name for layer in layers], evidence=evidence)
    ]

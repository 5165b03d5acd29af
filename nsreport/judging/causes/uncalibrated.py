"""Observers that never ran leave a scale of 1 and a zero point of 0."""

from nsreport.judging.causes.suspects import Hit, Suspects
from nsreport.report.schema import Finding, Layer
from nsreport.wording import counted


def detect(suspects: Suspects) -> list[Finding]:
    # Brevitas starts from a range of 1, where the others start from a scale of 1.
    is_range = suspects.measurement.flow == "brevitas"
    layers = [layer for layer in suspects if layer.scale_owner is None and _has_default(layer, is_range)]
    # Whole numbers, such as raw pixels, sit on that grid exactly.
    harmed = [layer for layer in layers if layer.local.error or layer.cumulative.error]
    default = "range" if is_range else "scale"
    evidence = f"The default {default} of 1 and zero point of 0 stand in {counted(len(layers), 'layer')}."
    return suspects.finding("uncalibrated", [Hit(layer, 1, evidence) for layer in harmed], always=True)


def _has_default(layer: Layer, is_range: bool) -> bool:
    settings = filter(None, (layer.settings.input, layer.settings.output))
    return any((q.low == -1 if is_range else q.scale == 1) and not q.zero_point for q in settings)

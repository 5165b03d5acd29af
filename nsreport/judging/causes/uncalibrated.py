"""Observers that never ran leave a scale of 1 and a zero point of 0."""

from nsreport.judging.causes.suspects import Hit, Suspects
from nsreport.report.schema import Finding, Layer
from nsreport.wording import counted


def detect(suspects: Suspects) -> list[Finding]:
    layers = [layer for layer in suspects if layer.scale_owner is None and _has_default_scale(layer)]
    # Whole numbers, such as raw pixels, sit on that grid exactly.
    harmed = [layer for layer in layers if layer.local.error or layer.cumulative.error]
    evidence = f"The default scale of 1 and zero point of 0 stand in {counted(len(layers), 'layer')}."
    return suspects.finding("uncalibrated", [Hit(layer, 1, evidence) for layer in harmed], always=True)


def _has_default_scale(layer: Layer) -> bool:
    settings = (layer.settings.input, layer.settings.output)
    return any(setting and setting.scale == 1 and not setting.zero_point for setting in settings)

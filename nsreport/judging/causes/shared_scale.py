"""Tensors of very different size that are joined onto one scale."""

import math

from nsreport.judging.causes.suspects import LOST_LEVELS, Hit, Suspects
from nsreport.report.schema import Finding, Layer


def detect(suspects: Suspects) -> list[Finding]:
    findings = []
    for layer in suspects:
        sizes = [
            (math.sqrt(k.sums.signal / k.sums.count), k.producer or "") for k in layer.inputs if k.sums.signal
        ]
        if layer.kind not in ("cat", "stack") or layer.settings.output is None or len(sizes) < 2:
            continue
        (small, small_name), (large, large_name) = min(sizes), max(sizes)
        if large < LOST_LEVELS * small:
            continue
        evidence = (
            f"`{layer.name}` puts {_named(small_name)}, of typical size {small:.3g}, on one scale with "
            f"{_named(large_name)}, which is {large / small:,.0f} times larger."
        )
        harmed = [layer, suspects.owner(layer), *_on_its_scale(layer, suspects)]
        for finding in suspects.finding("shared-scale", [Hit(each, 1, evidence) for each in harmed]):
            findings.append(finding.replace(layers=list(dict.fromkeys([layer.name, *finding.layers]))))
    return findings


def _named(producer: str) -> str:
    return f"`{producer}`" if producer else "an input"


def _on_its_scale(layer: Layer, suspects: Suspects) -> list[Layer]:
    producers = (suspects.by_name.get(each.producer or "") for each in layer.inputs)
    return [
        suspects.owner(each) for each in producers if each and each.settings.output == layer.settings.output
    ]

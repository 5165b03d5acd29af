"""The chart of where the output error comes from."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from nsreport.rendering.sections import diagnosis
from nsreport.report import notation
from nsreport.report.ranking import has_harms
from nsreport.report.schema import Layer, Run
from nsreport.wording import counted, visible

_MIN_BARS = 3
_MAX_BARS = 10


@dataclass(frozen=True)
class ShareBar:
    label: str
    anchor: str
    """Empty for a bar that is not one layer."""
    value: str
    length: float
    kind: str


@dataclass(frozen=True)
class ShareChart:
    title: str
    explanation: str
    bars: list[ShareBar]
    note: str


def share_chart(run: Run, anchors: Mapping[str, str]) -> ShareChart | None:
    assert run.current
    ranked = diagnosis.ranked_layers(run.current)
    if not ranked:
        return None
    by_harm, culprits = has_harms(ranked), set(run.change.culprits if run.change else [])
    sizeable = sum((layer.harm or 0) >= (ranked[0].harm or 0) / 100 for layer in ranked)
    count = min(max(sizeable, _MIN_BARS), _MAX_BARS)
    sizes = [layer.harm or _relative_error(layer) for layer in ranked[:count]]
    rest = sum(layer.harm or 0 for layer in ranked[count:])
    longest = max(*sizes, rest)
    bars = [
        ShareBar(
            visible(layer.name),
            anchors.get(layer.name, ""),
            diagnosis.harm_label(layer, 1) if by_harm else notation.decibels(notation.local_db(layer)),
            round(100 * size / longest, 1),
            "culprit" if layer.name in culprits else "",
        )
        for layer, size in zip(ranked, sizes, strict=False)
    ]
    if rest:
        label, length = counted(len(ranked) - count, "other layer"), round(100 * rest / longest, 1)
        bars.append(ShareBar(label, "", f"≈ {notation.percent(rest, 1)}", length, "rest"))
    note = diagnosis.blame_note(run.current)
    if not by_harm:
        explanation = "Each layer's own error, relative to its output. A longer bar is a lower SQNR."
        return ShareChart("Layers with the most local error", explanation, bars, note)
    explanation = (
        "Each layer's harm; ≈ marks an estimate. Errors add up or cancel, so harms need not sum to 100%."
    )
    return ShareChart("Where the output error comes from", explanation, bars, note)


def _relative_error(layer: Layer) -> float:
    """At most 1, so that one ruined layer does not flatten every other bar."""
    return math.pow(10, -max(notation.local_db(layer) or 0, 0) / 20)

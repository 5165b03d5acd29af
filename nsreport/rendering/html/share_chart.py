"""The chart of where the output error comes from."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from nsreport.rendering.sections import diagnosis, notation
from nsreport.report.ranking import harm_or_share, has_harms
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
    kind: str = ""
    note: str = ""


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
    has_shares = diagnosis.has_shares(run.current)
    culprits = set(run.change.culprits if run.change else [])
    by_harm = has_harms(ranked)
    sliver = abs(harm_or_share(ranked[0]) or 0) / 100
    sizeable = sum(abs(harm_or_share(layer) or 0) >= sliver for layer in ranked)
    bar_count = min(max(sizeable, _MIN_BARS), _MAX_BARS)
    shown, rest = ranked[:bar_count], ranked[bar_count:]
    sizes = [(harm_or_share(x) or 0) if has_shares else _relative_error(x) for x in shown]
    extras = []
    if has_shares and rest:
        extras.append((counted(len(rest), "other layer"), sum(harm_or_share(x) or 0 for x in rest)))
    if has_shares and not by_harm and run.current.blame and run.current.blame.unexplained is not None:
        extras.append(("Unexplained", run.current.blame.unexplained))
    longest = max(abs(size) for size in [*sizes, *(share for _, share in extras)])
    bars = [
        ShareBar(
            visible(layer.name),
            anchors.get(layer.name, ""),
            notation.percent(size, 1) if has_shares else notation.decibels(notation.local_db(layer)),
            round(100 * abs(size) / longest, 1),
            "negative" if size < 0 else "culprit" if layer.name in culprits else "",
            "culprit" if layer.name in culprits else "",
        )
        for layer, size in zip(shown, sizes, strict=True)
    ]
    bars += [
        ShareBar(
            label,
            "",
            notation.percent(share, 1),
            round(100 * abs(share) / longest, 1),
            "rest negative" if share < 0 else "rest",
        )
        for label, share in extras
    ]
    note = diagnosis.blame_note(run.current)
    if not has_shares:
        explanation = "Each layer's own error, relative to its output. A longer bar is a lower SQNR."
        return ShareChart("Layers with the most local error", explanation, bars, note)
    explanation = "Each layer's share of the error in the model's output."
    if by_harm:
        explanation = "Each layer's harm. Errors can add up or cancel, so the harms need not sum to 100%."
    if any(size < 0 for size in sizes):
        explanation += " A negative share cancels some of the others' error."
    return ShareChart("Where the output error comes from", explanation, bars, note)


def _relative_error(layer: Layer) -> float:
    """At most 1, so that one ruined layer does not flatten every other bar."""
    return math.pow(10, -max(notation.local_db(layer) or 0, 0) / 20)

"""The page's two large charts, as coordinates in percent, so that text keeps its size at any width."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from nsreport.rendering import diagnosis, figures
from nsreport.rendering.text import clip, visible
from nsreport.schema import Layer, Run
from nsreport.sums import IDENTICAL_DB
from nsreport.wording import counted

_BARS = 10
# Above this lies only float rounding, which would squash the part of the axis that matters.
_CEILING_DB = 80
_LABELLED_CULPRITS = 1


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


@dataclass(frozen=True)
class Mark:
    x: float
    y: float
    title: str
    anchor: str
    is_culprit: bool
    label: str

    @property
    def side(self) -> str:
        return "left" if self.x > 50 else "right"


@dataclass(frozen=True)
class DepthChart:
    ticks: list[tuple[float, str]]
    marks: list[Mark]
    cumulative: str
    previous_cumulative: str
    previous_local: str
    moves: str
    """A stem from each culprit's previous local SQNR to its present one."""
    first: str
    last: str
    radius: float

    @property
    def has_culprits(self) -> bool:
        return any(mark.is_culprit for mark in self.marks)


def share_chart(run: Run, anchors: Mapping[str, str]) -> ShareChart | None:
    assert run.current
    ranked = diagnosis.ranked_layers(run.current)
    if not ranked:
        return None
    has_shares = diagnosis.has_shares(run.current)
    culprits = set(run.change.culprits if run.change else [])
    shown, rest = ranked[:_BARS], ranked[_BARS:]
    sizes = [(x.share or 0) if has_shares else _relative_error(x) for x in shown]
    extras = []
    if has_shares and rest:
        extras.append((counted(len(rest), "other layer"), sum(x.share or 0 for x in rest), "rest"))
    if has_shares and run.current.blame and run.current.blame.unexplained is not None:
        extras.append(("Unexplained", run.current.blame.unexplained, "rest"))
    longest = max(abs(size) for size in [*sizes, *(share for _, share, _ in extras)])
    bars = [
        ShareBar(
            visible(layer.name),
            anchors.get(layer.name, ""),
            figures.percent(size, 1) if has_shares else figures.decibels(layer.local_sqnr_db),
            round(100 * abs(size) / longest, 1),
            "negative" if size < 0 else "culprit" if layer.name in culprits else "",
            "culprit" if layer.name in culprits else "",
        )
        for layer, size in zip(shown, sizes, strict=True)
    ]
    bars += [
        ShareBar(label, "", figures.percent(share, 1), round(100 * abs(share) / longest, 1), kind)
        for label, share, kind in extras
    ]
    note = diagnosis.blame_note(run.current)
    if not has_shares:
        explanation = "Each layer's own error, relative to its output. A longer bar is a lower SQNR."
        return ShareChart("Layers with the most local error", explanation, bars, note)
    explanation = "Each layer's share of the error in the model's output."
    if any(size < 0 for size in sizes):
        explanation += " A negative share cancels some of the others' error."
    return ShareChart("Where the output error comes from", explanation, bars, note)


def depth_chart(run: Run, before: Mapping[str, Layer], anchors: Mapping[str, str]) -> DepthChart | None:
    assert run.current
    layers = run.current.layers
    earlier = [before.get(layer.name) for layer in layers]
    local = [layer.local_sqnr_db for layer in layers]
    cumulative = [layer.cumulative_sqnr_db for layer in layers]
    was_local = [layer.local_sqnr_db if layer else None for layer in earlier]
    was_cumulative = [layer.cumulative_sqnr_db if layer else None for layer in earlier]
    values = [value for value in local + cumulative + was_local + was_cumulative if value is not None]
    if not values:
        return None
    axis = _Axis(values)
    xs = [round(100 * (position + 0.5) / len(layers), 2) for position in range(len(layers))]
    culprits = run.change.culprits if run.change else []
    named = set(culprits)
    marks, moves = [], []
    for x, layer, was_db in zip(xs, layers, was_local, strict=True):
        if layer.local_sqnr_db is None or layer.name not in anchors:
            continue
        y = axis.y(layer.local_sqnr_db)
        label = visible(layer.name)
        title = f"{label}: {figures.decibels(layer.local_sqnr_db)}"
        is_labelled = layer.name in culprits[:_LABELLED_CULPRITS]
        marks.append(
            Mark(
                x, y, title, anchors[layer.name], layer.name in named, clip(label, 24) if is_labelled else ""
            )
        )
        if layer.name in named and was_db is not None:
            moves.append(f"M{x} {axis.y(was_db)}V{y}")
    return DepthChart(
        ticks=axis.ticks(),
        marks=marks,
        cumulative=_line(xs, cumulative, axis),
        previous_cumulative=_line(xs, was_cumulative, axis),
        previous_local="".join(
            f"M{x} {axis.y(value)}h.001" for x, value in zip(xs, was_local, strict=True) if value is not None
        ),
        moves="".join(moves),
        first=visible(layers[0].name),
        last=visible(layers[-1].name),
        radius=4 if len(layers) <= 60 else 3 if len(layers) <= 300 else 2,
    )


class _Axis:
    """Decibels to percent from the top. Values past the ceiling get a row of their own."""

    def __init__(self, values: Sequence[float]) -> None:
        plotted = [max(value, -IDENTICAL_DB) for value in values if value <= _CEILING_DB] or [0]
        self._step = 10 if max(plotted) - min(plotted) <= 80 else 40
        self._low = self._step * math.floor(min(plotted) / self._step)
        self._high = max(self._step * math.ceil(max(plotted) / self._step), self._low + self._step)
        self._beyond = [value for value in values if value > _CEILING_DB]
        self._top = 12 if self._beyond else 0

    def y(self, sqnr_db: float) -> float:
        if sqnr_db > _CEILING_DB:
            return 0
        down = (self._high - max(sqnr_db, self._low)) / (self._high - self._low)
        return round(self._top + (100 - self._top) * down, 1)

    def ticks(self) -> list[tuple[float, str]]:
        levels = range(self._low, self._high + 1, self._step)
        ticks = [(self.y(level), f"{figures.number(level, 0)} dB") for level in levels]
        if self._beyond:
            ticks.append((0, "exact" if min(self._beyond) >= IDENTICAL_DB else f">{_CEILING_DB} dB"))
        return ticks


def _line(xs: Sequence[float], values: Sequence[float | None], axis: _Axis) -> str:
    """Broken where a value is missing."""
    steps = []
    is_drawing = False
    for x, value in zip(xs, values, strict=True):
        if value is not None:
            steps.append(
                f" {x} {axis.y(value)}" if is_drawing else f"M{x} {axis.y(value)}h0L{x} {axis.y(value)}"
            )
        is_drawing = value is not None
    return "".join(steps)


def _relative_error(layer: Layer) -> float:
    return math.pow(10, -max(layer.local_sqnr_db or 0, -IDENTICAL_DB) / 20)

"""The chart of SQNR along the model. Coordinates are in percent, so text keeps its size at any width."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from nsreport.report import notation
from nsreport.report.schema import Layer, Run
from nsreport.report.sums import EXACT_DB, IDENTICAL_DB
from nsreport.wording import clip, visible

# Above this lies only float rounding, which would squash the part of the axis that matters.
_CEILING_DB = 80
_LABEL_LENGTH = 90


@dataclass(frozen=True)
class Dot:
    x: float
    y: float
    title: str
    anchor: str
    is_culprit: bool
    label: str


@dataclass(frozen=True)
class DepthChart:
    ticks: list[tuple[float, str]]
    marks: list[Dot]
    cumulative: str
    previous_cumulative: str
    previous_local: str
    moves: str
    """A stem from each culprit's previous local SQNR to its present one."""
    first: str
    last: str
    radius: float


def depth_chart(run: Run, before: Mapping[str, Layer], anchors: Mapping[str, str]) -> DepthChart | None:
    assert run.current
    layers = run.current.layers
    earlier = [before.get(layer.name) for layer in layers]
    local = [*map(notation.local_db, layers)]
    was_local = [notation.local_db(layer) if layer else None for layer in earlier]
    cumulative, was_cumulative = _gathered(layers), _gathered(earlier)
    if all(value is None for value in local + cumulative):
        return None
    axis = _Axis([value for value in local + cumulative + was_local + was_cumulative if value is not None])
    xs = [round(2 + 96 * position / max(len(layers) - 1, 1), 2) for position in range(len(layers))]
    culprits = run.change.culprits if run.change else []
    named = set(culprits)
    marks, moves = [], []
    for x, layer, now_db, was_db in zip(xs, layers, local, was_local, strict=True):
        if now_db is None or layer.name not in anchors:
            continue
        y = axis.y(now_db)
        label = visible(layer.name)
        title = f"{label}: {notation.decibels(now_db)}"
        shown = clip(label, _LABEL_LENGTH) if layer.name in culprits[:1] else ""
        marks.append(Dot(x, y, title, anchors[layer.name], layer.name in named, shown))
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


def _gathered(layers: Sequence[Layer | None]) -> list[float | None]:
    """The cumulative SQNR at the layers that make error or reach a new low.

    The others include masks, positions and a norm's statistics, which lie beside the path of the error.
    """
    kept: list[float | None] = []
    lowest = float(_CEILING_DB)
    for layer in layers:
        own, total = (notation.local_db(layer), notation.cumulative_db(layer)) if layer else (None, None)
        makes_error = (own is None or own < EXACT_DB) and total is not None and total < EXACT_DB
        kept.append(total if makes_error or (total is not None and total < lowest) else None)
        lowest = lowest if total is None else min(lowest, total)
    return kept


class _Axis:
    """Decibels to percent from the top. Values past the ceiling, and infs or NaNs, get rows of their own."""

    def __init__(self, values: Sequence[float]) -> None:
        plotted = [
            max(value, -IDENTICAL_DB) for value in values if notation.NOT_FINITE < value <= _CEILING_DB
        ] or [0]
        self._step = 10 if max(plotted) - min(plotted) <= 80 else 40
        self._low = self._step * math.floor(min(plotted) / self._step)
        self._high = max(self._step * math.ceil(max(plotted) / self._step), self._low + self._step)
        self._beyond = [value for value in values if value > _CEILING_DB]
        self._top = 12 if self._beyond else 0
        self._bottom = 88 if notation.NOT_FINITE in values else 100

    def y(self, sqnr_db: float) -> float:
        if sqnr_db > _CEILING_DB:
            return 0
        if sqnr_db == notation.NOT_FINITE:
            return 100
        down = (self._high - max(sqnr_db, self._low)) / (self._high - self._low)
        return round(self._top + (self._bottom - self._top) * down, 1)

    def ticks(self) -> list[tuple[float, str]]:
        levels = range(self._low, self._high + 1, self._step)
        ticks = [(self.y(level), f"{notation.number(level, 0)} dB") for level in levels]
        if self._beyond:
            ticks.append((0, "exact" if min(self._beyond) >= IDENTICAL_DB else f">{_CEILING_DB} dB"))
        if self._bottom < 100:
            ticks.append((100, notation.decibels(notation.NOT_FINITE)))
        return ticks


def _line(xs: Sequence[float], values: Sequence[float | None], axis: _Axis) -> str:
    points = [f"{x} {axis.y(value)}" for x, value in zip(xs, values, strict=True) if value is not None]
    return f"M{points[0]}L{' '.join(points)}" if points else ""

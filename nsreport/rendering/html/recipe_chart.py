"""The plot of each recipe's quality against its size."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from nsreport.judging.figures.recipes import Quality, contenders, quality, quality_kind
from nsreport.rendering.sections import notation
from nsreport.rendering.sections.recipes import QUALITY_WORDS
from nsreport.report.schema import Measurement
from nsreport.report.sums import EXACT_DB
from nsreport.wording import clip, visible

_TICKS = 4
# In percent of the plot: the room left at each edge, and what a label takes.
_EDGE, _LABEL_HEIGHT, _LABEL_WIDTH = 8, 7, 25
_FORMATS: dict[Quality, Callable[[float], str]] = {
    "kl": lambda value: notation.significant(value, 2),
    "sqnr": notation.decibels,
    "disagreement": lambda value: notation.percent(value, 1),
}


@dataclass(frozen=True)
class RecipeMark:
    x: float
    y: float
    label: str
    label_y: float
    title: str
    is_unbeaten: bool


@dataclass(frozen=True)
class RecipeChart:
    quality: str
    marks: list[RecipeMark]
    front: str
    """A path through the recipes that no other beats."""
    size_ticks: list[tuple[float, str]]
    quality_ticks: list[tuple[float, str]]


def recipe_chart(measurement: Measurement) -> RecipeChart | None:
    """Better is always higher. KL has a logarithmic axis, as dB are one."""
    kind = quality_kind(measurement)
    found = [(each, quality(each.outputs, kind)) for each in contenders(measurement)]
    shown = [(each, value) for each, value in found if value is not None and each.weight_bytes]
    if len(shown) < 2:
        return None
    shown.sort(key=lambda each: each[0].weight_bytes)
    heights = _heights([value for _, value in shown], kind)
    xs = _spread([each.weight_bytes for each, _ in shown])
    ys = [100 - y for y in _spread(heights)]
    marks: list[RecipeMark] = []
    for (recipe, value), x, y in zip(shown, xs, ys, strict=True):
        label_y = y
        while any(abs(m.x - x) < _LABEL_WIDTH and abs(m.label_y - label_y) < _LABEL_HEIGHT for m in marks):
            label_y += _LABEL_HEIGHT if y < 50 else -_LABEL_HEIGHT
        label = visible(clip(recipe.name, 24))
        title = (
            f"{label}: {notation.size(recipe.weight_bytes)}, {QUALITY_WORDS[kind]} {_FORMATS[kind](value)}"
        )
        marks.append(RecipeMark(x, round(y, 1), label, round(label_y, 1), title, recipe.is_unbeaten))
    return RecipeChart(
        quality=QUALITY_WORDS[kind],
        marks=marks,
        front="".join(
            f"{'L' if at else 'M'}{m.x} {m.y}" for at, m in enumerate(m for m in marks if m.is_unbeaten)
        ),
        size_ticks=_apart(
            [(x, notation.size(each.weight_bytes)) for x, (each, _) in zip(xs, shown, strict=True)]
        ),
        quality_ticks=_apart([(m.y, _FORMATS[kind](v)) for m, (_, v) in zip(marks, shown, strict=True)]),
    )


def _heights(values: Sequence[float], kind: Quality) -> list[float]:
    """An exact recipe stands just above the others, which it would otherwise flatten."""
    if kind == "disagreement":
        return [-value for value in values]
    levels = [value if kind == "sqnr" else -10 * math.log10(max(value, 1e-20)) for value in values]
    top = max((level for level in levels if level < EXACT_DB), default=0) + 10
    return [min(level, top) for level in levels]


def _spread(values: Sequence[float]) -> list[float]:
    low, span = min(values), max(values) - min(values)
    return [round(_EDGE + (100 - 2 * _EDGE) * (value - low) / span, 1) if span else 50 for value in values]


def _apart(ticks: Sequence[tuple[float, str]]) -> list[tuple[float, str]]:
    """The ticks stand at the recipes' own values, as many as there is room for."""
    kept: list[tuple[float, str]] = []
    for place, text in sorted(ticks):
        if not kept or place - kept[-1][0] >= (100 - 2 * _EDGE) / (_TICKS + 1):
            kept.append((place, text))
    return kept

"""The chart of each recipe's quality and size. Each has a row to itself, so no label can cover another."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from nsreport.judging.figures.recipes import Quality, contenders, quality, quality_kind
from nsreport.rendering.sections.recipes import QUALITY_WORDS, UNBEATEN
from nsreport.report import notation
from nsreport.report.schema import Report, Run
from nsreport.report.sums import EXACT_DB
from nsreport.wording import visible

_EDGE_PERCENT = 4
_FORMATS: dict[Quality, Callable[[float], str]] = {
    "kl": notation.significant,
    "sqnr": notation.decibels,
    "disagreement": lambda value: notation.percent(value, 1),
}


@dataclass(frozen=True)
class RecipeMark:
    label: str
    value: str
    x: float
    size: str
    size_percent: float
    meets_limit: bool | None


@dataclass(frozen=True)
class RecipeChart:
    quality: str
    marks: list[RecipeMark]
    limit: str
    limit_x: float


def recipe_chart(report: Report, run: Run) -> RecipeChart | None:
    """Of the figure that ranks the recipes, unless only the SQNR has a limit."""
    assert run.current
    kind, limits = quality_kind(run.current), _limits(report, run)
    kind = "sqnr" if kind == "kl" and list(limits) == ["sqnr"] else kind
    found = [(each, quality(each.outputs, kind)) for each in contenders(run.current) if each.weight_bytes]
    shown = sorted(((each, v) for each, v in found if v is not None), key=lambda each: each[0].weight_bytes)
    if len(shown) < 2:
        return None
    limit, is_least, written = limits.get(kind), kind == "sqnr", _FORMATS[kind]
    xs = _places([value for _, value in shown] + ([] if limit is None else [limit]), kind)
    marks = [
        RecipeMark(
            visible(recipe.name) + f" {UNBEATEN}" * recipe.is_unbeaten,
            written(value),
            x,
            notation.size(recipe.weight_bytes),
            round(100 * recipe.weight_bytes / shown[-1][0].weight_bytes, 1),
            None if limit is None else value >= limit if is_least else value <= limit,
        )
        for (recipe, value), x in zip(shown, xs, strict=False)
    ]
    words = "" if limit is None else f"{'at least' if is_least else 'at most'} {written(limit)}"
    return RecipeChart(QUALITY_WORDS[kind], marks, words, xs[-1])


def _limits(report: Report, run: Run) -> dict[Quality, float]:
    given = {key: value for key, value in report.options.items() if isinstance(value, int | float)}
    floors = [given["min_sqnr"]] if "min_sqnr" in given else []
    # A drop is judged output by output, so only with one output is it a line on this scale.
    if run.previous and run.change and not run.change.is_first_quantization and "max_drop" in given:
        before = [output.gated_db for output in run.previous.gated_outputs]
        floors += [min(db, EXACT_DB) - given["max_drop"] for db in before if db and len(before) == 1]
    limits: dict[Quality, float] = {"sqnr": max(floors)} if floors else {}
    return limits | {"kl": given["max_kl"]} if "max_kl" in given else limits


def _places(values: Sequence[float], kind: Quality) -> list[float]:
    """In percent, better further right. KL has a logarithmic scale, as dB are one."""
    levels = [-value if kind == "disagreement" else value for value in values]
    if kind == "kl":
        levels = [-10 * math.log10(max(value, 1e-20)) for value in values]
    # An exact recipe stands just past the others, which it would otherwise crowd together.
    top = max((level for level in levels if level < EXACT_DB), default=0) + 10
    levels = [min(level, top) for level in levels]
    low, span = min(levels), max(levels) - min(levels)
    return [
        round(_EDGE_PERCENT + (100 - 2 * _EDGE_PERCENT) * (x - low) / span, 1) if span else 50 for x in levels
    ]

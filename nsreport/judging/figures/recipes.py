"""The recipes' figures, and which of them no other beats on both size and quality."""

from collections.abc import Sequence
from typing import Literal

from nsreport.judging.figures.outputs import judge_output
from nsreport.report.schema import MeasuredRecipe, Measurement, Output, Recipe

Quality = Literal["kl", "sqnr", "disagreement"]


def judge_recipes(measured: Sequence[MeasuredRecipe], candidate: Measurement, seed: int) -> list[Recipe]:
    judged = [
        Recipe.extending(each, outputs=[judge_output(output, seed) for output in each.outputs])
        for each in measured
    ]
    return contenders(candidate.replace(recipes=judged))[1:] if judged else []


def contenders(measurement: Measurement) -> list[Recipe]:
    """The candidate as a recipe, and then the others."""
    own = Recipe(
        name="candidate",
        outputs=measurement.outputs,
        weight_bytes=measurement.coverage.weight_bytes,
        accuracy=measurement.accuracy,
        generations=measurement.generations,
        latency=measurement.latency,
    )
    recipes, kind = [own, *measurement.recipes], quality_kind(measurement)
    points = [_point(recipe, kind) for recipe in recipes]
    return [
        recipe.replace(is_unbeaten=point is not None and not any(_beats(other, point) for other in points))
        for recipe, point in zip(recipes, points, strict=True)
    ]


def quality_kind(measurement: Measurement) -> Quality:
    """A language model is ranked by KL, and any other by what gates it."""
    if any(output.sums.tokens for output in measurement.outputs):
        return "kl"
    return "sqnr" if measurement.worst_output else "disagreement"


def quality(outputs: Sequence[Output], kind: Quality) -> float | None:
    """The worst output's. None if any is not finite or does not compare."""
    if any(output.sums.raw.non_finite or output.sums.unlike_batches for output in outputs):
        return None
    if kind == "sqnr":
        figures = [output.gated_db for output in outputs if output.has_sqnr]
    else:
        figures = (
            [o.kl for o in outputs if o.sums.tokens] if kind == "kl" else [o.disagreement for o in outputs]
        )
    return (min if kind == "sqnr" else max)((each for each in figures if each is not None), default=None)


def _point(recipe: Recipe, kind: Quality) -> tuple[int, float] | None:
    """Lower is better in both."""
    figure = quality(recipe.outputs, kind)
    if figure is None or not recipe.weight_bytes:
        return None
    return recipe.weight_bytes, -figure if kind == "sqnr" else figure


def _beats(other: tuple[int, float] | None, point: tuple[int, float]) -> bool:
    return other is not None and other != point and other[0] <= point[0] and other[1] <= point[1]

"""The table of recipes: each one's size, quality and speed beside the candidate's."""

from nsreport.judging.figures.recipes import Quality, contenders, quality, quality_kind
from nsreport.rendering.sections import speed
from nsreport.rendering.sections.outputs import language
from nsreport.rendering.sections.section import Column, Section, figure, table
from nsreport.report import notation
from nsreport.report.schema import Measurement, Recipe
from nsreport.wording import name

UNBEATEN = "★"
QUALITY_WORDS: dict[Quality, str] = {
    "kl": "KL",
    "sqnr": "SQNR",
    "disagreement": "share of labels that differ",
}


def recipes(measurement: Measurement) -> list[Section]:
    """The smallest first."""
    if not measurement.recipes:
        return []
    found = sorted(contenders(measurement), key=lambda each: (not each.weight_bytes, each.weight_bytes))
    worst, spoken = measurement.worst_output, language.language_output(measurement)
    sqnr = "Centred SQNR" if worst and worst.is_centred else "SQNR"
    titles = ("Size", sqnr, "Differ", "KL", "Top-1 agreement", "Perplexity", "Accuracy", "Same text", "Time")
    columns: list[Column | str] = ["Recipe", *map(figure, titles)]
    reference = []
    if size := measurement.coverage.reference_weight_bytes:
        reference.append(f"takes {notation.size(size)}")
    if spoken and spoken.perplexity:
        reference.append(f"has a perplexity of {notation.perplexity(spoken.perplexity.reference)}")
    footnote = f"{UNBEATEN} No other beats it on both size and {QUALITY_WORDS[quality_kind(measurement)]}."
    footnote += " Only the candidate is gated." + f" The reference {' and '.join(reference)}." * bool(
        reference
    )
    return table("Recipes", columns, [_row(each, measurement) for each in found], footnote)


def _row(recipe: Recipe, measurement: Measurement) -> list[str]:
    leading = language.language_output(measurement) or measurement.worst_output
    output = next((each for each in recipe.outputs if leading and each.name == leading.name), None)
    is_broken = any(each.sums.raw.non_finite for each in recipe.outputs)
    sqnr_db = notation.NOT_FINITE if is_broken else quality(recipe.outputs, "sqnr")
    differ, accuracy = quality(recipe.outputs, "disagreement"), recipe.accuracy
    return [
        ("candidate" if recipe.name == "candidate" else name(recipe.name))
        + f" {UNBEATEN}" * recipe.is_unbeaten,
        notation.size(recipe.weight_bytes) if recipe.weight_bytes else "not known",
        notation.decibels(sqnr_db) if leading else "",
        "" if differ is None else notation.percent(differ, 1),
        notation.significant(output.kl) if output and output.kl is not None else "",
        notation.percent(output.top1_agreement, 1) if output and output.top1_agreement is not None else "",
        notation.perplexity(output.perplexity.candidate) if output and output.perplexity else "",
        notation.percent(accuracy.candidate, 1) if accuracy else "",
        language.same_text(recipe.generations) if recipe.generations else "",
        speed.relative_time(recipe.latency) if recipe.latency else "",
    ]

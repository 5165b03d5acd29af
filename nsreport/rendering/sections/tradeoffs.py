"""What the user asked to see beside the gate: other recipes, the speed and the generated text."""

from nsreport.rendering.sections import costs, language
from nsreport.rendering.sections.recipes import recipes
from nsreport.rendering.sections.section import Section, cut_all
from nsreport.report.schema import Run

_BRIEF_TEXTS = 3


def in_full(run: Run) -> list[Section]:
    assert run.current
    return [*recipes(run.current), *costs.speed(run), *language.generations(run.current)]


def in_brief(run: Run, most: int | None) -> list[Section]:
    """For a comment or a terminal. `most` rows are allowed in other tables, and twice as many recipes."""
    assert run.current
    texts = cut_all(
        language.generations(run.current, language.BRIEF), min(most or _BRIEF_TEXTS, _BRIEF_TEXTS)
    )
    return [*cut_all(recipes(run.current), most and 2 * most), *costs.speed(run), *texts]

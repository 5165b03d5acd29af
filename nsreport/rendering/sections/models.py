"""Several models: the verdict of all, and a row for each."""

from collections import Counter

from nsreport.judging.news import has_news
from nsreport.rendering.sections import notation
from nsreport.rendering.sections.headline import EMOJI, VERDICT_WORDS, Headline, headline
from nsreport.rendering.sections.leading import lead, worst_first
from nsreport.rendering.sections.section import Cell, Column, Section, figure, table
from nsreport.report.report_set import ReportSet
from nsreport.report.schema import WORST_FIRST, Report, Verdict
from nsreport.wording import clip, name

# For one model, and for several.
_VERBS: dict[Verdict, tuple[str, str]] = {
    "error": ("could not be judged", "could not be judged"),
    "fail": ("fails", "fail"),
    "warn": ("warns", "warn"),
    "pass": ("passes", "pass"),
}
_MOST_QUALIFIERS = 2
_LONGEST_CULPRIT = 60


def models_worst_first(reports: ReportSet) -> dict[str, Report]:
    def rank(item: tuple[str, Report]) -> tuple[int, float, bool]:
        report = item[1]
        drops = (run.change.drop_db or 0 for run in report.runs if run.change)
        return WORST_FIRST.index(report.verdict), -round(max([0.0, *drops]), 1), not has_news(report)

    return dict(sorted(reports.reports.items(), key=rank))


def models_headline(reports: ReportSet) -> Headline:
    counts, total = Counter(report.verdict for report in reports.reports.values()), len(reports.reports)
    worst, *others = (verdict for verdict in WORST_FIRST if counts[verdict])
    subject = f"{counts[worst]} of {total} models"
    if not others:
        subject = {1: "the model", 2: "both models"}.get(total, f"all {total} models")
    return Headline(
        verdict=worst,
        word=VERDICT_WORDS[worst],
        emoji=EMOJI[worst],
        sentence=f"{subject} {_VERBS[worst][counts[worst] > 1]}",
        qualifiers=[f"{counts[each]} {_VERBS[each][counts[each] > 1]}" for each in others if each != "pass"],
        report_name="" if reports.name == "nsreport" else name(reports.name),
    )


def models_table(reports: ReportSet) -> Section:
    """Each row is of the model's worst backend."""
    columns: list[Column | str] = [
        "Model",
        "Verdict",
        *map(figure, ("Previous", "SQNR", "Change")),
        "First culprit",
        "Note",
    ]
    return table("Models", columns, [_row(*item) for item in models_worst_first(reports).items()])[0]


def _row(model: str, report: Report) -> list[Cell]:
    row: list[Cell] = [name(model), VERDICT_WORDS[report.verdict]]
    note = ", ".join(headline(report).qualifiers[:_MOST_QUALIFIERS])
    run = next(iter(worst_first(report)), None)
    shown = lead(run) if run else None
    if run is None or shown is None:
        return [*row, "", "not measured", "", "", clip(note, 120)]
    culprits = run.change.culprits[:1] if run.change else []
    if part := shown.drop:
        note = ", ".join(filter(None, ["labels" if part.kind == "labels" else "a part of an output", note]))
    before, after = shown.before.gated_db if shown.before else None, shown.output.gated_db
    if part and part.kind != "labels":
        before, after = part.before, part.after
    return [
        *row,
        "" if before is None else notation.decibels(before),
        notation.decibels(after),
        "" if shown.drop_db is None else notation.gain(shown.drop_db),
        "".join(name(clip(culprit, _LONGEST_CULPRIT)) for culprit in culprits),
        clip(note, 120),
    ]

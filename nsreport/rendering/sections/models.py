"""Several models: the verdict of all, and a row for each."""

from collections import Counter

from nsreport.rendering.sections.headline import VERDICT_WORDS, Headline, tags
from nsreport.rendering.sections.leading import worst_first
from nsreport.rendering.sections.overview import SUMMARY_COLUMNS, errors, summary_cells
from nsreport.rendering.sections.section import Cell, Section, table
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
_LONGEST_NOTE = 160


def models_worst_first(reports: ReportSet) -> dict[str, Report]:
    def rank(item: tuple[str, Report]) -> tuple[int, float, bool]:
        report = item[1]
        drops = (run.change.drop_db or 0 for run in report.runs if run.change)
        return WORST_FIRST.index(report.verdict), -round(max([0.0, *drops]), 1), not report.has_news

    return dict(sorted(reports.reports.items(), key=rank))


def models_headline(reports: ReportSet) -> Headline:
    counts, total = Counter(report.verdict for report in reports.reports.values()), len(reports.reports)
    worst, *others = (verdict for verdict in WORST_FIRST if counts[verdict])
    subject = f"{counts[worst]} of {total} models"
    if not others:
        subject = {1: "the model", 2: "both models"}.get(total, f"all {total} models")
    qualifiers = [f"{counts[each]} {_VERBS[each][counts[each] > 1]}" for each in others if each != "pass"]
    return Headline(worst, f"{subject} {_VERBS[worst][counts[worst] > 1]}", qualifiers, reports.name)


def models_table(reports: ReportSet) -> Section:
    """Each row is of the model's worst backend."""
    rows: list[list[Cell]] = [
        [
            name(model),
            VERDICT_WORDS[report.verdict],
            *summary_cells(report, next(iter(worst_first(report)), None)),
            clip(_note(report), _LONGEST_NOTE),
        ]
        for model, report in models_worst_first(reports).items()
    ]
    return table("Models", ["Model", "Verdict", *SUMMARY_COLUMNS, "Note"], rows)[0]


def _note(report: Report) -> str:
    why = [k.text for k in report.reasons if k.verdict == "error"] + [k.block for k in errors(report)]
    if report.verdict == "error" and why:
        return why[0]
    return ", ".join(tags(report.reasons)[:_MOST_QUALIFIERS])

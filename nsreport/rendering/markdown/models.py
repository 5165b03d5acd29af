"""One comment and one job summary for all the reports of a run."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from markupsafe import Markup

from nsreport.rendering.markdown.documents import (
    COMMENT_LIMIT,
    TEMPLATES,
    as_link,
    render_comment,
    render_markdown,
    tidy,
)
from nsreport.rendering.sections.headline import headline
from nsreport.rendering.sections.models import models_headline, models_table, models_worst_first
from nsreport.report.report_set import ReportSet
from nsreport.report.schema import Report

# Enough for a model's headline, culprits and findings.
_LEAST_BYTES = 8000
_MOST_UNFOLDED = 3


@dataclass(frozen=True)
class ModelView:
    name: Markup
    """A model's name has only letters, digits, dots, underscores and dashes."""
    word: str
    is_folded: bool
    text: Markup


def render_comment_of_all(
    reports: ReportSet, artifact_url: str | None = None, templates: Path | None = None
) -> str:
    if reports.single:
        return render_comment(reports.single, artifact_url=artifact_url, templates=templates)

    def render(report: Report, limit: int) -> str:
        return render_comment(report, templates=templates, limit=limit)

    return _fit(reports, render, COMMENT_LIMIT, templates, as_link(artifact_url))


def render_markdown_of_all(reports: ReportSet, templates: Path | None, limit: int) -> str:
    if reports.single:
        return render_markdown(reports.single, templates, limit)
    return _fit(reports, lambda report, most: render_markdown(report, templates, most), limit, templates, "")


def _fit(
    reports: ReportSet, render: Callable[[Report, int], str], limit: int, overrides: Path | None, link: str
) -> str:
    """The models that changed share the room that the table leaves. Where it is short, the worst get it."""
    templates, rows = TEMPLATES.overridden_by(overrides), models_table(reports)
    changed = {model: report for model, report in models_worst_first(reports).items() if report.has_news}

    def document(views: list[ModelView]) -> str:
        context = {"headline": models_headline(reports), "table": rows, "artifact_url": link}
        return tidy(
            templates.render("models.md.j2", models=views, omitted=len(changed) - len(views), **context)
        )

    while len(document([]).encode()) > limit - _LEAST_BYTES and rows.rows:
        rows = rows.cut(len(rows.rows) // 2)
    views: list[ModelView] = []
    for position, (model, report) in enumerate(changed.items()):
        is_unfolded = position == 0 or (position < _MOST_UNFOLDED and report.verdict in ("error", "fail"))
        view = ModelView(Markup(model), headline(report).word, not is_unfolded, Markup("\n\n.\n\n"))
        room = limit - len(document([*views, view]).encode())
        if room < _LEAST_BYTES:
            break
        text = render(report, max(room // (len(changed) - position), _LEAST_BYTES))
        if len(document([*views, replace(view, text=Markup(text))]).encode()) > limit:
            break
        views.append(replace(view, text=Markup(text)))
    return document(views)

"""index.html: a row for each model, which leads to its report."""

from pathlib import Path

from markupsafe import Markup

from nsreport.rendering.html.page import TEMPLATES
from nsreport.rendering.sections.headline import headline
from nsreport.rendering.sections.models import models_headline, models_table, models_worst_first
from nsreport.report.report_set import ReportSet


def render_index(reports: ReportSet, templates: Path | None = None) -> str:
    loaded = TEMPLATES.overridden_by(templates)
    return loaded.render(
        "index.html.j2",
        name=reports.name,
        headline=models_headline(reports),
        table=models_table(reports),
        models=[(model, headline(report)) for model, report in models_worst_first(reports).items()],
        style=Markup(loaded.source("page/style.css")),
    )

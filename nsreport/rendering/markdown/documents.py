"""comment.md and report.md: what goes in, and what gives way when there is no room."""

import re
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from urllib.parse import quote

from markupsafe import Markup

from nsreport.errors import ReportError
from nsreport.rendering.markdown import gfm
from nsreport.rendering.markdown.advice import load_advice
from nsreport.rendering.sections.section import Section, cut_all, figure, table
from nsreport.rendering.templating import Templates
from nsreport.rendering.view import RunView, view_of
from nsreport.report import notation
from nsreport.report.schema import Report
from nsreport.wording import name

# GitHub's limit, less room for the hidden marker. Counted in UTF-8 bytes, which are never fewer.
COMMENT_LIMIT = 65_536 - 1_000

TEMPLATES = Templates({"cell": gfm.cell, "block": gfm.block}, finalize=gfm.inline)


def render_comment(
    report: Report,
    *,
    artifact_url: str | None = None,
    templates: Path | None = None,
    limit: int = COMMENT_LIMIT,
) -> str:
    return _fit("comment.md.j2", report, templates, limit, (10, 5, 3, 1), as_link(artifact_url))


def as_link(url: str | None) -> str:
    return Markup(quote(url, safe=":/?=&%#")) if url and re.match("https?://", url) else ""


def render_markdown(report: Report, templates: Path | None = None, limit: int | None = None) -> str:
    """`limit` counts UTF-8 bytes."""
    return _fit("report.md.j2", report, templates, limit, (None, 2000, 500, 100, 20, 5, 1), "")


def _fit(
    template: str,
    report: Report,
    overrides: Path | None,
    limit: int | None,
    row_limits: Sequence[int | None],
    link: str,
) -> str:
    """Renders with ever fewer rows until it fits, so that nothing is cut inside a table or a fold."""
    templates, advice = TEMPLATES.overridden_by(overrides), load_advice(overrides)
    for most in row_limits:
        view = view_of(report, advice, most)
        notes = view.notes + cut_all(
            [Section("Team notes", block=report.team_notes)] if report.team_notes else [], most
        )
        context = vars(view) | {
            "artifact_url": link,
            "is_pass": report.verdict == "pass",
            "notes": notes,
            "layers": partial(_layers, most),
        }
        text = tidy(templates.render(template, **context))
        if limit is None or len(text.encode()) <= limit:
            return text
    text = tidy(templates.render("headline.md.j2", **context))
    if limit is not None and len(text.encode()) > limit:
        raise ReportError(f"Not even the report's headline fits in {limit:,} bytes. Allow more.")
    return text


def _layers(most: int | None, view: RunView) -> list[Section]:
    rows = [
        [
            name(layer.name),
            layer.kind,
            notation.storage(layer),
            notation.weight_sqnr(layer),
            *notation.layer_sqnrs(layer),
            *("" if part is None else notation.percent(part, 1) for part in (layer.harm, layer.share)),
        ]
        for layer in (view.run.current.layers if view.run.current else [])
    ]
    titles = ("Weights, dB", "Local, dB", "Cumulative, dB", "Harm", "Share")
    return cut_all(table("Layers", ["Layer", "Kind", "Stored as", *map(figure, titles)], rows), most)


def tidy(text: str) -> str:
    return re.sub(r"\n{3,}", "\n\n", text).strip() + "\n"

"""report.html."""

from pathlib import Path

from markupsafe import escape

from nsreport.rendering.documents import render_markdown
from nsreport.schema import Report


def render_html(report: Report, templates: Path | None = None) -> str:
    return f"<!doctype html><meta charset=utf-8><pre>{escape(render_markdown(report, templates))}</pre>\n"

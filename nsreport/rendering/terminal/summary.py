"""The short summary of a report."""

import sys
from dataclasses import replace
from pathlib import Path

import click

from nsreport.rendering.sections import overview
from nsreport.rendering.sections.headline import Headline
from nsreport.rendering.sections.models import models_headline, models_table, models_worst_first
from nsreport.rendering.sections.section import Section, cut_all, listing
from nsreport.rendering.terminal.tables import table_lines
from nsreport.rendering.text import pieces, visible_lines, without_workflow_commands
from nsreport.rendering.view import view_of
from nsreport.report.report_set import ReportSet
from nsreport.report.schema import Report
from nsreport.wording import visible

_COLOURS = {"pass": "green", "warn": "yellow", "fail": "red", "error": "red"}
_ROWS = 5


def print_summary(report: Report, out: Path | None = None) -> None:
    view = view_of(report, most=_ROWS)
    _print_headline(view.headline)
    _print_section(replace(view.reasons, title=""))
    sections = [*overview.errors(report), *view.backends]
    notes = overview.notes(report)
    for run in view.runs[:1]:
        sections += [Section(f"On {run.backend}")] if view.backends else []
        rest = [] if run.run.change and run.run.change.culprits else run.changes
        first = [Section("First", paragraphs=[run.first_step])] if run.first_step else []
        sections += run.figures + run.culprits + run.leaders + run.findings[:3] + (run.restoring or first)
        sections += run.repair + run.examples + rest + run.tradeoffs
        notes += run.run.current.notes if run.run.current else []
    for section in [*sections, *view.doubts, *cut_all(listing("Notes", notes), _ROWS)]:
        _print("")
        _print_section(section)
    closing = [_sentence(run.coverage) for run in view.runs[:1]]
    closing += [f"Report: {visible(str(Path(out) / 'report.html'))}"] if out else []
    if closing:
        _print("\n" + "\n".join(closing))


def print_summary_of_all(reports: ReportSet, out: Path) -> None:
    """The table comes last, where a terminal leaves it in view."""
    if reports.single:
        return print_summary(reports.single, out)
    for model, report in models_worst_first(reports).items():
        if report.has_news:
            print_summary(report, out / model)
            _print("")
    _print_headline(models_headline(reports))
    _print_section(replace(models_table(reports), title=""))
    return _print(f"\nReport: {visible(str(out / 'index.html'))}")


def _print_headline(top: Headline) -> None:
    title = " · ".join(filter(None, [f"{top.word}: {top.sentence}", *top.qualifiers, top.report_name]))
    _print(_sentence(title), bold=True, colour=_COLOURS[top.verdict])


def _print_section(section: Section) -> None:
    if section.title:
        _print(_sentence(section.title) + (f" ({section.badge})" if section.badge else ""), bold=True)
    lines = [_sentence(paragraph) for paragraph in section.paragraphs]
    lines += [f"- {_sentence(bullet)}" for bullet in section.bullets]
    lines += table_lines(section)
    lines += [f"… and {section.omitted:,} more"] if section.omitted else []
    lines += visible_lines(section.block).split("\n") if section.block else []
    lines += [_sentence(section.footnote)] if section.footnote else []
    for line in lines:
        _print(f"  {line}")


def _sentence(text: str) -> str:
    """Names keep their backticks, as a layer may be called `0` or `output`."""
    return "".join(f"`{part}`" if is_name else part for is_name, part in pieces(text))


def _print(text: str, *, bold: bool = False, colour: str | None = None) -> None:
    # Lines are never wrapped here, as a wrap could bring `::` to the start of one.
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
    text = without_workflow_commands(text).replace("−", "-").encode(encoding, "replace").decode(encoding)
    click.secho(text, bold=bold or None, fg=colour)

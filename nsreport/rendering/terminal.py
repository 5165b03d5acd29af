"""Progress and the short summary."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import click
from rich.console import Console
from rich.table import Table
from rich.text import Text

from nsreport.judging.news import has_news
from nsreport.progress import Progress, silent
from nsreport.rendering.sections import diagnosis, overview, results, tradeoffs
from nsreport.rendering.sections.headline import headline
from nsreport.rendering.sections.leading import worst_first
from nsreport.rendering.sections.models import models_headline, models_table, models_worst_first
from nsreport.rendering.sections.section import Bar, Cell, Section, cut_all, listing
from nsreport.rendering.text import pieces, plain, visible_lines, without_workflow_commands
from nsreport.report.report_set import ReportSet
from nsreport.report.schema import Report, Run
from nsreport.wording import name, visible

_COLOURS = {"pass": "green", "warn": "yellow", "fail": "red", "error": "red"}
_ROWS = 5
_NEVER_WRAPS = 1_000_000


@contextmanager
def show_progress() -> Iterator[Progress]:
    """One line on stderr that vanishes at the end; nothing where stderr is not a terminal."""
    if not sys.stderr.isatty():
        yield silent
        return
    from rich import progress

    display = progress.Progress(
        progress.SpinnerColumn(),
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeElapsedColumn(),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
    )

    def report(stage: str, done: int, total: int) -> None:
        shown = [(task.description, task.total) for task in display.tasks]
        if shown != [(visible(stage), total or None)]:
            for task_id in display.task_ids:
                display.remove_task(task_id)
            display.add_task(visible(stage), total=total or None)
        display.update(display.task_ids[0], completed=done)

    with display:
        yield report


def print_summary(report: Report, out: Path | None = None) -> None:
    top = headline(report)
    title = " · ".join(filter(None, [f"{top.word}: {top.sentence}", *top.qualifiers, top.report_name]))
    _print(_sentence(title), bold=True, colour=_COLOURS[report.verdict])
    _print_section(Section("", bullets=overview.reasons(report)).cut(2 * _ROWS))
    sections = [*overview.errors(report), *cut_all(overview.backends(report), 4 * _ROWS)]
    run = next((run for run in worst_first(report) if run.current), None)
    if run:
        sections += [Section(f"On {name(run.backend)}")] if len(report.runs) > 1 else []
        sections += cut_all(_diagnosis(run), _ROWS) + tradeoffs.in_brief(run, None)
    sections += cut_all(listing("Some layer figures are in doubt", overview.doubts(report)), _ROWS)
    sections += cut_all(
        listing("Notes", overview.notes(report) + (run.current.notes if run and run.current else [])), _ROWS
    )
    for section in sections:
        _print("")
        _print_section(section)
    closing = [_sentence(results.key_figures(run)), _sentence(results.coverage(run))] if run else []
    if out:
        closing.append(f"Report: {visible(str(Path(out) / 'report.html'))}")
    if closing:
        _print("\n" + "\n".join(filter(None, closing)))


def print_summary_of_all(reports: ReportSet, out: Path) -> None:
    """The table comes last, where a terminal leaves it in view."""
    if reports.single:
        return print_summary(reports.single, out)
    for model, report in models_worst_first(reports).items():
        if has_news(report):
            print_summary(report, out / model)
            _print("")
    top = models_headline(reports)
    title = " · ".join(filter(None, [f"{top.word}: {top.sentence}", *top.qualifiers, top.report_name]))
    _print(_sentence(title), bold=True, colour=_COLOURS[top.verdict])
    _print_section(replace(models_table(reports), title=""))
    return _print(f"\nReport: {visible(str(out / 'index.html'))}")


def _diagnosis(run: Run) -> list[Section]:
    assert run.current
    findings = diagnosis.findings(diagnosis.leading_findings(run)[:3], run.current.flow)
    return [*diagnosis.culprits(run), *findings, *diagnosis.repair(run), *diagnosis.instead_of_culprits(run)]


def _print_section(section: Section) -> None:
    if section.title:
        _print(_sentence(section.title) + (f" ({section.badge})" if section.badge else ""), bold=True)
    lines = [_sentence(paragraph) for paragraph in section.paragraphs]
    lines += [f"- {_sentence(bullet)}" for bullet in section.bullets]
    lines += _table_lines(section)
    lines += [f"… and {section.omitted:,} more"] if section.omitted else []
    lines += visible_lines(section.block).split("\n") if section.block else []
    lines += [_sentence(section.footnote)] if section.footnote else []
    for line in lines:
        _print(f"  {line}")


def _table_lines(section: Section) -> list[str]:
    if not section.rows:
        return []
    table = Table(box=None, pad_edge=False)
    for column in section.columns:
        table.add_column(Text(column.title), justify="right" if column.numeric else "left", no_wrap=True)
    for row in section.rows:
        table.add_row(*(Text(_cell(cell)) for cell in row))
    lines = Console(width=_NEVER_WRAPS, height=1).render_lines(table, pad=False)
    return ["".join(segment.text for segment in line).rstrip() for line in lines]


def _sentence(text: str) -> str:
    """Names keep their backticks, as a layer may be called `0` or `output`."""
    return "".join(f"`{part}`" if is_name else part for is_name, part in pieces(text))


def _cell(cell: Cell) -> str:
    return f"{cell.letters} {cell.label}" if isinstance(cell, Bar) else plain(cell)


def _print(text: str, *, bold: bool = False, colour: str | None = None) -> None:
    # Lines are never wrapped here, as a wrap could bring `::` to the start of one.
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
    text = without_workflow_commands(text).replace("−", "-").encode(encoding, "replace").decode(encoding)
    click.secho(text, bold=bold or None, fg=colour)

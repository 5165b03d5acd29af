"""Writes the four files so that, wherever it stops, those in the folder are all of one report."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from nsreport.errors import ReportError
from nsreport.rendering.html.page import render_html
from nsreport.rendering.markdown.documents import render_comment, render_markdown
from nsreport.report.file import cannot_write, read_report, report_json, write_atomically
from nsreport.report.masked import masked
from nsreport.report.schema import Report

_RENDERERS: dict[str, Callable[..., str]] = {
    "comment.md": render_comment,
    "report.md": render_markdown,
    "report.html": render_html,
}


def write_reports(report: Report, out: Path, templates: Path | None = None) -> None:
    """A broken template raises, but only once the built-in one has stood in: no measurement is lost."""
    report, out = masked(report), Path(out)
    failures = []
    try:
        out.mkdir(parents=True, exist_ok=True)
        with _locked(out):
            for file_name in _RENDERERS:
                (out / file_name).unlink(missing_ok=True)
            _write_json(report, out / "report.json")
            for file_name, render in _RENDERERS.items():
                try:
                    text = render(report, templates=templates)
                except ReportError as failure:
                    failures.append(failure)
                    text = render(report, templates=None)
                write_atomically(out / file_name, text)
    except OSError as error:
        raise cannot_write(out, error) from None
    if failures:
        raise failures[0]


def _write_json(report: Report, path: Path) -> None:
    """When a report is rendered in place, the file there may be the only copy of its figures."""
    try:
        there = masked(read_report(path))
    except ReportError:
        there = None
    if there == report:
        return
    if there is None or there.replace(team_notes=report.team_notes) != report:
        path.unlink(missing_ok=True)
    write_atomically(path, report_json(report))


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """Two runs that write to one folder take turns, where the system can lock a folder."""
    if sys.platform == "win32":
        yield
        return
    import fcntl

    descriptor = os.open(folder, os.O_RDONLY)
    try:
        with suppress(OSError):
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)

"""How a command that makes a report ends."""

import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import NoReturn

from nsreport.publishing import publish
from nsreport.rendering.terminal import print_summary, print_summary_of_all
from nsreport.report.masked import masked
from nsreport.report.report_set import ReportSet
from nsreport.report.schema import EXIT_CODES, Report


def finish(report: Report, out: Path, templates: str | None) -> NoReturn:
    try:
        report = publish(report, out, Path(templates) if templates else None)
    except Exception:
        # On a full disk the terminal is the only place left for the figures.
        print_summary(masked(report))
        raise
    finish_all(ReportSet.of(report), out)


def finish_all(reports: ReportSet, out: Path) -> NoReturn:
    """For reports whose files are written already."""
    with redirect_stdout(sys.stderr if reports.verdict == "error" else sys.stdout):
        print_summary_of_all(reports, out)
    sys.exit(EXIT_CODES[reports.verdict])

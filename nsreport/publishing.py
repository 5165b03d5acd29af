"""The output folder, which never keeps an earlier run's verdict."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from nsreport.errors import NsreportError, ReportError, describe_failure
from nsreport.report.file import REPORT_FILES, write_atomically
from nsreport.report.masked import masked
from nsreport.report.report_set import INDEX_FILE, ReportSet, read_index, write_index
from nsreport.report.schema import Reason, Report
from nsreport.workers.interrupts import uninterrupted


def error_report(message: str, like: Report | None = None) -> Report:
    """A report of a run that failed. It keeps whatever `like` has measured or recorded."""
    report = like or Report(verdict="error", runs=[])
    reasons = [Reason(code="not-measured", verdict="error", text=message), *report.reasons]
    return report.replace(verdict="error", error=message, reasons=reasons)


def report_paths(out: Path, models: Iterable[str] = ()) -> set[Path]:
    """Each report.json that a run into `out` writes or removes."""
    return {(out / model / "report.json").resolve() for model in ("", *models, *_indexed_models(out))}


def refuse_to_replace(stored: Iterable[Path], out: Path, models: Iterable[str] = ()) -> None:
    """`stored` are the reports that a run is judged against."""
    replaced = report_paths(out, models)
    for path in stored:
        if path.resolve() in replaced:
            raise ReportError(
                f"`{path}` is to be judged against, but this run would replace it. "
                "Copy it elsewhere first, or choose another `--out`."
            )


def clear(out: Path, keep_models: bool = False) -> None:
    """Runs before the work starts, since a run that is killed outright cannot do it afterwards."""
    try:
        out.mkdir(parents=True, exist_ok=True)
        for model in () if keep_models else _indexed_models(out):
            _remove_reports(out / model)
        _remove_reports(out)
    except OSError as error:
        raise ReportError(f"Cannot write to `{out}`: {error.strerror}. Choose another `--out`.") from error


def publish_all(reports: ReportSet, out: Path, templates: Path | None = None) -> ReportSet:
    """Gives the reports as written."""
    written = {model: publish(report, out / model, templates) for model, report in reports.reports.items()}
    reports = ReportSet(reports.name, written)
    return reports if reports.single else publish_rest(reports, out, templates)


def publish_rest(reports: ReportSet, out: Path, templates: Path | None = None) -> ReportSet:
    """Writes what covers several models, and the files of any model that has none."""
    reports = reports.map(masked)
    with uninterrupted():
        for model, report in reports.reports.items():
            if not (out / model / "report.json").exists():
                publish(report, out / model)
        _remove_reports(out)
        write_index(out, reports.name, reports.reports)
        try:
            _write_overview(reports, out, templates)
        except ReportError:
            _write_overview(reports, out, None)
            # A model's own error already tells of a template that it shares.
            if reports.verdict != "error":
                raise
    return reports


def publish(report: Report, out: Path, templates: Path | None = None) -> Report:
    """Writes all four files or none, and gives the report as written.

    Where the user's templates fail, the figures are kept in an error report made with the built-in ones.
    """
    report = masked(report)
    if templates is not None:
        try:
            return _write(report, out, templates)
        except NsreportError as error:
            report = report if report.error else error_report(describe_failure(error), report)
    return _write(report, out, None)


@contextmanager
def reporting_failure(out: Path, name: str = "nsreport") -> Iterator[None]:
    """Leaves an error report in `out` if the block raises."""
    try:
        yield
    except KeyboardInterrupt:
        leave_error("The run was interrupted before it had a result.", out, name)
        raise
    except Exception as error:
        leave_error(describe_failure(error), out, name)
        raise


def leave_error(message: str, out: Path, name: str) -> None:
    """Under the run's name, so that its comment replaces the one that passed."""
    # The first failure is the one to tell.
    with suppress(NsreportError, OSError):
        clear(out)
        publish(error_report(message, Report(verdict="error", runs=[], name=name)), out)


def _write(report: Report, out: Path, templates: Path | None) -> Report:
    from nsreport.rendering import write_reports

    with uninterrupted():
        try:
            _remove_index(out)
            write_reports(report, out, templates)
        except Exception:
            with suppress(OSError):
                _remove_reports(out)
            raise
    return report


def _write_overview(reports: ReportSet, out: Path, templates: Path | None) -> None:
    from nsreport.rendering import render_comment_of_all, render_index

    write_atomically(out / "comment.md", render_comment_of_all(reports, templates=templates))
    write_atomically(out / "index.html", render_index(reports, templates))


def _indexed_models(out: Path) -> list[str]:
    with suppress(ReportError):
        return index.models if (index := read_index(out)) else []
    return []


def _remove_index(out: Path) -> None:
    """An index.html without our index beside it is someone else's."""
    if (out / INDEX_FILE).exists():
        for name in ("index.html", INDEX_FILE):
            (out / name).unlink(missing_ok=True)


def _remove_reports(out: Path) -> None:
    _remove_index(out)
    for name in REPORT_FILES:
        (out / name).unlink(missing_ok=True)

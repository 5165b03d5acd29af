"""The output folder, which never keeps an earlier run's verdict."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from nsreport.errors import NsreportError, ReportError, describe_failure
from nsreport.report.file import REPORT_FILES
from nsreport.report.schema import Reason, Report
from nsreport.workers.interrupts import uninterrupted


def error_report(message: str, like: Report | None = None) -> Report:
    """A report of a run that failed. It keeps whatever `like` has measured or recorded."""
    report = like or Report(verdict="error", runs=[])
    reasons = [Reason(code="not-measured", verdict="error", text=message), *report.reasons]
    return report.replace(verdict="error", error=message, reasons=reasons)


def refuse_to_replace(stored: Iterable[Path], out: Path) -> None:
    """`stored` are the reports that a run is judged against."""
    for path in stored:
        if path.resolve() == (out / "report.json").resolve():
            raise ReportError(
                f"`{path}` is to be judged against, but this run would replace it. "
                "Copy it elsewhere first, or choose another `--out`."
            )


def clear(out: Path) -> None:
    """Runs before the work starts, since a run that is killed outright cannot do it afterwards."""
    try:
        out.mkdir(parents=True, exist_ok=True)
        _remove_reports(out)
    except OSError as error:
        raise ReportError(f"Cannot write to `{out}`: {error.strerror}. Choose another `--out`.") from error


def publish(report: Report, out: Path, templates: Path | None = None) -> Report:
    """Writes all four files or none, and gives the report as written.

    Where the user's templates fail, the figures are kept in an error report made with the built-in ones.
    """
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
            write_reports(report, out, templates)
        except Exception:
            with suppress(OSError):
                _remove_reports(out)
            raise
    return report


def _remove_reports(out: Path) -> None:
    for name in REPORT_FILES:
        (out / name).unlink(missing_ok=True)

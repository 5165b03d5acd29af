"""`--anchor`: a second, older model to judge against, so that small drops cannot add up unseen."""

from collections.abc import Sequence

from nsreport.base.checkout import resolve_commit
from nsreport.base.commits import Commits
from nsreport.base.previous import describe_commit, with_notes
from nsreport.base.stored_report import StoredReport, read_stored
from nsreport.config.options import Options
from nsreport.config.stored import names_a_report
from nsreport.errors import NsreportError
from nsreport.report.schema import Base, MeasuredAnchor, MeasuredRun, Report
from nsreport.workers.processes import Workers


def find_anchor(options: Options) -> Base | StoredReport | None:
    if options.anchor is None:
        return None
    if names_a_report(options.anchor):
        return read_stored("--anchor", options.anchor, options)
    return Base(ref=options.anchor, commit=resolve_commit(options.anchor, "--anchor"))


def add_anchor(
    report: Report,
    heads: Sequence[MeasuredRun],
    anchor: Base | StoredReport,
    workers: Workers,
    commits: Commits,
) -> tuple[Report, list[MeasuredRun]]:
    """An anchor that fails leaves the judgement against the previous model as it is."""
    try:
        if isinstance(anchor, StoredReport):
            found = [
                MeasuredAnchor(measurement=run.current, machine=run.machine) if run else MeasuredAnchor()
                for run in anchor.runs_for(heads, report.inputs, workers.options)
            ]
        else:
            report, found = _measure(report, heads, anchor, workers, commits)
    except NsreportError as error:
        found = [MeasuredAnchor(error=str(error))] * len(heads)
    return report, [run.replace(anchor=each) for run, each in zip(heads, found, strict=True)]


def _measure(
    report: Report, heads: Sequence[MeasuredRun], anchor: Base, workers: Workers, commits: Commits
) -> tuple[Report, list[MeasuredAnchor]]:
    workers.progress("Checking out the anchor commit", 0, 0)
    checkout = commits.checkout(anchor.commit, "anchor")
    results = commits.measure(workers, checkout, heads)
    report = with_notes(report.replace(anchor=describe_commit(anchor, results)), results)
    return report, [
        MeasuredAnchor(measurement=each.previous, reference_drift=each.drift, error=each.error or each.leak)
        for each in results
    ]

"""The previous model: the same specs at the commit of `--base-ref`, or the report of `--previous`."""

import re
from collections.abc import Sequence
from pathlib import Path

from nsreport.base.checkout import resolve_commit
from nsreport.base.commits import Commits
from nsreport.base.gate_changes import gate_changes
from nsreport.base.result import BaseResult
from nsreport.base.stored_report import StoredReport, read_stored
from nsreport.config.options import Options
from nsreport.errors import ReportError
from nsreport.report.schema import Base, MeasuredRun, Report
from nsreport.workers.processes import Workers

_DEPENDENCY_FILE = re.compile(
    r"(.*/)?(pyproject\.toml|setup\.(py|cfg)|Pipfile(\.lock)?|(poetry|uv|pdm|pixi)\.lock|pylock[^/]*\.toml"
    r"|pixi\.toml|(environment|conda-lock)[^/]*\.ya?ml|[^/]*(requirements|constraints)[^/]*(/[^/]+)?\.(txt|in))"
)


def find_previous(options: Options) -> Base | StoredReport | None:
    if options.previous:
        return read_stored("--previous", options.previous, options)
    return Base(ref=options.base_ref, commit=resolve_commit(options.base_ref)) if options.base_ref else None


def add_stored(
    report: Report, heads: Sequence[MeasuredRun], stored: StoredReport, options: Options
) -> list[MeasuredRun]:
    try:
        found = stored.runs_for(heads, report.inputs, options)
    except ReportError as error:
        # Like a base that cannot be built, so that a change of inputs can be accepted and merged.
        return [run.replace(base_error=str(error)) for run in heads]
    return [
        run.replace(previous=old.current, previous_machine=old.machine) if old and run.current else run
        for run, old in zip(heads, found, strict=True)
    ]


def add_base(
    report: Report, heads: Sequence[MeasuredRun], workers: Workers, commits: Commits, config: Path | None
) -> tuple[Report, list[MeasuredRun]]:
    """Gives each measured run its previous model. `report.base` names the commit."""
    assert report.base is not None
    workers.progress("Checking out the base commit", 0, 0)
    checkout = commits.checkout(report.base.commit, "base")
    results = commits.measure(workers, checkout, heads)
    runs = [
        run.replace(
            previous=each.previous,
            reference_drift=each.drift,
            base_error=each.error,
            error=run.error or each.leak,
        )
        for run, each in zip(heads, results, strict=True)
    ]
    base = describe_commit(report.base, results)
    base = base.replace(
        gate_changes=gate_changes(checkout, workers.options, config, is_new=base.missing is not None),
        changed_dependency_files=sorted(filter(_DEPENDENCY_FILE.fullmatch, checkout.changed)),
    )
    return with_notes(report.replace(base=base), results), runs


def describe_commit(base: Base, results: Sequence[BaseResult]) -> Base:
    return base.replace(
        missing=next((each.missing for each in results if each.missing), None),
        shared_models=list(dict.fromkeys(name for each in results for name in each.shared)),
    )


def with_notes(report: Report, results: Sequence[BaseResult]) -> Report:
    notes = [*report.notes, *(note for each in results for note in each.notes)]
    return report.replace(notes=list(dict.fromkeys(notes)))

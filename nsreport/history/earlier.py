"""Finds and measures the earlier models. The previous one and the anchor may each be a commit or a report."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from nsreport.config.command import command_for
from nsreport.config.options import Options
from nsreport.config.stored import names_a_report
from nsreport.errors import NsreportError
from nsreport.history.checkout.tree import CommitRole, resolve_commit
from nsreport.history.commits import Commits
from nsreport.history.configurations import gate_changes, held_to_the_base, options_at
from nsreport.history.stored_report import StoredReport, read_stored
from nsreport.report.schema import Base, EarlierRole, MeasuredEarlier, MeasuredRun, Report
from nsreport.workers.processes import Workers

_DEPENDENCY_FILE = re.compile(
    r"(.*/)?(pyproject\.toml|setup\.(py|cfg)|Pipfile(\.lock)?|(poetry|uv|pdm|pixi)\.lock|pylock[^/]*\.toml"
    r"|pixi\.toml|(environment|conda-lock)[^/]*\.ya?ml|[^/]*(requirements|constraints)[^/]*(/[^/]+)?\.(txt|in))"
)
COMMIT_ROLES: dict[EarlierRole, CommitRole] = {"previous": "base", "anchor": "anchor"}


@dataclass(frozen=True)
class History:
    asked: Options
    config: Path | None
    sources: Mapping[EarlierRole, Base | StoredReport]

    @classmethod
    def find(cls, options: Options, config: Path | None) -> "History":
        """Resolves refs and reads stored reports, before any of the user's code can change them."""
        sources: dict[EarlierRole, Base | StoredReport] = {}
        if options.previous:
            sources["previous"] = read_stored("--previous", options.previous, options)
        elif options.base_ref:
            sources["previous"] = Base(ref=options.base_ref, commit=resolve_commit(options.base_ref))
        if options.anchor and names_a_report(options.anchor):
            sources["anchor"] = read_stored("--anchor", options.anchor, options)
        elif options.anchor:
            sources["anchor"] = Base(ref=options.anchor, commit=resolve_commit(options.anchor, "--anchor"))
        return cls(options, config, sources)

    def options(self) -> Options:
        """Those that were asked for, with what the base's gate adds."""
        base = self.sources.get("previous")
        return held_to_the_base(self.asked, self.config, base.commit if isinstance(base, Base) else None)

    def name_in(self, report: Report) -> Report:
        """A branch moves on, so the report's command names the commit."""
        keys = {"previous": "base_ref", "anchor": "anchor"}
        commits = {keys[role]: each.commit for role, each in self.sources.items() if isinstance(each, Base)}
        for role, each in self.sources.items():
            report = report.with_source(role, each.base if isinstance(each, StoredReport) else each)
        return report.replace(command=command_for(self.asked.replace(**commits), self.config))

    def add_to(
        self, report: Report, runs: Sequence[MeasuredRun], workers: Workers, commits: Commits
    ) -> tuple[Report, Sequence[MeasuredRun]]:
        """One that cannot be had leaves the judgement against the other as it is."""
        for role, source in self.sources.items() if any(run.current for run in runs) else ():
            try:
                if isinstance(source, StoredReport):
                    stored = source.runs_for(runs, report.inputs, workers.options)
                    found = [
                        MeasuredEarlier(measurement=k.current, machine=k.machine) if k else MeasuredEarlier()
                        for k in stored
                    ]
                else:
                    report, runs, found = self._measure(role, source, report, runs, workers, commits)
            except NsreportError as error:
                found = [MeasuredEarlier(error=str(error))] * len(runs)
            runs = [
                run.with_earlier(role, each) if run.current else run
                for run, each in zip(runs, found, strict=True)
            ]
        return report, runs

    def _measure(
        self,
        role: EarlierRole,
        source: Base,
        report: Report,
        heads: Sequence[MeasuredRun],
        workers: Workers,
        commits: Commits,
    ) -> tuple[Report, list[MeasuredRun], list[MeasuredEarlier]]:
        workers.progress(f"Checking out the {COMMIT_ROLES[role]} commit", 0, 0)
        checkout, options = commits.checkout(source.commit, COMMIT_ROLES[role]), workers.options
        own = options.at_base() if role == "previous" else options_at(checkout, self.asked, self.config)
        results = commits.measure(workers, checkout, own, heads)
        source = source.replace(
            missing=next((each.missing for each in results if each.missing), None),
            shared_models=list(dict.fromkeys(name for each in results for name in each.shared)),
            other_inputs=next((each.other_inputs for each in results if each.other_inputs), None),
        )
        if role == "previous":
            source = source.replace(
                gate_changes=gate_changes(
                    checkout, self.asked, self.config, is_new=source.missing is not None
                ),
                changed_dependency_files=sorted(filter(_DEPENDENCY_FILE.fullmatch, checkout.changed)),
            )
        notes = [*report.notes, *(note for each in results for note in each.notes)]
        return (
            report.with_source(role, source).replace(notes=list(dict.fromkeys(notes))),
            [run.replace(error=run.error or each.leak) for run, each in zip(heads, results, strict=True)],
            [
                MeasuredEarlier(measurement=k.previous, reference_drift=k.drift, error=k.error)
                for k in results
            ],
        )

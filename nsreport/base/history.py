"""The earlier models that a run is judged against: the previous one, and the anchor."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from nsreport.base.anchor import add_anchor, find_anchor
from nsreport.base.commits import Commits
from nsreport.base.previous import add_base, add_stored, find_previous
from nsreport.base.stored_report import StoredReport
from nsreport.config.command import command_for
from nsreport.config.options import Options
from nsreport.report.schema import Base, MeasuredRun, Report
from nsreport.workers.processes import Workers


@dataclass(frozen=True)
class History:
    options: Options
    config: Path | None
    previous: Base | StoredReport | None
    anchor: Base | StoredReport | None

    @classmethod
    def find(cls, options: Options, config: Path | None) -> "History":
        """Resolves refs and reads stored reports, before any of the user's code can change them."""
        return cls(options, config, find_previous(options), find_anchor(options))

    def name_in(self, report: Report) -> Report:
        """A branch moves on, so the report's command names the commit."""
        points = {"base_ref": self.previous, "anchor": self.anchor}
        commits = {key: each.commit for key, each in points.items() if isinstance(each, Base)}
        base, anchor = (each.base if isinstance(each, StoredReport) else each for each in points.values())
        command = command_for(self.options.replace(**commits), self.config)
        return report.replace(base=base, anchor=anchor, command=command)

    def add_to(
        self, report: Report, runs: Sequence[MeasuredRun], workers: Workers, commits: Commits
    ) -> tuple[Report, Sequence[MeasuredRun]]:
        if not any(run.current for run in runs):
            return report, runs
        if isinstance(self.previous, StoredReport):
            runs = add_stored(report, runs, self.previous, self.options)
        elif self.previous:
            report, runs = add_base(report, runs, workers, commits, self.config)
        return add_anchor(report, runs, self.anchor, workers, commits) if self.anchor else (report, runs)

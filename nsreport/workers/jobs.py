"""The commands' jobs. The parent process imports them, so each imports its work only in the worker."""

from dataclasses import dataclass
from pathlib import Path

from nsreport.repairing.result import Goal, Tuning
from nsreport.report.schema import Measured, MeasuredRun, Repair, Run, Score
from nsreport.workers.job import Job, Work


@dataclass(frozen=True)
class MeasureHead(Job[MeasuredRun]):
    folder: Path | None
    """Where to leave the reference's results, for another commit's worker."""
    explains: bool

    def load(self) -> Work[MeasuredRun]:
        from nsreport.workers.build_jobs import measure_head

        return lambda loader: measure_head(loader, self.folder, self.explains)


@dataclass(frozen=True)
class Explain(Job[list[Measured]]):
    batches: list[int]
    is_blamed: bool

    def load(self) -> Work[list[Measured]]:
        from nsreport.workers.build_jobs import explain

        return lambda loader: explain(loader, self.batches, self.is_blamed)


@dataclass(frozen=True)
class ScoreSavedResults(Job[list[Score]]):
    folder: Path

    def load(self) -> Work[list[Score]]:
        from nsreport.workers.build_jobs import score_saved_results

        return lambda loader: score_saved_results(loader, self.folder)


@dataclass(frozen=True)
class SuggestRepair(Job[Repair | None]):
    run: Run

    def load(self) -> Work[Repair | None]:
        from nsreport.workers.build_jobs import suggest_repair

        return lambda loader: suggest_repair(loader, self.run)


@dataclass(frozen=True)
class Tune(Job[Tuning]):
    goal: Goal
    together: tuple[tuple[str, ...], ...]

    def load(self) -> Work[Tuning]:
        from nsreport.workers.tune_job import run

        return lambda loader: run(loader, self.goal, self.together)


class ListOps(Job[str]):
    def load(self) -> Work[str]:
        from nsreport.workers.trace_job import run

        return run

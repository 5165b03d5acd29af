"""The commands' jobs. The parent process imports them, so each only names its work."""

from dataclasses import dataclass
from pathlib import Path

from nsreport.repairing.result import Goal, Tuning
from nsreport.report.schema import Measured, MeasuredRun, Repair, Run, Score
from nsreport.workers.job import Job


@dataclass(frozen=True)
class MeasureHead(Job[MeasuredRun]):
    work = "build:measure_head"
    folder: Path | None
    """Where to leave the reference's results, for another commit's worker."""
    explains: bool


@dataclass(frozen=True)
class Explain(Job[list[Measured]]):
    work = "build:explain"
    batches: list[int]
    is_blamed: bool


@dataclass(frozen=True)
class ScoreSavedResults(Job[list[Score]]):
    work = "build:score_saved_results"
    folder: Path


@dataclass(frozen=True)
class SuggestRepair(Job[Repair | None]):
    work = "build:suggest_repair"
    run: Run


@dataclass(frozen=True)
class Tune(Job[Tuning]):
    work = "tune:run"
    goal: Goal
    together: tuple[tuple[str, ...], ...]


class ListOps(Job[str]):
    work = "trace:run"

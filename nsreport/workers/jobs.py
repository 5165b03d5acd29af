"""The commands' jobs. The parent process imports them, so each imports its work only in the worker."""

from dataclasses import dataclass
from pathlib import Path

from nsreport.repairing.result import MixGoal, Mixing, Tuning
from nsreport.report.schema import MeasuredRun, Repair, Run, Score
from nsreport.workers.job import Job, Work


@dataclass(frozen=True)
class MeasureHead(Job[MeasuredRun]):
    sketches: Path | None
    """Where to leave digests of the outputs, for another commit's worker."""

    def load(self) -> Work[MeasuredRun]:
        from nsreport.workers.build_jobs import measure_head

        return lambda bench: measure_head(bench, self.sketches)


@dataclass(frozen=True)
class ScoreSavedResults(Job[list[Score]]):
    folder: Path

    def load(self) -> Work[list[Score]]:
        from nsreport.workers.build_jobs import score_saved_results

        return lambda bench: score_saved_results(bench, self.folder)


@dataclass(frozen=True)
class SuggestRepair(Job[Repair | None]):
    run: Run

    def load(self) -> Work[Repair | None]:
        from nsreport.workers.build_jobs import suggest_repair

        return lambda bench: suggest_repair(bench, self.run)


@dataclass(frozen=True)
class Tune(Job[Tuning]):
    target_db: float
    most_rebuilds: int

    def load(self) -> Work[Tuning]:
        from nsreport.workers.tune_job import run

        return lambda bench: run(bench, self.target_db, self.most_rebuilds)


@dataclass(frozen=True)
class TuneRecipes(Job[Mixing]):
    goal: MixGoal
    together: tuple[tuple[str, ...], ...]

    def load(self) -> Work[Mixing]:
        from nsreport.workers.tune_job import mix_recipes

        return lambda bench: mix_recipes(bench, self.goal, self.together)


class ListOps(Job[str]):
    def load(self) -> Work[str]:
        from nsreport.workers.trace_job import run

        return run

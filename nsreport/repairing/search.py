"""What the two searches of `tune` share: their margin, their rebuilds and their result."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from nsreport.errors import InputError
from nsreport.inputs.batch import Batch
from nsreport.measuring.comparison import Detail
from nsreport.repairing.result import Goal, Outcome, Trial, Tuning
from nsreport.repairing.trials import Trials, gated_db
from nsreport.report.schema import Measurement
from nsreport.runtimes.runtime import Model

# A search aims this far past the target, so that other batches reach it too.
_MARGIN_DB = 0.25


@dataclass(frozen=True)
class Built:
    trial: Trial
    model: Model
    measurement: Measurement

    @classmethod
    def of(cls, name: str, model: Model, found: Measurement, **fields: Any) -> "Built":
        kl = max((output.kl for output in found.outputs if output.kl is not None), default=None)
        size = found.coverage.weight_bytes
        return cls(
            Trial(name=name, weight_bytes=size, sqnr_db=gated_db(found), kl=kl, **fields), model, found
        )


class _Alternate(Sequence[Batch]):
    """Every second batch, read only when it is asked for."""

    def __init__(self, batches: Sequence[Batch], start: int) -> None:
        self._batches, self._indices = batches, range(start, len(batches), 2)

    def __len__(self) -> int:
        return len(self._indices)

    def __getitem__(self, index: Any) -> Any:
        chosen = self._indices[index]
        return self._batches[chosen] if isinstance(chosen, int) else [self._batches[i] for i in chosen]


class Halves:
    """The batches to search on, and those to confirm on."""

    def __init__(self, trials: Trials) -> None:
        if len(trials.loop.batches) < 2:
            raise InputError(
                "`tune` needs two batches or more: it searches on half, and confirms on the rest. "
                "Give more inputs, or a smaller `--batch-size`."
            )
        loops = (replace(trials.loop, batches=_Alternate(trials.loop.batches, start)) for start in (0, 1))
        self.searched, self.held_out = (replace(trials, loop=loop) for loop in loops)

    def confirmed(self, built: Built) -> Trial:
        return built.trial.replace(held_out_db=gated_db(self.held_out.measure(built.model, "outputs")))


class Search:
    def __init__(self, halves: Halves, goal: Goal, starts: list[Trial]) -> None:
        """`starts` are confirmed already."""
        self.halves, self.goal, self.starts = halves, goal, starts
        self.rebuilds: list[Trial] = []
        # What the search's batches flatter a model by is made up for in the margin.
        flattery_db = max(0, *(each.sqnr_db - (each.held_out_db or 0) for each in starts))
        self.margin_db = 0 if goal.target_db is None else _MARGIN_DB + flattery_db
        self.aim_db = (goal.target_db or 0) + self.margin_db

    @property
    def may_rebuild(self) -> bool:
        return len(self.rebuilds) < self.goal.most_rebuilds

    def measure(self, noun: str, model: Model, detail: Detail, **fields: Any) -> Built:
        name = f"{noun} {len(self.rebuilds) + 1}"
        built = Built.of(name, model, self.halves.searched.measure(model, detail), **fields)
        self.rebuilds.append(built.trial)
        return built

    def result(self, chosen: Trial | None, notes: Sequence[str], dead_end: str = "") -> Tuning:
        """`dead_end` says why more rebuilds would not reach the goal."""
        outcome = self._outcome(chosen)
        if outcome == "unreached" and (dead_end or not self.may_rebuild):
            ended = f"The search ended after {self.goal.most_rebuilds} rebuilds; --max-rebuilds allows more."
            notes = [dead_end or ended, *notes]
        return Tuning(
            outcome=outcome,
            goal=self.goal,
            starts=self.starts,
            trials=[chosen if chosen and each.name == chosen.name else each for each in self.rebuilds],
            chosen=chosen,
            margin_db=self.margin_db,
            search_samples=self.halves.searched.samples,
            held_out_samples=self.halves.held_out.samples,
            note=" ".join(notes),
        )

    def _outcome(self, chosen: Trial | None) -> Outcome:
        """Within a size, no single recipe that fits may be better on the held-out batches."""
        target_db, max_bytes = self.goal.target_db, self.goal.max_bytes
        if chosen is None or (target_db is not None and chosen.sqnr_db < target_db):
            return "unreached"
        rivals = [each.held_out_db for each in self.starts if max_bytes and each.weight_bytes <= max_bytes]
        if any(db is not None and (chosen.held_out_db or 0) < db for db in (target_db, *rivals)):
            return "unconfirmed"
        return "already" if chosen in self.starts else "confirmed"

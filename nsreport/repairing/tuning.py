"""Searches for the smallest set of layers, by weight bytes, to keep in float."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, overload

from nsreport.errors import InputError, SpecError
from nsreport.inputs.batch import Batch
from nsreport.repairing.choice import Chooser
from nsreport.repairing.result import Outcome, Trial, Tuning
from nsreport.repairing.trials import IGNORED, Bench, Rebuild, gated_db, still_quantized
from nsreport.report.schema import Measurement
from nsreport.runtimes.runtime import Model
from nsreport.wording import listed

MOST_REBUILDS = 8
# The search aims this far past the target, so that other batches reach it too.
MARGIN_DB = 0.25


class _Alternate(Sequence[Batch]):
    """Every second batch, read only when it is asked for."""

    def __init__(self, batches: Sequence[Batch], start: int) -> None:
        self._batches, self._indices = batches, range(start, len(batches), 2)

    def __len__(self) -> int:
        return len(self._indices)

    @overload
    def __getitem__(self, index: int) -> Batch: ...
    @overload
    def __getitem__(self, index: slice) -> Sequence[Batch]: ...
    def __getitem__(self, index: Any) -> Any:
        chosen = self._indices[index]
        return self._batches[chosen] if isinstance(chosen, int) else [self._batches[i] for i in chosen]


def split_batches(batches: Sequence[Batch]) -> tuple[Sequence[Batch], Sequence[Batch]]:
    """Those to search on, and those to confirm on."""
    if len(batches) < 2:
        raise InputError(
            "`tune` needs two batches or more: it searches on half, and confirms on the rest. "
            "Give more inputs, or a smaller `--batch-size`."
        )
    return _Alternate(batches, 0), _Alternate(batches, 1)


@dataclass(frozen=True)
class _Built:
    trial: Trial
    model: Model
    measurement: Measurement


def tune(
    bench: Bench,
    rebuild: Rebuild,
    batches: Sequence[Batch],
    target_db: float,
    most_rebuilds: int = MOST_REBUILDS,
) -> Tuning:
    searched, held_out = split_batches(batches)
    search = _Search(bench, rebuild, searched, target_db, most_rebuilds)
    start = search.best
    before = bench.measure(start.model, held_out, blame=False)
    # What the search's batches flatter the model by is made up for in the aim.
    search.aim_db += max(start.trial.sqnr_db - gated_db(before), 0)
    if min(start.trial.sqnr_db, gated_db(before)) < target_db:
        search.grow()
        search.shrink(Chooser(start.measurement))
    best = search.best
    after_db = gated_db(before if best is start else bench.measure(best.model, held_out, blame=False))
    outcome: Outcome = "confirmed" if best is not start else "already"
    if best.trial.sqnr_db < target_db:
        outcome = "unreached"
    elif after_db < target_db:
        outcome = "unconfirmed"
    return Tuning(
        outcome=outcome,
        target_db=target_db,
        trials=search.trials,
        chosen=best.trial,
        search_samples=start.measurement.samples,
        held_out_samples=before.samples,
        held_out_before_db=gated_db(before),
        held_out_db=after_db,
        note=search.note(),
        margin_db=search.aim_db - target_db,
    )


class _Search:
    def __init__(
        self, bench: Bench, rebuild: Rebuild, batches: Sequence[Batch], target_db: float, most_rebuilds: int
    ) -> None:
        self._bench, self._rebuild, self._batches = bench, rebuild, batches
        self._most_rebuilds, self._target_db = most_rebuilds, target_db
        self.aim_db = target_db + MARGIN_DB
        self.trials: list[Trial] = []
        self._refused: list[str] = []
        self._stopped = ""
        self.best = self._build([])

    def grow(self) -> None:
        """Adds layers until the aim is met, with fresh shares after each rebuild."""
        latest = self.best
        while latest.trial.sqnr_db < self.aim_db:
            if len(self.trials) > self._most_rebuilds:
                self._stopped = (
                    f"The search ended after {self._most_rebuilds} rebuilds; --max-rebuilds allows more."
                )
                return
            kept = latest.trial.keep_float
            chooser = Chooser(latest.measurement, [*kept, *self._refused])
            more = chooser.in_order(chooser.for_gain(self.aim_db - latest.trial.sqnr_db))
            if not more:
                self._stopped = "No quantized layer is left that the factory will keep in float."
                return
            latest = self._build(chooser.in_order([*kept, *more]))
            if not latest.measurement.coverage.quantized_weights:
                self._stopped = "Going further leaves no weight quantized."
                return
            if latest.trial.sqnr_db > self.best.trial.sqnr_db:
                self.best = latest

    def shrink(self, chooser: Chooser) -> None:
        """Gives back layers while the model is past the aim."""
        while self.best.trial.sqnr_db > self.aim_db and len(self.trials) <= self._most_rebuilds:
            names = chooser.known(self.best.trial.keep_float)
            fewer = chooser.without_spare(names, self.best.trial.sqnr_db - self.aim_db)
            tried = [set(trial.keep_float) for trial in self.trials]
            if chooser.added_bytes(fewer) >= chooser.added_bytes(names) or fewer in tried:
                return
            built = self._build(chooser.in_order(fewer))
            if built.trial.sqnr_db < self.aim_db:
                return
            self.best = built

    def note(self) -> str:
        refused = f"The factory left {listed(self._refused)} quantized." if self._refused else ""
        return " ".join(
            filter(None, [self._stopped if self.best.trial.sqnr_db < self._target_db else "", refused])
        )

    def _build(self, names: list[str]) -> _Built:
        model = self._rebuild(list(names))
        measurement = self._bench.measure(model, self._batches, blame=True)
        refused = still_quantized(measurement, names)
        if names and len(refused) == len(names) and len(self.trials) == 1:
            raise SpecError(IGNORED)
        self._refused += [name for name in refused if name not in self._refused]
        trial = Trial(
            keep_float=names, weight_bytes=measurement.coverage.weight_bytes, sqnr_db=gated_db(measurement)
        )
        self.trials.append(trial)
        return _Built(trial, model, measurement)

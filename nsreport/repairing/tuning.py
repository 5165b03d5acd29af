"""Searches for the smallest set of layers, by weight bytes, to keep in float."""

from dataclasses import dataclass

from nsreport.errors import SpecError
from nsreport.repairing.choice import Chooser
from nsreport.repairing.result import Goal, Outcome, Trial, Tuning
from nsreport.repairing.trials import IGNORED, MARGIN_DB, Rebuild, Trials, still_quantized, trial_of
from nsreport.report.schema import Measurement
from nsreport.runtimes.runtime import Model
from nsreport.wording import listed


@dataclass(frozen=True)
class _Built:
    trial: Trial
    model: Model
    measurement: Measurement


def tune(trials: Trials, rebuild: Rebuild, target_db: float, most_rebuilds: int = 8) -> Tuning:
    searched, held_out = trials.split()
    search = _Search(searched, rebuild, target_db, most_rebuilds)
    start = search.best
    before = held_out.confirmed(start.trial, start.model)
    # What the search's batches flatter the model by is made up for in the aim.
    search.aim_db += max(before.sqnr_db - (before.held_out_db or 0), 0)
    if min(before.sqnr_db, before.held_out_db or 0) < target_db:
        search.grow()
        search.shrink(Chooser(start.measurement))
    chosen = before if search.best is start else held_out.confirmed(search.best.trial, search.best.model)
    outcome: Outcome = "already" if chosen is before else "confirmed"
    if chosen.sqnr_db < target_db:
        outcome = "unreached"
    elif (chosen.held_out_db or 0) < target_db:
        outcome = "unconfirmed"
    return Tuning(
        outcome=outcome,
        goal=Goal(target_db=target_db, most_rebuilds=most_rebuilds),
        starts=[before],
        trials=[chosen if each.name == chosen.name else each for each in search.trials[1:]],
        chosen=chosen,
        margin_db=search.aim_db - target_db,
        search_samples=searched.samples,
        held_out_samples=held_out.samples,
        note=search.note(),
    )


class _Search:
    def __init__(self, searched: Trials, rebuild: Rebuild, target_db: float, most_rebuilds: int) -> None:
        self._searched, self._rebuild = searched, rebuild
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
        measurement = self._searched.measure(model, "blame")
        refused = still_quantized(measurement, names)
        if names and len(refused) == len(names) and len(self.trials) == 1:
            raise SpecError(IGNORED)
        self._refused += [name for name in refused if name not in self._refused]
        trial = trial_of(
            f"rebuild {len(self.trials)}" if self.trials else "as it is", measurement, keep_float=names
        )
        self.trials.append(trial)
        return _Built(trial, model, measurement)

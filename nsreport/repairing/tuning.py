"""Searches for the smallest set of layers, by weight bytes, to keep in float."""

from nsreport.errors import SpecError
from nsreport.repairing.choice import Chooser
from nsreport.repairing.result import Goal, Tuning
from nsreport.repairing.search import Built, Halves, Search
from nsreport.repairing.trials import IGNORED, Rebuild, Trials, still_quantized
from nsreport.wording import listed


def tune(trials: Trials, rebuild: Rebuild, target_db: float, most_rebuilds: int = 8) -> Tuning:
    halves, model = Halves(trials), rebuild([])
    start = Built.of("as it is", model, halves.searched.measure(model, "layers"))
    search = _FloatSearch(halves, Goal(target_db=target_db, most_rebuilds=most_rebuilds), start, rebuild)
    (before,), dead_end = search.starts, ""
    if min(before.sqnr_db, before.held_out_db or 0) < target_db:
        dead_end = search.grow()
        search.shrink(Chooser(start.measurement))
    chosen = before if search.best is start else halves.confirmed(search.best)
    notes = [f"The factory left {listed(search.refused)} quantized."] if search.refused else []
    return search.result(chosen, notes, dead_end)


class _FloatSearch(Search):
    def __init__(self, halves: Halves, goal: Goal, start: Built, rebuild: Rebuild) -> None:
        super().__init__(halves, goal, [halves.confirmed(start)])
        self.best, self._rebuild = start, rebuild
        self.refused: list[str] = []

    def grow(self) -> str:
        """Adds layers until the aim is met, with fresh harms after each rebuild. Says why it cannot go on."""
        latest = self.best
        while latest.trial.sqnr_db < self.aim_db and self.may_rebuild:
            kept = latest.trial.keep_float
            chooser = Chooser(latest.measurement, [*kept, *self.refused])
            more = chooser.in_order(chooser.for_gain(self.aim_db - latest.trial.sqnr_db))
            if not more:
                return "No quantized layer is left that the factory will keep in float."
            latest = self._build(chooser.in_order([*kept, *more]))
            if not latest.measurement.coverage.quantized_weights:
                return "Going further leaves no weight quantized."
            if latest.trial.sqnr_db > self.best.trial.sqnr_db:
                self.best = latest
        return ""

    def shrink(self, chooser: Chooser) -> None:
        """Gives back layers while the model is past the aim."""
        while self.best.trial.sqnr_db > self.aim_db and self.may_rebuild:
            names = chooser.known(self.best.trial.keep_float)
            fewer = chooser.without_spare(names, self.best.trial.sqnr_db - self.aim_db)
            tried = [set(trial.keep_float) for trial in (*self.starts, *self.rebuilds)]
            if chooser.added_bytes(fewer) >= chooser.added_bytes(names) or fewer in tried:
                return
            built = self._build(chooser.in_order(fewer))
            if built.trial.sqnr_db < self.aim_db:
                return
            self.best = built

    def _build(self, names: list[str]) -> Built:
        built = self.measure("rebuild", self._rebuild(list(names)), "layers", keep_float=names)
        refused = still_quantized(built.measurement, names)
        if len(refused) == len(names) and len(self.rebuilds) == 1:
            raise SpecError(IGNORED)
        self.refused += [name for name in refused if name not in self.refused]
        return built

"""A recipe for each layer. A mix's error is about the sum of its layers' harms, so it is a knapsack."""

from bisect import bisect_right
from collections.abc import Callable, Mapping, Sequence

from nsreport.errors import ComparisonError, SpecError
from nsreport.repairing.knapsack import Frontier
from nsreport.repairing.layer_groups import costs_of, find_groups
from nsreport.repairing.result import Goal, Trial, Tuning
from nsreport.repairing.search import Built, Halves, Search
from nsreport.repairing.trials import Trials
from nsreport.report.schema import Measurement
from nsreport.report.sums import sqnr_db
from nsreport.runtimes.runtime import Model
from nsreport.wording import listed

# A mix this near the aim, or any that reaches it after so many rebuilds, is not worth another.
_NEAR_DB, _ENOUGH_REBUILDS = 0.25, 3
_NO_HARMS = "The layers' harms could not be measured, so their local errors stood in."
_IGNORED = (
    "The factory ignores `recipe_of`: it built the recipe `{}` throughout, in place of the mix. It gets a "
    "dict from each layer's name to its recipe's name, and must quantize each layer by that."
)


class Estimates:
    """Of every mix, from one measurement of each recipe."""

    def __init__(self, recipes: Mapping[str, Measurement], together: Sequence[Sequence[str]] = ()) -> None:
        self.groups = find_groups(list(recipes.values()), together)
        self._costs = {name: costs_of(each, self.groups) for name, each in recipes.items()}
        by_group = zip(*self._costs.values(), strict=True)
        self._frontier = Frontier([[(c.weight_bytes, c.noise) for c in costs] for costs in by_group])
        rest = min(
            each.coverage.weight_bytes - sum(cost.weight_bytes for cost in self._costs[name])
            for name, each in recipes.items()
        )
        self.sizes = [rest + size for size in self._frontier.sizes]
        self.figures_db = [sqnr_db(1, noise) for noise in self._frontier.harms]

    def recipe_of(self, point: int) -> dict[str, str]:
        names, options = list(self._costs), self._frontier.options_of(point)
        return {module: names[n] for group, n in zip(self.groups, options, strict=True) for module in group}

    def disobeyed(self, recipe_of: Mapping[str, str], built: Measurement) -> list[str]:
        """The layers that are not stored as their recipe stores them."""
        found = [(cost.weight_bytes, cost.formats) for cost in costs_of(built, self.groups)]
        pure = {name: [(c.weight_bytes, c.formats) for c in costs] for name, costs in self._costs.items()}
        wrong = [g[0] for at, g in enumerate(self.groups) if found[at] != pure[recipe_of[g[0]]][at]]
        for name in (name for name, stored in pure.items() if wrong and stored == found):
            raise SpecError(_IGNORED.format(name))
        return wrong


class Mixer:
    """Measures each recipe once, with only one in memory at a time. It can then mix them for any goal."""

    def __init__(
        self,
        trials: Trials,
        recipes: Mapping[str, Callable[[], Model]],
        together: Sequence[Sequence[str]] = (),
    ) -> None:
        self._halves = Halves(trials)
        self._measured: dict[str, Measurement] = {}
        self._pure = [self._measure_recipe(name, build()) for name, build in recipes.items()]
        self._estimates = Estimates(self._measured, together)

    def mix(self, build_mix: Callable[[dict[str, str]], Model], goal: Goal) -> Tuning:
        search, estimates = Search(self._halves, goal, self._pure), self._estimates
        disobeyed = {}

        def rebuild(point: int) -> Built:
            recipe_of, db = estimates.recipe_of(point), estimates.figures_db[point]
            built = search.measure(
                "mix", build_mix(dict(recipe_of)), "settings", recipe_of=recipe_of, estimated_db=db
            )
            disobeyed[built.trial.name] = estimates.disobeyed(recipe_of, built.measurement)
            return built

        best = (_fit if goal.target_db is None else _reach)(search, estimates, rebuild)
        notes = [_NO_HARMS] * any(m.blame and m.blame.method != "gradient" for m in self._measured.values())
        if best and (layers := disobeyed[best.trial.name]):
            notes.append(f"The factory did not give {listed(layers)} the recipe that was asked for.")
        return search.result(self._halves.confirmed(best) if best else None, notes)

    def _measure_recipe(self, name: str, model: Model) -> Trial:
        found = self._measured[name] = self._halves.searched.measure(model, "layers")
        if found.why_no_layers or found.worst_output is None or found.worst_output.gated_db is None:
            why = found.why_no_layers or "Its outputs are not finite, or have no SQNR."
            raise ComparisonError(f"The recipe `{name}` cannot be mixed. {why}")
        return self._halves.confirmed(Built.of(name, model, found))


def _fit(search: Search, estimates: Estimates, rebuild: Callable[[int], Built]) -> Built | None:
    """The least harmful mix that really is so small. Each rebuild corrects the estimated sizes."""
    max_bytes, excess = search.goal.max_bytes or 0, 0
    while (point := bisect_right(estimates.sizes, max_bytes - excess) - 1) >= 0 and search.may_rebuild:
        built = rebuild(point)
        if built.trial.weight_bytes <= max_bytes:
            return built
        excess = built.trial.weight_bytes - estimates.sizes[point]
    return None


def _reach(search: Search, estimates: Estimates, rebuild: Callable[[int], Built]) -> Built | None:
    """The smallest mix found that reaches the aim, or else the best. Each rebuild corrects the figures."""
    figures, aim_db, bias_db = estimates.figures_db, search.aim_db, 0.0
    best: Built | None = None
    low, high = 0, len(figures)  # points before `low` missed the aim, and those from `high` reached it
    while low < high and search.may_rebuild:
        point = min(max(bisect_right(figures, aim_db - bias_db), low), len(figures) - 1)
        if point >= high:
            break
        built = rebuild(point)
        figure = built.trial.sqnr_db
        low, high = (low, point) if figure >= aim_db else (point + 1, high)
        if best is None or figure >= aim_db or figure > best.trial.sqnr_db:
            best = built
        del built
        is_enough = best.trial.sqnr_db <= aim_db + _NEAR_DB or len(search.rebuilds) >= _ENOUGH_REBUILDS
        if best.trial.sqnr_db >= aim_db and is_enough:
            break
        # After a miss, aim a little past, or the mixes may creep up on the aim from below.
        bias_db = figure - figures[point] - (_NEAR_DB / 2 if figure < aim_db else 0)
    return best

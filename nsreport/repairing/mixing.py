"""A recipe for each layer. A mix's error is about the sum of its layers' harms, so it is a knapsack."""

from bisect import bisect_right
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from nsreport.errors import ComparisonError, SpecError
from nsreport.repairing.knapsack import Frontier
from nsreport.repairing.layer_groups import costs_of, find_groups
from nsreport.repairing.result import Goal, Outcome, Trial, Tuning
from nsreport.repairing.trials import MARGIN_DB, Trials, trial_of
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


@dataclass(frozen=True)
class _Rebuilt:
    mix: Trial
    model: Model
    disobeyed: list[str]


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
        self._searched, self._held_out = trials.split()
        self._measured: dict[str, Measurement] = {}
        self._pure = [self._measure_recipe(name, build()) for name, build in recipes.items()]
        self._estimates = Estimates(self._measured, together)

    def mix(self, build_mix: Callable[[dict[str, str]], Model], goal: Goal) -> Tuning:
        pure = self._pure
        # What the search's batches flatter a recipe by is made up for in the margin.
        margin_db = MARGIN_DB + max(0, *(each.sqnr_db - (each.held_out_db or 0) for each in pure))
        search = _MixSearch(self._searched, build_mix, self._estimates, goal.most_rebuilds)
        if goal.target_db is None:
            best, margin_db = search.fit(goal.max_bytes or 0), 0
        else:
            best = search.reach(goal.target_db + margin_db)
        chosen = self._held_out.confirmed(best.mix, best.model) if best else None
        outcome = _outcome(goal, chosen, pure)
        notes = [_NO_HARMS] * any(m.blame and m.blame.method != "gradient" for m in self._measured.values())
        if best and best.disobeyed:
            notes.append(f"The factory did not give {listed(best.disobeyed)} the recipe that was asked for.")
        if outcome == "unreached" and len(search.trials) >= goal.most_rebuilds:
            notes.append(f"The search ended after {goal.most_rebuilds} rebuilds; --max-rebuilds allows more.")
        return Tuning(
            outcome=outcome,
            goal=goal,
            starts=pure,
            trials=[chosen if chosen and each.name == chosen.name else each for each in search.trials],
            chosen=chosen,
            margin_db=margin_db,
            search_samples=self._searched.samples,
            held_out_samples=self._held_out.samples,
            note=" ".join(notes),
        )

    def _measure_recipe(self, name: str, model: Model) -> Trial:
        measurement = self._measured[name] = self._searched.measure(model, "blame")
        worst = measurement.worst_output
        if measurement.why_no_layers or worst is None or worst.gated_db is None:
            why = measurement.why_no_layers or "Its outputs are not finite, or have no SQNR."
            raise ComparisonError(f"The recipe `{name}` cannot be mixed. {why}")
        return self._held_out.confirmed(trial_of(name, measurement), model)


def _outcome(goal: Goal, chosen: Trial | None, pure: Sequence[Trial]) -> Outcome:
    """Within a size, a mix is confirmed if no single recipe that fits is better on the held-out batches."""
    if chosen is None or (goal.target_db is not None and chosen.sqnr_db < goal.target_db):
        return "unreached"
    needed = [each.held_out_db for each in pure if each.weight_bytes <= (goal.max_bytes or 0)]
    is_met = all(each is None or (chosen.held_out_db or 0) >= each for each in (goal.target_db, *needed))
    return "confirmed" if is_met else "unconfirmed"


class _MixSearch:
    """Each rebuild corrects the estimates by what it measures."""

    def __init__(
        self,
        searched: Trials,
        build_mix: Callable[[dict[str, str]], Model],
        estimates: Estimates,
        most_rebuilds: int,
    ) -> None:
        self._searched, self._build_mix = searched, build_mix
        self._estimates, self._most_rebuilds = estimates, most_rebuilds
        self.trials: list[Trial] = []

    def fit(self, max_bytes: int) -> _Rebuilt | None:
        """The least harmful mix that really is so small."""
        sizes, excess = self._estimates.sizes, 0
        while (point := bisect_right(sizes, max_bytes - excess) - 1) >= 0 and self._may_rebuild:
            built = self._rebuild(point)
            if built.mix.weight_bytes <= max_bytes:
                return built
            excess = built.mix.weight_bytes - sizes[point]
        return None

    def reach(self, aim_db: float) -> _Rebuilt | None:
        """The smallest mix found that reaches the aim, or else the best."""
        figures, bias_db = self._estimates.figures_db, 0.0
        best: _Rebuilt | None = None
        low, high = 0, len(figures)  # points before `low` missed the aim, and those from `high` reached it
        while low < high and self._may_rebuild:
            point = min(max(bisect_right(figures, aim_db - bias_db), low), len(figures) - 1)
            if point >= high:
                break
            built = self._rebuild(point)
            figure = built.mix.sqnr_db
            low, high = (low, point) if figure >= aim_db else (point + 1, high)
            if best is None or figure >= aim_db or figure > best.mix.sqnr_db:
                best = built
            del built
            is_enough = best.mix.sqnr_db <= aim_db + _NEAR_DB or len(self.trials) >= _ENOUGH_REBUILDS
            if best.mix.sqnr_db >= aim_db and is_enough:
                break
            # After a miss, aim a little past, or the mixes may creep up on the aim from below.
            bias_db = figure - figures[point] - (_NEAR_DB / 2 if figure < aim_db else 0)
        return best

    @property
    def _may_rebuild(self) -> bool:
        return len(self.trials) < self._most_rebuilds

    def _rebuild(self, point: int) -> _Rebuilt:
        recipe_of = self._estimates.recipe_of(point)
        model = self._build_mix(dict(recipe_of))
        measurement = self._searched.measure(model, "layers")
        estimated_db = self._estimates.figures_db[point]
        mix = trial_of(
            f"mix {len(self.trials) + 1}", measurement, recipe_of=recipe_of, estimated_db=estimated_db
        )
        self.trials.append(mix)
        return _Rebuilt(mix, model, self._estimates.disobeyed(recipe_of, measurement))

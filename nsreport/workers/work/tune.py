"""What the worker of `nsreport tune` does."""

from collections.abc import Sequence
from functools import partial

from nsreport.errors import SpecError
from nsreport.models.loading import factory_takes
from nsreport.repairing.mixing import Mixer
from nsreport.repairing.result import Goal, Tuning
from nsreport.repairing.trials import Trials
from nsreport.repairing.tuning import tune
from nsreport.workers.loader import Loader


def run(loader: Loader, goal: Goal, together: Sequence[Sequence[str]]) -> Tuning:
    options = loader.options
    if options.recipes and not factory_takes(str(options.candidate), "recipe_of"):
        raise SpecError(
            f"`{options.candidate}` has no parameter `recipe_of`, so `tune` cannot build a mix. Add one: it "
            "gets a dict from each layer's name to its recipe's name."
        )
    if not options.recipes and loader.rebuilder() is None:
        raise SpecError(
            f"`{options.candidate}` has no parameter `keep_float`, so `tune` cannot rebuild it. Add one, and "
            "apply it with `nsreport.keep_float_in_mapping`, `keep_float_in_dynamic`, `keep_float_filter` "
            "or `keep_float_nodes`."
        )
    reference = loader.reference()
    trials = Trials(reference, loader.loop(loader.batches(reference)))
    if goal.target_db is None or options.recipes:
        recipes = {name: partial(loader.recipe, name) for name in options.recipes}
        return Mixer(trials, recipes, together).mix(loader.mix, goal)
    tuning = tune(trials, partial(loader.model, "candidate"), goal.target_db, goal.most_rebuilds)
    assert tuning.chosen is not None
    start, *rebuilt, chosen = (
        each.replace(keep_float=loader.to_paste(each.keep_float))
        for each in (*tuning.starts, *tuning.trials, tuning.chosen)
    )
    return tuning.replace(starts=[start], trials=rebuilt, chosen=chosen)

"""What the worker of `nsreport tune` does."""

from collections.abc import Sequence
from functools import partial

from nsreport.errors import SpecError
from nsreport.models.loading import factory_takes
from nsreport.repairing.mixing import Mixer
from nsreport.repairing.result import MixGoal, Mixing, Tuning
from nsreport.repairing.trials import Bench
from nsreport.repairing.tuning import tune
from nsreport.workers.workbench import Workbench


def run(workbench: Workbench, target_db: float, most_rebuilds: int) -> Tuning:
    rebuild, options = workbench.rebuilder(), workbench.options
    if rebuild is None:
        raise SpecError(
            f"`{options.candidate}` has no parameter `keep_float`, so `tune` cannot rebuild it. Add one, and "
            "apply it with `nsreport.keep_float_in_mapping`, `keep_float_in_dynamic`, `keep_float_filter` "
            "or `keep_float_nodes`."
        )
    reference = workbench.reference()
    bench = Bench(reference, options, workbench.engine, workbench.progress)
    batches = workbench.batches(reference)
    tuning = tune(bench, rebuild, batches, target_db, most_rebuilds)
    *trials, chosen = (
        trial.replace(keep_float=workbench.to_paste(trial.keep_float))
        for trial in (*tuning.trials, tuning.chosen)
    )
    return tuning.replace(trials=trials, chosen=chosen)


def mix_recipes(workbench: Workbench, goal: MixGoal, together: Sequence[Sequence[str]]) -> Mixing:
    options = workbench.options
    if not factory_takes(str(options.candidate), "recipe_of"):
        raise SpecError(
            f"`{options.candidate}` has no parameter `recipe_of`, so `tune` cannot build a mix. Add one: it "
            "gets a dict from each layer's name to its recipe's name."
        )
    reference = workbench.reference()
    bench = Bench(reference, options, workbench.engine, workbench.progress)
    recipes = {name: partial(workbench.recipe, name) for name in options.recipes}
    return Mixer(bench, recipes, workbench.batches(reference), together).mix(workbench.mix, goal)

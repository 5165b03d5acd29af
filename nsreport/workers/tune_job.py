"""What the worker of `nsreport tune` does."""

from nsreport.errors import SpecError
from nsreport.repairing.result import Tuning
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

"""What the workers of `nsreport build` do: load, then trace, match, measure and explain."""

from pathlib import Path

from nsreport.errors import describe_failure
from nsreport.measuring import comparison
from nsreport.measuring.metrics.scorer import SavedResults, Scorer
from nsreport.models.loading import can_rebuild
from nsreport.report.schema import MeasuredRun, Repair, Run, Score
from nsreport.runtimes.torch.engine import describe_machine
from nsreport.workers.workbench import Workbench


def measure_head(bench: Workbench, sketches: Path | None) -> MeasuredRun:
    options = bench.options
    try:
        reference = bench.reference()
        baselines = [bench.model("baseline")] if options.reference else []
        candidate, shipped = bench.model("candidate"), bench.shipped()
        recipes = {name: bench.recipe(name) for name in options.recipes}
        # The inputs come after the models: only one worker reads them, and that must not change its models.
        batches = bench.batches(reference)
        current, *previous = comparison.measure_models(
            reference,
            [candidate, *baselines],
            batches,
            options,
            backend=bench.engine,
            progress=bench.progress,
            metrics=bench.metrics(),
            backend_config=bench.backend_config(),
            sketches=sketches,
            shipped=shipped,
            recipes=recipes,
        )
        run = MeasuredRun(backend=bench.engine, current=current, previous=previous[0] if previous else None)
        if can_rebuild(str(options.candidate)):
            run = run.replace(takes_keep_float=bench.rebuilder() is not None)
    except (Exception, SystemExit) as error:
        run = MeasuredRun(backend=bench.engine, current=None, error=describe_failure(error))
    return run.replace(machine=describe_machine())


def score_saved_results(bench: Workbench, folder: Path) -> list[Score]:
    """Scores what the base commit's models returned."""
    scorer = Scorer(bench.metrics(), bench.options.is_partial)
    SavedResults(folder).replay(scorer)
    return scorer.scores()


def suggest_repair(bench: Workbench, run: Run) -> Repair | None:
    """None where there is nothing to repair."""
    from nsreport.repairing import suggestion

    assert run.current is not None
    reference, current = bench.reference(), run.current
    if bench.options.shipped and current.twin:  # only the twin can be rebuilt
        current = current.replace(outputs=current.twin.outputs)
    found = suggestion.suggest_repair(
        reference,
        bench.rebuilder(),
        current,
        run.change.culprits if run.change else [],
        bench.batches(reference),
        bench.options,
        backend=bench.engine,
        progress=bench.progress,
        drop=run.change.leading if run.change and run.change.ranked_by else None,
    )
    if found is None:
        return None
    return found.replace(keep_float=bench.to_paste(found.keep_float))

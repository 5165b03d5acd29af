"""What the workers of `nsreport build` do: load, then trace, match, measure and explain."""

from collections.abc import Sequence
from pathlib import Path

from nsreport.errors import describe_failure
from nsreport.measuring import comparison
from nsreport.measuring.comparison import Models, scorers_for
from nsreport.measuring.metrics.scorer import SavedResults, Scorer
from nsreport.measuring.reference_results import ReferenceResults
from nsreport.models.loading import can_rebuild
from nsreport.repairing.trials import Trials
from nsreport.report.schema import Measured, MeasuredRun, Repair, Run, Score
from nsreport.runtimes.torch.engine import describe_machine
from nsreport.workers.loader import Loader


def measure_head(loader: Loader, folder: Path | None, explains: bool) -> MeasuredRun:
    options = loader.options
    try:
        reference = loader.reference()
        baseline = loader.model("baseline") if options.reference else None
        candidate, shipped = loader.model("candidate"), loader.shipped()
        models = Models(
            reference, candidate, baseline, shipped, {name: loader.recipe(name) for name in options.recipes}
        )
        # The inputs come after the models: only one worker reads them, and that must not change its models.
        loop = loader.loop(loader.batches(reference), loader.backend_config())
        opened = loader.keep_open(
            comparison.open_comparison(
                models, loop, scorers_for(loader.metrics(), loop), detail="layers" if explains else "settings"
            )
        )
        shared = ReferenceResults(folder, is_whole=not explains) if folder else None
        (opened.measure if explains else opened.gate)(shared)
        current, *previous = opened.with_extras()
        run = MeasuredRun(backend=loader.engine, current=current, previous=previous[0] if previous else None)
        if can_rebuild(str(options.candidate)):
            run = run.replace(takes_keep_float=loader.rebuilder() is not None)
    except (Exception, SystemExit) as error:
        run = MeasuredRun(backend=loader.engine, current=None, error=describe_failure(error))
    return run.replace(machine=describe_machine())


def explain(loader: Loader, batches: Sequence[int], is_blamed: bool) -> list[Measured]:
    """Follows a job that gated. `batches` come worst first."""
    assert loader.comparison is not None
    return loader.comparison.explain(batches, batches[: len(loader.comparison.spread.blamed) * is_blamed])


def score_saved_results(loader: Loader, folder: Path) -> list[Score]:
    """Scores what the base commit's models returned."""
    scorer = Scorer(loader.metrics(), loader.options.is_partial)
    SavedResults(folder).replay(scorer)
    return scorer.scores()


def suggest_repair(loader: Loader, run: Run) -> Repair | None:
    """None where there is nothing to repair."""
    from nsreport.repairing import suggestion

    assert run.current is not None
    reference, current = loader.reference(), run.current
    if loader.options.shipped and current.twin:  # only the twin can be rebuilt
        current = current.replace(outputs=current.twin.outputs)
    trials = Trials(reference, loader.loop(loader.batches(reference)))
    found = suggestion.suggest_repair(trials, loader.rebuilder(), current, run.change)
    if found is None:
        return None
    return found.replace(keep_float=loader.to_paste(found.keep_float))

"""A run's stages: gate the head, gate the earlier models, judge, and explain where there is a question.

The models are loaded, traced, matched and measured in a worker for each backend and commit. `build` ends with
the judged report, which `publishing` renders and publishes.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from nsreport.config.backends import UNNAMED
from nsreport.config.file import config_notes
from nsreport.config.options import Options
from nsreport.errors import ConfigError, describe_failure
from nsreport.history.commits import Commits
from nsreport.history.earlier import COMMIT_ROLES, History
from nsreport.judging.change.questions import batches_to_explain
from nsreport.judging.verdict import judge
from nsreport.progress import Progress, silent
from nsreport.rendering.notes import read_notes
from nsreport.report.provenance import blank_report
from nsreport.report.schema import Inputs, MeasuredEarlier, MeasuredRun, Report, Run
from nsreport.workers.jobs import Explain, MeasureHead, SuggestRepair
from nsreport.workers.processes import Workers, open_workers
from nsreport.workers.shared_files import SharedFiles
from nsreport.workers.worker import WorkerError


def build(options: Options, progress: Progress = silent, *, config: Path | None = None) -> Report:
    """The judged report; a failure to measure is an error report. `config` is the file of `--config`."""
    with open_run(config) as build_one:
        return build_one(options, progress)


@contextmanager
def open_run(config: Path | None) -> Iterator[Callable[[Options, Progress], Report]]:
    """Gives a `build` for one model after another. They share checkouts, `--prepare` and equal inputs."""
    with open_workers(Options()) as shared:
        commits = Commits(shared.folder)
        yield lambda options, progress: _build(Workers(options, shared.folder, progress), commits, config)


def _build(workers: Workers, commits: Commits, config: Path | None) -> Report:
    options = workers.options
    report = blank_report(options, config)
    runs: Sequence[MeasuredRun] = []
    try:
        _check_options(options)
        history = History.find(options, config)
        report = _add_notes(history.name_in(report), options, config)
        workers = replace(workers, options=(options := history.options()))
        report = report.replace(options=options.recorded())
        SharedFiles(workers.folder).set_aside()
        commits.prepare_head(workers)
        runs = [_measure_head(workers, backend) for backend in workers.backends]
        report = report.replace(inputs=SharedFiles(workers.folder).read_inputs() or Inputs())
        report, runs = history.add_to(report, runs, workers, commits)
        judged = judge(report, runs, options)
        if not options.suggest and not any(batches_to_explain(run, judged.reasons) for run in judged.runs):
            return judged
        runs = [
            _explain(run, judged, workers, backend)
            for run, backend in zip(judged.runs, workers.backends, strict=True)
        ]
        workers.release()
        if options.suggest and not options.shard:
            runs = _suggest_repairs(judge(report, runs, options), workers)
    except Exception as error:
        report = report.replace(error=describe_failure(error))
    finally:
        workers.release()
    return judge(report, runs, options)


def _check_options(options: Options) -> None:
    """Finds the mistakes that need no model, before any is built."""
    if absent := [f"`--{key}`" for key in ("baseline", "candidate", "inputs") if not getattr(options, key)]:
        raise ConfigError(
            f"Missing {', '.join(absent)}. Give a spec such as `models.py:name` as a flag or in "
            "nsreport.toml; `nsreport init` writes an example."
        )
    if options.templates and not Path(options.templates).is_dir():
        raise ConfigError(f"`--templates` is `{options.templates}`, which is not a folder.")


def _add_notes(report: Report, options: Options, config: Path | None) -> Report:
    notes = [*report.notes, *config_notes(config)]
    if options.notes:
        team_notes = read_notes(Path(options.notes))
        notes += team_notes.notes
        report = report.replace(team_notes=team_notes.text)
    return report.replace(notes=notes)


def _measure_head(workers: Workers, backend: str | None) -> MeasuredRun:
    options = workers.options
    commits = len(list(filter(None, [options.base_ref, options.anchor])))
    has_previous = options.base_ref or options.previous or options.reference
    explains = options.asks_for_layers or options.suggest or not has_previous
    results_folder = SharedFiles(workers.folder).results_folder(backend) if commits else None
    try:
        job, spares = MeasureHead(results_folder, explains), 0 if options.prepare else commits
        run = workers.run(job, backend, keep_as=None if explains else "head", spares=spares)
    except WorkerError as error:
        run = MeasuredRun(backend=UNNAMED, current=None, error=str(error))
    return run.replace(backend=backend or run.backend)


def _explain(run: Run, judged: Report, workers: Workers, backend: str | None) -> MeasuredRun:
    """The workers that gated still hold their models. If one of them fails now, the gate's figures stay."""
    batches = batches_to_explain(run, judged.reasons)
    if not (batches and run.current):
        return run
    explained = MeasuredRun(**{name: getattr(run, name) for name in MeasuredRun.model_fields})
    try:
        for role, earlier in reversed(list(run.earlier.items())):
            if earlier.measurement and (COMMIT_ROLES[role], backend) in workers.kept:
                job = Explain(batches, is_blamed=False)  # its local errors are all that a change needs
                (found,) = workers.follow_up(COMMIT_ROLES[role], backend, job)
                found = found.replace(metrics=earlier.measurement.metrics)  # the head's code scored them
                explained = explained.with_earlier(
                    role, MeasuredEarlier(measurement=found, reference_drift=earlier.reference_drift)
                )
        current, *baseline = workers.follow_up("head", backend, Explain(batches, is_blamed=True))
    except WorkerError as error:
        return run.replace(error=f"The layers could not be measured. {error}")
    return explained.replace(current=current, previous=next(iter(baseline), explained.previous))


def _suggest_repairs(judged: Report, workers: Workers) -> Sequence[MeasuredRun]:
    """A repair needs the culprits, so it follows the judging. Where it fails, the figures stay."""
    runs = []
    for backend, run in zip(workers.backends, judged.runs, strict=True):
        try:
            if run.current and not run.error:
                run = run.replace(repair=workers.run(SuggestRepair(run), backend))
        except WorkerError as error:
            run = run.replace(error=f"The repair of `--suggest` could not be measured. {error}")
        runs.append(run)
    return runs

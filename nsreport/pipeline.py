"""A run's stages in order. Loading, tracing, matching, measuring and explaining happen in workers."""

import time
from pathlib import Path

from nsreport.base.checkout import resolve_commit
from nsreport.base.previous import add_base
from nsreport.config.backends import UNNAMED
from nsreport.config.command import command_for
from nsreport.config.file import config_notes
from nsreport.config.options import Options
from nsreport.errors import ConfigError, describe_failure
from nsreport.judging.verdict import judge
from nsreport.progress import Progress, silent
from nsreport.rendering.notes import read_notes
from nsreport.report.provenance import blank_report
from nsreport.report.schema import Base, Inputs, Repair, Report, Run
from nsreport.workers.processes import WorkerError, Workers, open_workers
from nsreport.workers.shared_files import SharedFiles


def build(options: Options, progress: Progress = silent, *, config: Path | None = None) -> Report:
    """The judged report; a failure to measure is an error report. `config` is the file of `--config`."""
    started = time.time()
    report = blank_report(options, config)
    try:
        report = _prepare(report, options, config)
        with open_workers(options, progress) as workers:
            report = _measure(report, workers)
            if report.base and any(run.current for run in report.runs):
                report = add_base(report, workers, config, started)
            if options.suggest and not options.shard:
                report = _suggest_repairs(judge(report, options), workers)
    except Exception as error:
        report = report.model_copy(update={"error": describe_failure(error)})
    return judge(report, options)


def _prepare(report: Report, options: Options, config: Path | None) -> Report:
    """Finds the mistakes that need no model, before any is built."""
    if absent := [f"`--{key}`" for key in ("baseline", "candidate", "inputs") if not getattr(options, key)]:
        raise ConfigError(
            f"Missing {', '.join(absent)}. Give a spec such as `models.py:name` as a flag or in "
            "nsreport.toml; `nsreport init` writes an example."
        )
    if options.templates and not Path(options.templates).is_dir():
        raise ConfigError(f"`--templates` is `{options.templates}`, which is not a folder.")
    if options.base_ref:
        base = Base(ref=options.base_ref, commit=resolve_commit(options.base_ref))
        # A branch moves on, so the command names the commit.
        command = command_for(options.model_copy(update={"base_ref": base.commit}), config)
        report = report.model_copy(update={"base": base, "command": command})
    notes = [*report.notes, *config_notes(config)]
    if options.notes:
        team_notes = read_notes(Path(options.notes))
        notes += team_notes.notes
        report = report.model_copy(update={"team_notes": team_notes.text})
    return report.model_copy(update={"notes": notes})


def _measure(report: Report, workers: Workers) -> Report:
    runs = [_measure_backend(workers, backend) for backend in workers.options.backends or [None]]
    inputs = SharedFiles(workers.folder).read_inputs() or Inputs()
    return report.model_copy(update={"runs": runs, "inputs": inputs})


def _measure_backend(workers: Workers, backend: str | None) -> Run:
    sketches = str(SharedFiles(workers.folder).sketches(backend)) if workers.options.base_ref else None
    try:
        run = Run.model_validate(workers.run("nsreport.workers.jobs:measure_head", sketches, backend=backend))
    except WorkerError as error:
        run = Run(backend=UNNAMED, current=None, error=str(error))
    return run.model_copy(update={"backend": backend or run.backend})


def _suggest_repairs(judged: Report, workers: Workers) -> Report:
    """A repair needs the culprits, so it follows the judging. Where it fails, the figures stay."""
    runs = []
    for backend, run in zip(workers.options.backends or [None], judged.runs, strict=True):
        try:
            if run.current and not run.error:
                job = "nsreport.workers.jobs:suggest_repair"
                found = workers.run(job, run.model_dump(mode="json"), backend=backend)
                run = run.model_copy(update={"repair": Repair.model_validate(found) if found else None})
        except WorkerError as error:
            run = run.model_copy(
                update={"error": f"The repair of `--suggest` could not be measured. {error}"}
            )
        runs.append(run)
    return judged.model_copy(update={"runs": runs})

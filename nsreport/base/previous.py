"""`--base-ref`: the previous model is the same specs at another commit."""

import dataclasses
import re
from collections.abc import Sequence
from pathlib import Path

from nsreport.base.checkout import Checkout, check_out, resolve_commit
from nsreport.base.job import MeasureBase
from nsreport.base.result import BaseResult
from nsreport.config.command import command_for
from nsreport.config.file import find_config, load_options
from nsreport.config.options import Options, marked
from nsreport.config.row import Mark
from nsreport.errors import NsreportError
from nsreport.report.schema import Base, MeasuredRun, Report, SettingChange
from nsreport.workers.jobs import ScoreSavedResults
from nsreport.workers.processes import WorkerError, Workers
from nsreport.workers.shared_files import SharedFiles

_DEPENDENCY_FILE = re.compile(
    r"(.*/)?(pyproject\.toml|setup\.(py|cfg)|Pipfile(\.lock)?|(poetry|uv|pdm|pixi)\.lock|pylock[^/]*\.toml"
    r"|pixi\.toml|(environment|conda-lock)[^/]*\.ya?ml|[^/]*(requirements|constraints)[^/]*(/[^/]+)?\.(txt|in))"
)


def name_base(report: Report, options: Options, config: Path | None) -> Report:
    """Resolves `--base-ref`. A branch moves on, so the report's command names the commit."""
    if not options.base_ref:
        return report
    base = Base(ref=options.base_ref, commit=resolve_commit(options.base_ref))
    return report.replace(base=base, command=command_for(options.replace(base_ref=base.commit), config))


def add_base(
    report: Report, heads: Sequence[MeasuredRun], workers: Workers, config: Path | None, started: float
) -> tuple[Report, list[MeasuredRun]]:
    """Gives each measured run its previous model. `report.base` names the commit."""
    assert report.base is not None
    workers.progress("Checking out the base commit", 0, 0)
    checkout = check_out(report.base.commit, workers.folder, started)
    runs, notes, missing = [], list(report.notes), None
    for backend, run in zip(workers.backends, heads, strict=True):
        result = BaseResult() if missing or run.error else _measure(workers, checkout, backend, run)
        missing = missing or result.missing
        notes += [note for note in result.notes if note not in notes]
        update = {"previous": result.previous, "reference_drift": result.drift, "base_error": result.error}
        runs.append(run.replace(**update, error=run.error or result.leak))
    base = Base(
        ref=report.base.ref,
        commit=checkout.commit,
        missing=missing,
        gate_changes=_gate_changes(checkout, config, is_new=missing is not None),
        changed_dependency_files=sorted(filter(_DEPENDENCY_FILE.fullmatch, checkout.changed)),
    )
    return report.replace(base=base, notes=notes), runs


def _measure(workers: Workers, checkout: Checkout, backend: str | None, head: MeasuredRun) -> BaseResult:
    assert head.current is not None
    options = workers.options
    moved = {key: checkout.relocate(spec) for key in marked(Mark.AT_BASE) if (spec := getattr(options, key))}
    options = options.replace(**moved, threads=head.machine.threads or options.threads)
    sketches = SharedFiles(workers.folder).sketches(backend)
    job = MeasureBase(checkout, head.current, head.backend, sketches)
    try:
        result = dataclasses.replace(workers, options=options).run(job, backend)
    except WorkerError as error:
        return BaseResult(error=str(error))
    if result.previous is None or not result.has_saved_results:
        return result
    try:
        scores = workers.run(ScoreSavedResults(sketches), backend)
    except WorkerError as error:
        note = f"The head's metric could not score the base commit. {error}"
        return result.replace(notes=(*result.notes, note))
    return result.replace(previous=result.previous.replace(metrics=scores))


def _gate_changes(checkout: Checkout, config: Path | None, is_new: bool) -> list[SettingChange]:
    """File against file: the flags of this run say nothing about the flags that the base ran with."""
    folder = checkout.working_folder
    base_config = checkout.counterpart(config) if config else None
    if config and base_config is None:
        return []
    try:
        after = load_options(config, {})
        if base_config is None or not base_config.exists():
            base_config = find_config(folder)
            usual = find_config(Path())
            if config and base_config and usual and usual.resolve() != config.resolve():
                # A second configuration is a gate of its own, and the first still stands.
                return []
        if base_config is None and is_new:
            return []
        before = load_options(base_config, {}, folder)
    except NsreportError:
        return _compare_unreadable(checkout, config or find_config(Path()))
    return [
        SettingChange(what=key.replace("_", "-"), before=_shown(before, key), after=_shown(after, key))
        for key in marked(Mark.GATE)
        if _shown(before, key) != _shown(after, key)
    ]


def _compare_unreadable(checkout: Checkout, config: Path | None) -> list[SettingChange]:
    """A file may be broken at the base, or be valid only together with flags."""
    path = config or Path("nsreport.toml")
    is_changed = checkout.counterpart(path) in {checkout.folder / name for name in checkout.changed}
    return [SettingChange(what=path.name, before="not readable", after="changed")] if is_changed else []


def _shown(options: Options, key: str) -> str:
    value = getattr(options, key)
    if value in (None, (), {}):
        return "not set"
    if isinstance(value, dict):
        value = tuple(f"{name}={role}" for name, role in value.items())
    if isinstance(value, tuple):
        return "{}/{}".format(*value) if key == "shard" else ", ".join(sorted(value))
    return str(value).lower() if isinstance(value, bool) else re.sub(r"^(-?\d+)\.0$", r"\1", str(value))

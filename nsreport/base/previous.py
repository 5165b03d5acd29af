"""`--base-ref`: the previous model is the same specs at another commit."""

import dataclasses
import re
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

from nsreport.base.checkout import Checkout, check_out
from nsreport.config.file import find_config, load_options
from nsreport.config.options import Options, marked
from nsreport.config.row import Mark
from nsreport.errors import NsreportError
from nsreport.report.schema import Base, Measured, MeasuredRun, Record, Report, Score, SettingChange, Sums
from nsreport.workers.processes import WorkerError, Workers
from nsreport.workers.shared_files import SharedFiles

_DEPENDENCY_FILE = re.compile(
    r"(.*/)?(pyproject\.toml|setup\.(py|cfg)|Pipfile(\.lock)?|(poetry|uv|pdm|pixi)\.lock|pylock[^/]*\.toml"
    r"|pixi\.toml|(environment|conda-lock)[^/]*\.ya?ml|[^/]*(requirements|constraints)[^/]*(/[^/]+)?\.(txt|in))"
)


class BaseResult(Record):
    """What a base's worker found: a measurement, or one of three reasons for none."""

    previous: Measured | None = None
    drift: Sums | None = None
    notes: tuple[str, ...] = ()
    has_saved_results: bool = False
    """They wait for the head's metrics, since the base's may be other code."""
    missing: str | None = None
    error: str | None = None
    leak: str | None = None
    """The head's code got in, which `--accept-drop` does not waive."""


def add_base(
    report: Report, heads: Sequence[MeasuredRun], workers: Workers, config: Path | None, started: float
) -> tuple[Report, list[MeasuredRun]]:
    """Gives each measured run its previous model. `report.base` names the commit."""
    assert report.base is not None
    workers.progress("Checking out the base commit", 0, 0)
    checkout = check_out(report.base.commit, workers.folder, started)
    runs, notes, missing = [], list(report.notes), None
    for backend, run in zip(workers.options.backends or [None], heads, strict=True):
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
    payload = {
        "head": head.current.model_dump(mode="json"),
        "sketches": str(sketches),
        "backend": head.backend,
    }
    try:
        answer = dataclasses.replace(workers, options=options).run(
            "nsreport.base.job:measure_base", payload, backend=backend, checkout=checkout
        )
    except WorkerError as error:
        return BaseResult(error=str(error))
    result = BaseResult.model_validate(answer)
    if result.previous is None or not result.has_saved_results:
        return result
    try:
        scores = workers.run("nsreport.workers.jobs:score_saved_results", str(sketches), backend=backend)
    except WorkerError as error:
        note = f"The head's metric could not score the base commit. {error}"
        return result.replace(notes=(*result.notes, note))
    previous = result.previous.replace(metrics=[Score.model_validate(each) for each in scores])
    return result.replace(previous=previous)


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
    name = config.name if config else "nsreport.toml"
    is_changed = any(PurePosixPath(changed).name == name for changed in checkout.changed)
    return [SettingChange(what=name, before="not readable", after="changed")] if is_changed else []


def _shown(options: Options, key: str) -> str:
    value = getattr(options, key)
    if value in (None, (), {}):
        return "not set"
    if isinstance(value, dict):
        value = tuple(f"{name}={role}" for name, role in value.items())
    if isinstance(value, tuple):
        return "{}/{}".format(*value) if key == "shard" else ", ".join(sorted(value))
    return str(value).lower() if isinstance(value, bool) else re.sub(r"^(-?\d+)\.0$", r"\1", str(value))

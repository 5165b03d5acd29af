"""What the worker of a base commit does."""

import os
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from nsreport.config.backends import engine_of
from nsreport.config.importing import SpecNotFound, import_object
from nsreport.config.options import Options
from nsreport.config.specs import CodeSpec, parse_spec
from nsreport.errors import SpecError, describe_failure, first_line
from nsreport.history.checkout.audit import Audit
from nsreport.history.result import BaseResult
from nsreport.inputs import spool
from nsreport.inputs.batch import Batch
from nsreport.measuring.comparison import Comparison, Detail, Models, open_comparison
from nsreport.measuring.earlier import measure_earlier
from nsreport.measuring.metrics.scorer import SavedResults
from nsreport.report.schema import Measured
from nsreport.report.schema.report import OtherInputs
from nsreport.runtimes.opening import shows_weights
from nsreport.runtimes.runtime import Model
from nsreport.wording import listed
from nsreport.workers.loader import Loader

_Extra = TypeVar("_Extra")


def measure_base(
    loader: Loader, audit: Audit, head: Measured, head_backend: str, results_folder: Path
) -> BaseResult:
    role = audit.checkout.role
    try:
        result = _measure(loader, audit, head, results_folder)
    except SpecNotFound as error:
        is_sure = not audit.checkout.missing_submodules or not _may_be_in_submodule(loader, audit)
        result = (
            BaseResult(missing=str(error))
            if is_sure
            else BaseResult(error=_with_advice(str(error), audit, loader.options))
        )
    except (Exception, SystemExit) as error:
        result = BaseResult(error=_with_advice(describe_failure(error), audit, loader.options))
    if result.previous and loader.engine != engine_of(head_backend):
        note = f"The {role} commit chose the engine `{loader.engine}`, and the head `{head_backend}`."
        result = result.replace(notes=(*result.notes, note))
    if leaked := audit.head_files():
        result = BaseResult(
            leak=f"The {role} commit's run read the head's {listed(leaked)}, so the head would be "
            "compared with itself. Find such files relative to `__file__` or the working directory, not by "
            "an absolute path, and install the project with `pip install -e`."
        )
    return result


def _measure(loader: Loader, audit: Audit, head: Measured, results_folder: Path) -> BaseResult:
    spec, checkout, role = str(loader.options.candidate), audit.checkout, audit.checkout.role
    parsed = parse_spec(spec)
    started = time.time()
    notes: list[str] = []
    try:
        reference = loader.reference()
    except Exception as error:
        needs = audit.wanted(checkout.ignored_files.built_models, describe_failure(error))
        if not needs or not _can_be_imported(parsed):
            raise
        return BaseResult(needs=tuple(needs), error=describe_failure(error))
    of_the_reference, for_the_reference = audit.model_files(), audit.unknown_files()
    by_its_factory = for_the_reference - audit.on_import
    candidate, shipped = loader.model("candidate"), _if_present(loader.shipped, "shipped model", role, notes)
    files = audit.model_files() - of_the_reference
    if built := [
        path for path in files if path.is_relative_to(checkout.head) and _is_shared(path, audit, started)
    ]:
        names = sorted(path.relative_to(checkout.head).as_posix() for path in built)
        return BaseResult(error=_loads_the_heads(names, loader.options, role))
    with audit.paused():
        batches, other_inputs = _batches(loader, reference, role, notes)
    saved = SavedResults(results_folder)
    models = Models(reference, candidate, shipped=shipped)
    loop = loader.loop(batches, _if_present(loader.backend_config, "backend configuration", role, notes))

    def opened(detail: Detail) -> Comparison:
        return loader.keep_open(
            open_comparison(models, loop, [saved if loader.options.metric else None], head, detail)
        )

    previous, drift = measure_earlier(
        opened, head, None if other_inputs == "preprocessing" else results_folder
    )
    # A model that does not show its weights may have them from any file, even one that it opens as it runs.
    if all(shows_weights(model) for model in (candidate, shipped) if model is not None):
        unknown = audit.unknown_files(native_only=True) - for_the_reference
    else:
        unknown = audit.unknown_files() - by_its_factory
    unknown |= audit.model_files() - of_the_reference
    if names := sorted(
        path.relative_to(checkout.head).as_posix()
        for path in unknown
        if path.is_relative_to(checkout.head) and _is_shared(path, audit, started)
    ):
        return BaseResult(error=_loads_the_heads(names, loader.options, role, "may have its model from"))
    if pointers := audit.wanted(audit.checkout.lfs_pointers):
        raise SpecError(f"The {role} read {listed(pointers)} without its content.")
    if previous.fingerprint == head.fingerprint and not audit.has_read_the_commit():
        return BaseResult(
            missing=f"`{spec}` reads nothing from the repository, so the {role} has no model of its own."
        )
    if shared := audit.shared_files():
        notes.append(
            f"The {role} commit was built with the work tree's {listed(shared)}, which git does not track."
        )
    if saved.problem:
        notes.append(f"The head's metric could not score the {role} commit. {saved.problem}")
    is_saved = bool(loader.options.metric) and not saved.problem
    # Outside the repository, each commit may name a file of its own.
    is_alike = shipped is not None or previous.fingerprint == head.fingerprint
    outside = sorted(str(path) for path in files if is_alike and _is_shared(path, audit, started))
    return BaseResult(
        previous=previous,
        drift=drift,
        notes=tuple(notes),
        has_saved_results=is_saved,
        shared=tuple(outside),
        other_inputs=other_inputs,
    )


def _batches(
    loader: Loader, reference: Model, role: str, notes: list[str]
) -> tuple[Sequence[Batch], OtherInputs | None]:
    """The head's, unless this commit makes other tensors of the same labelled samples."""
    of_head, head = loader.batches(reference), loader.files.read_inputs()
    try:
        own = spool.describe_batches(loader.own_batches(reference))
        if head is None or own.sha256 == head.sha256:
            return of_head, None
        if not head.labels_sha256 or (own.labels_sha256, own.samples) != (head.labels_sha256, head.samples):
            # Inputs that are drawn anew each time differ from the head's without any change.
            is_repeatable = spool.describe_batches(loader.own_batches(reference)).sha256 == own.sha256
            return of_head, "samples" if is_repeatable else None
        folder = Path(tempfile.mkdtemp())
        spool.write_batches(loader.own_batches(reference), folder)
        return spool.SpooledBatches(folder), "preprocessing"
    except (Exception, SystemExit) as error:
        notes.append(
            f"The {role} commit's own inputs could not be built, so a change of the preprocessing would not "
            f"be seen: {first_line(error)}"
        )
        return of_head, None


def _if_present(load: Callable[[], _Extra], what: str, role: str, notes: list[str]) -> _Extra | None:
    try:
        return load()
    except SpecNotFound:
        notes.append(f"The {role} commit does not have the {what} yet, and was measured without it.")
        return None


def _can_be_imported(spec: object) -> bool:
    """A file that the candidate's module loads as it is imported may well be the candidate."""
    with suppress(SpecError):
        return not isinstance(spec, CodeSpec) or import_object(spec) is not None
    return False


def _is_shared(path: Path, audit: Audit, started: float) -> bool:
    """Whether a model file is neither the commit's, nor this worker's own work, nor a download."""
    checkout = audit.checkout
    if path.is_relative_to(checkout.folder) or not path.exists() or path.stat().st_ctime > started:
        return False
    folders = [part.lower() for part in path.parent.parts]
    is_download = any("cache" in part or part.startswith("models--") for part in folders)
    is_installed = not {"site-packages", "dist-packages"}.isdisjoint(folders)
    return not is_installed and (path.is_relative_to(checkout.head) or not is_download)


def _loads_the_heads(
    names: list[str], options: Options, role: str, how: str = "loads the quantized model"
) -> str:
    specs = " or ".join(f"`{spec}`" for spec in (options.candidate, options.shipped) if spec)
    remedy = "Have `--prepare` write it" if options.prepare else "Build it for each commit with `--prepare`"
    return (
        f"{specs} {how} {listed(names)}, which git ignores, so the {role} would get the "
        f"head's. {remedy}, quantize in the factory, or commit the file. If it is a download, keep it in a "
        "cache folder outside the repository."
    )


def _may_be_in_submodule(loader: Loader, audit: Audit) -> bool:
    checkout = audit.checkout
    for spec in (loader.options.baseline, loader.options.candidate):
        parsed = parse_spec(str(spec))
        if isinstance(parsed, CodeSpec) and not parsed.is_file:
            # One that the head has not checked out either cannot hold the module.
            if any((checkout.head / name / ".git").exists() for name in checkout.missing_submodules):
                return True
            continue
        paths = [getattr(parsed, part, None) for part in ("source", "weights", "path")]
        folders = [checkout.folder / name for name in checkout.missing_submodules]
        if any(Path(os.path.abspath(path)).is_relative_to(f) for path in paths if path for f in folders):
            return True
    return False


def _with_advice(message: str, audit: Audit, options: Options) -> str:
    checkout, role, lines = audit.checkout, audit.checkout.role, [message]
    held = checkout.ignored_files.built_models
    if built := audit.wanted(held, message):
        lines.insert(0, _loads_the_heads(built, options, role))
    elif held:
        lines.append(
            f"The {role} did not get the built model {listed(held)}, which git ignores. "
            "If it needs that, `--prepare` can build it for each commit."
        )
    if pointers := audit.wanted(checkout.lfs_pointers, message) or checkout.lfs_pointers:
        lines.append(
            f"The {role}'s Git LFS content of {listed(pointers)} is not on this machine. "
            f"Run `git lfs fetch origin {checkout.commit}`."
        )
    if checkout.missing_submodules:
        lines.append(
            f"The {role}'s commit of the submodule {listed(checkout.missing_submodules)} is not on this "
            "machine. Run `git submodule update --init`, and `git fetch` inside the submodule."
        )
    if untracked := audit.wanted(checkout.untracked, message):
        lines.append(
            f"The work tree has {listed(untracked)}, which git neither tracks nor ignores. "
            f"Add it to `.gitignore` to share it with the {role} commit, or build it with `--prepare`."
        )
    absent = [n for n in checkout.ignored_files.names if n not in held and not (checkout.folder / n).exists()]
    if written := audit.wanted([name for name in absent if "__pycache__" not in name], message):
        lines.append(
            f"This run wrote {listed(written)}, so the {role} did not get it. "
            "Create it beforehand, or with `--prepare`."
        )
    return "\n".join(lines)

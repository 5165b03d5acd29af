"""What the worker of a base commit does."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from nsreport.base.audit import Audit
from nsreport.base.result import BaseResult
from nsreport.config.backends import engine_of
from nsreport.config.specs import CodeSpec, PathSpec, parse_spec
from nsreport.errors import SpecError, describe_failure
from nsreport.measuring import comparison
from nsreport.measuring.metrics import SavedResults
from nsreport.models.loading import SpecNotFound
from nsreport.report.schema import Measured
from nsreport.wording import listed
from nsreport.workers.workbench import Workbench

_Extra = TypeVar("_Extra")


def measure_base(
    bench: Workbench, audit: Audit, head: Measured, head_backend: str, sketches: Path
) -> BaseResult:
    try:
        result = _measure(bench, audit, head, sketches)
    except SpecNotFound as error:
        is_sure = not audit.checkout.missing_submodules or not _may_be_in_submodule(bench, audit)
        result = (
            BaseResult(missing=str(error)) if is_sure else BaseResult(error=_with_advice(str(error), audit))
        )
    except (Exception, SystemExit) as error:
        result = BaseResult(error=_with_advice(describe_failure(error), audit))
    if result.previous and bench.engine != engine_of(head_backend):
        note = f"The base commit chose the engine `{bench.engine}`, and the head `{head_backend}`."
        result = result.replace(notes=(*result.notes, note))
    if leaked := audit.head_files():
        result = BaseResult(
            leak=f"The base commit's run read the head's {listed(leaked)}, so the head would be "
            "compared with itself. Find such files relative to `__file__` or the working directory, not by "
            "an absolute path, and install the project with `pip install -e`."
        )
    return result


def _measure(bench: Workbench, audit: Audit, head: Measured, sketches: Path) -> BaseResult:
    spec = str(bench.options.candidate)
    if _is_unversioned_file(spec, audit):
        return BaseResult(missing=f"`{spec}` is not under git, so the base commit has no version of its own.")
    reference = bench.reference()
    downloaded = audit.shared_quantized_models()
    candidate = bench.model("candidate")
    if built := [name for name in audit.shared_quantized_models() if name not in downloaded]:
        raise SpecError(
            f"`{spec}` loads the quantized model {listed(built)}, which git ignores, so the base would "
            "get the head's. Quantize in the factory or commit the file; if it is a download, keep it "
            "outside the repository."
        )
    notes: list[str] = []
    saved = SavedResults(sketches)
    previous, drift = comparison.measure_base(
        reference,
        candidate,
        bench.batches(reference),
        bench.options,
        backend=bench.engine,
        head=head,
        sketches=sketches,
        progress=bench.progress,
        scorer=saved if bench.options.metric else None,
        shipped=_if_present(bench.shipped, "shipped model", notes),
        backend_config=_if_present(bench.backend_config, "backend configuration", notes),
    )
    if pointers := audit.wanted(audit.checkout.lfs_pointers):
        raise SpecError(f"The base read {listed(pointers)} without its content.")
    if previous.fingerprint == head.fingerprint and not audit.has_read_the_commit():
        return BaseResult(
            missing=f"`{spec}` reads nothing from the repository, so the base has no model of its own."
        )
    if shared := audit.shared_files():
        notes.append(
            f"The base commit was built with the work tree's {listed(shared)}, which git does not track."
        )
    if saved.problem:
        notes.append(f"The head's metric could not score the base commit. {saved.problem}")
    is_saved = bool(bench.options.metric) and previous is not head and not saved.problem
    return BaseResult(previous=previous, drift=drift, notes=tuple(notes), has_saved_results=is_saved)


def _if_present(load: Callable[[], _Extra], what: str, notes: list[str]) -> _Extra | None:
    try:
        return load()
    except SpecNotFound:
        notes.append(f"The base commit does not have the {what} yet, and was measured without it.")
        return None


def _is_unversioned_file(spec: str, audit: Audit) -> bool:
    parsed = parse_spec(spec)
    if not isinstance(parsed, PathSpec):
        return not isinstance(parsed, CodeSpec)
    path = Path(parsed.path)
    files = [file for file in path.rglob("*") if file.is_file()] if path.is_dir() else [path]
    reals = map(audit.checkout.resolve, files)
    return path.exists() and not any(real.is_relative_to(audit.checkout.folder) for real in reals)


def _may_be_in_submodule(bench: Workbench, audit: Audit) -> bool:
    checkout = audit.checkout
    for spec in (bench.options.baseline, bench.options.candidate):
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


def _with_advice(message: str, audit: Audit) -> str:
    checkout, lines = audit.checkout, [message]
    if pointers := audit.wanted(checkout.lfs_pointers, message) or checkout.lfs_pointers:
        lines.append(
            f"The base's Git LFS content of {listed(pointers)} is not on this machine. "
            f"Run `git lfs fetch origin {checkout.commit}`."
        )
    if checkout.missing_submodules:
        lines.append(
            f"The base's commit of the submodule {listed(checkout.missing_submodules)} is not on this "
            "machine. Run `git submodule update --init`, and `git fetch` inside the submodule."
        )
    if untracked := audit.wanted(checkout.untracked, message):
        lines.append(
            f"The work tree has {listed(untracked)}, which git neither tracks nor ignores. "
            "Add it to `.gitignore` to share it with the base commit."
        )
    absent = [name for name in checkout.ignored if not (checkout.folder / name).exists()]
    if written := audit.wanted([name for name in absent if "__pycache__" not in name], message):
        lines.append(f"This run wrote {listed(written)}, so the base did not get it. Create it beforehand.")
    return "\n".join(lines)

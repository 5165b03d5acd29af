"""The commits of one run: each is checked out once and prepared once, however many models use it."""

import dataclasses
import os
import re
import shutil
import time
from collections.abc import Sequence
from pathlib import Path

from nsreport.config.options import Mark, Options, marked
from nsreport.config.specs import HubSpec, parse_spec
from nsreport.history.checkout import own_files
from nsreport.history.checkout.ignored_files import MOST_COPIED_BYTES, MOST_COPIED_FILES, signature
from nsreport.history.checkout.in_command import CommandAudit
from nsreport.history.checkout.tree import Checkout, CommitRole, check_out
from nsreport.history.job import MeasureBase
from nsreport.history.result import BaseResult
from nsreport.report.schema import MeasuredRun
from nsreport.wording import listed
from nsreport.workers.job import Place
from nsreport.workers.jobs import ScoreSavedResults
from nsreport.workers.prepare import PrepareError, run_prepare
from nsreport.workers.processes import Workers
from nsreport.workers.shared_files import SharedFiles
from nsreport.workers.worker import WorkerError

# A command, and the seed that it is given.
_Build = tuple[str | None, int]


class Commits:
    def __init__(self, folder: Path) -> None:
        self._folder, self._started = folder, time.time()
        self._checkouts: dict[str, Checkout] = {}
        # Only the last command counts, since two may write the same file.
        self._at_head: tuple[_Build | None, PrepareError | None] = None, None
        self._at_commit: dict[str, tuple[_Build, BaseResult]] = {}

    def prepare_head(self, workers: Workers) -> None:
        command, _ = build = workers.options.prepare, workers.options.seed
        if command and build != self._at_head[0]:
            self._at_head = build, None
            try:
                run_prepare(workers)
            except PrepareError as error:
                self._at_head = build, error
        if command and (failure := self._at_head[1]):
            raise failure

    def checkout(self, commit: str, role: CommitRole) -> Checkout:
        if commit not in self._checkouts:
            self._checkouts[commit] = check_out(commit, self._folder, self._started, role)
        return dataclasses.replace(self._checkouts[commit], role=role)

    def measure(
        self, of_head: Workers, checkout: Checkout, own: Options, heads: Sequence[MeasuredRun]
    ) -> list[BaseResult]:
        """The commit's model on each backend, built by its `own` options. Empty where the head failed."""
        results = []
        options = of_head.options.replace(**{key: getattr(own, key) for key in marked(Mark.AT_BASE)})
        if not options.prepare and own_files.shared_with_head(options, of_head.options, checkout):
            # Only the command that the head adds can give the commit a file of its own.
            options = options.replace(prepare=of_head.options.prepare)
        workers, hub_spec = dataclasses.replace(of_head, options=options), parse_spec(str(options.candidate))
        if isinstance(hub_spec, HubSpec) and options.candidate == of_head.options.candidate:
            why = (
                f"`{options.candidate}` is not under git, "
                f"so the {checkout.role} commit has no version of its own."
            )
            return [BaseResult(missing=why)] * len(heads)
        needed = own_files.named_files(options, ["baseline", "reference"])
        prepared = self._prepare(workers, checkout, needed)
        checkout.ignored_files.link(needed)
        obstacle = prepared if prepared.error or prepared.leak else None
        if not obstacle and (shared := own_files.shared_with_head(options, of_head.options, checkout)):
            why = (
                f"{listed(shared)} is not under git, so the {checkout.role} commit has no version of its own."
            )
            obstacle = prepared if prepared.missing else BaseResult(missing=why, shared=tuple(shared))
        for backend, head in zip(workers.backends, heads, strict=True):
            result = BaseResult() if head.error else obstacle or _measure(workers, checkout, backend, head)
            while more := {checkout.head / name for name in result.needs} - needed:
                needed |= more
                checkout.ignored_files.link(needed)
                result = _measure(workers, checkout, backend, head)
            obstacle = result if result.missing else obstacle
            results.append(
                result.replace(notes=(*prepared.notes, *result.notes)) if result.previous else result
            )
        return results

    def _prepare(self, workers: Workers, checkout: Checkout, needed: set[Path]) -> BaseResult:
        command, _ = build = workers.options.prepare, workers.options.seed
        if command is None:
            return BaseResult()
        if self._at_commit.get(checkout.commit, (None,))[0] != build:
            checkout.ignored_files.copy(own_files.products(workers.options), needed)
            if own_files.is_out_of_reach(workers.options, checkout):
                return BaseResult()
            self._at_commit[checkout.commit] = build, _run_command(workers, checkout, command)
        return self._at_commit[checkout.commit][1]


def _run_command(workers: Workers, checkout: Checkout, command: str) -> BaseResult:
    """`missing` means that the commit does not have the command's script yet."""
    role, ignored, failure = checkout.role, checkout.ignored_files, None
    folder = checkout.folder / ".git" / "nsreport"
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    audit = CommandAudit(checkout, folder)
    before = {path: signature(path) for path in own_files.products(workers.options)}
    try:
        run_prepare(
            workers, Place(f"{role} commit", checkout.working_folder, checkout.folder, audit.environment)
        )
    except PrepareError as error:
        failure = str(error)
    written = [own_files.shown(path) for path, was in before.items() if signature(path) != was]
    if touched := written or audit.head_files():
        return BaseResult(
            leak=f"The {role} commit's `--prepare` {'wrote' if written else 'read'} the head's "
            f"{listed(touched)}, so the two commits were not built apart. In the command and its scripts, "
            "use paths relative to the working directory or to `__file__`."
        )
    notes = [_too_large(checkout)] if ignored.too_large else []
    if failure and (absent := _only_at_head(command, workers.options, checkout)):
        why = f"The {role} commit does not have {listed(absent)}, so `--prepare` cannot run there."
        return BaseResult(missing=why, notes=(why,))
    if failure:
        if held := [name for name in ignored.built_models if os.path.basename(name) in failure]:
            notes.append(f"It did not get the work tree's {listed(held)}, a built model that git ignores.")
        return BaseResult(error="\n".join([failure, *notes]))
    if shared := [name for name in audit.shared_files() if ignored.is_lent(name)]:
        notes.append(
            f"The {role} commit's `--prepare` read the work tree's {listed(shared)}, which git ignores."
        )
    return BaseResult(notes=tuple(notes))


def _too_large(checkout: Checkout) -> str:
    return (
        f"The {checkout.role} commit's `--prepare` ran without {listed(checkout.ignored_files.too_large)}. "
        f"It gets copies of ignored files: at most {MOST_COPIED_FILES:,}, of {MOST_COPIED_BYTES / 1e9:g} GB. "
        "If it needs more, keep that outside the repository and put a symbolic link in its place."
    )


def _only_at_head(command: str, options: Options, checkout: Checkout) -> list[str]:
    """The scripts, modules and other sources that the command or the specs name, and the commit lacks."""
    words = re.findall(r"[\w./\\-]+", f"{command} {options.baseline} {options.candidate}")
    modules = [f"{word.replace('.', '/')}{end}" for word in words for end in (".py", "/__main__.py")]
    products, absent = own_files.products(options), []
    for name in dict.fromkeys([*words, *modules, *(["Makefile"] if "make" in words else [])]):
        path, at_commit = Path(os.path.abspath(name)), checkout.counterpart(name)
        is_source = os.path.isfile(path) and checkout.is_heads(path) and path not in products
        if is_source and at_commit and not at_commit.exists() and not checkout.ignored_files.is_new(path):
            absent.append(own_files.shown(path))
    return absent


def _measure(workers: Workers, checkout: Checkout, backend: str | None, head: MeasuredRun) -> BaseResult:
    assert head.current is not None
    options = workers.options
    moved = {
        key: checkout.relocate(spec)
        for key in marked(Mark.AT_BASE | Mark.SPEC)
        if (spec := getattr(options, key))
    }
    options = options.replace(**moved, threads=head.machine.threads or options.threads)
    results_folder = SharedFiles(workers.folder).results_folder(backend)
    job = MeasureBase(checkout, head.current, head.backend, results_folder)
    try:
        result = dataclasses.replace(workers, options=options).run(job, backend, keep_as=checkout.role)
    except WorkerError as error:
        return BaseResult(error=str(error))
    if result.previous is None or not result.has_saved_results:
        return result
    try:
        scores = workers.run(ScoreSavedResults(results_folder), backend)
    except WorkerError as error:
        note = f"The head's metric could not score the {checkout.role} commit. {error}"
        return result.replace(notes=(*result.notes, note))
    return result.replace(previous=result.previous.replace(metrics=scores))

"""Which files a base commit's worker really read, and what that means for its result."""

import filecmp
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

from nsreport.config.importing import is_installed
from nsreport.config.specs import IMPORT_EVENT, LOAD_EVENT
from nsreport.history.checkout.isolation import OWN_PACKAGE
from nsreport.history.checkout.model_files import (
    holds_a_built_model,
    is_of_unknown_kind,
    may_hold_a_model,
    weight_files,
)
from nsreport.history.checkout.native_reads import NativeReads
from nsreport.history.checkout.tree import Checkout
from nsreport.runtimes.registry import RUNTIMES

_NATIVE_SOURCES = {".c", ".cc", ".cpp", ".cu", ".h", ".hpp", ".pyx", ".rs"}
_NATIVE_LIBRARIES = {".so", ".pyd", ".dylib", ".dll"}


class Audit:
    """Sees what Python opens, runs or loads from its creation on, and which lent files native code opens."""

    def __init__(self, checkout: Checkout) -> None:
        self.checkout = checkout
        self._opened: set[str] = set()
        self._executed: set[str] = set()
        self._loaded: set[str] = set()
        self._is_paused = False
        self._of_the_inputs: set[str] = set()
        self._unknown: set[Path] = set()
        self.on_import: set[Path] = set()
        """The unknown files that had got in when a model's module was last imported."""
        lent = (checkout.resolve(path) for path in checkout.ignored_files.lent if is_of_unknown_kind(path))
        self._native = NativeReads([path for path in lent if path.is_file()])
        sys.addaudithook(self._record)

    @contextmanager
    def paused(self) -> Iterator[None]:
        """The data of the inputs may well be the same files for both commits."""
        self._unknown |= self._native.take()
        self._is_paused = True
        try:
            yield
        finally:
            self._is_paused = False
            self._of_the_inputs.update(map(str, self._native.take()))

    def _record(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event == IMPORT_EVENT:
            self.on_import = self.unknown_files()
        elif event == LOAD_EVENT:
            self._loaded.add(os.path.abspath(arguments[0]))
        elif event in ("open", "ctypes.dlopen", "exec"):
            name = getattr(arguments[0], "co_filename", arguments[0])
            is_written = event == "open" and arguments[2] & os.O_WRONLY
            if isinstance(name, str | bytes | Path) and not is_written:
                opened = self._of_the_inputs if self._is_paused else self._opened
                (opened if event == "open" else self._executed).add(os.path.abspath(os.fsdecode(name)))

    def head_files(self) -> list[str]:
        """The head's files that got in, by their paths in the repository."""
        checkout, code = self.checkout, self._code()
        changed: dict[str, list[str]] = {}
        for name in checkout.changed:
            changed.setdefault(os.path.basename(name), []).append(name)
        found = set()
        for real in code | self._data():
            if checkout.is_heads(real):
                name = real.relative_to(checkout.head).as_posix()
                if real in code or name in changed.get(real.name, []):
                    found.add(name)
            elif not real.is_relative_to(checkout.folder):
                found.update(name for name in changed.get(real.name, []) if self._is_copy(real, name))
        if any(Path(name).suffix in _NATIVE_SOURCES for name in checkout.changed):
            found.update(name for name in self.shared_files() if Path(name).suffix in _NATIVE_LIBRARIES)
        return sorted(found)

    def shared_files(self) -> list[str]:
        """Files in the work tree that belong to no commit, and that the base read just as the head can."""
        head, folder = self.checkout.head, self.checkout.folder
        paths = [
            real.relative_to(head)
            for real in self._code() | self._data()
            if real.is_relative_to(head) and not real.is_relative_to(folder.parents[1])
        ]
        return sorted(
            path.as_posix()
            for path in paths
            if not _is_installed(head, path)
            and ((folder / path).is_symlink() or not _is_within(self.checkout, path))
        )

    def model_files(self) -> set[Path]:
        """Where the finished models that got in so far really are. A checkpoint to quantize is none."""
        opened = (path for path in self._data() if may_hold_a_model(path))
        paths = [*self._loaded, *(path for runtime in RUNTIMES for path in runtime.files_in_use())]
        files = [os.path.abspath(file) for path in paths for file in weight_files(Path(path))]
        return {*filter(holds_a_built_model, opened), *_existing(self.checkout, files)}

    def unknown_files(self, native_only: bool = False) -> set[Path]:
        """Those of no commit that got in so far, and that may be models of a runtime which we do not know."""
        self._unknown |= self._native.take()
        by_python = {self.checkout.head / name for name in self.shared_files()}
        found = self._unknown - by_python if native_only else self._unknown | (by_python - self._code())
        found -= _existing(self.checkout, list(self._of_the_inputs))
        return set(filter(is_of_unknown_kind, found))

    def has_read_the_commit(self) -> bool:
        return any(real.is_relative_to(self.checkout.folder) for real in self._code() | self._data())

    def wanted(self, names: list[str], message: str = "") -> list[str]:
        """Those of these paths in the repository that the base tried to open, or that an error names."""
        folder = self.checkout.folder
        inside = [path for path in map(Path, list(self._opened)) if path.is_relative_to(folder)]
        opened = {path.relative_to(folder).as_posix() for path in inside}
        opened |= {parent.as_posix() for path in opened for parent in Path(path).parents}
        return [name for name in names if name in opened or os.path.basename(name) in message]

    def _code(self) -> set[Path]:
        modules = [module for module in list(sys.modules.values()) if issubclass(type(module), ModuleType)]
        files = [vars(module).get("__file__") for module in modules]
        return _existing(self.checkout, [*self._executed, *(file for file in files if isinstance(file, str))])

    def _data(self) -> set[Path]:
        return _existing(self.checkout, [path for path in list(self._opened) if "__pycache__" not in path])

    def _is_copy(self, real: Path, name: str) -> bool:
        """A copy of the head's version, as in a built wheel, of a file that the base has otherwise."""
        original = self.checkout.head / name
        if real.name == "__init__.py" and real.parent.name != original.parent.name:
            return False
        is_in_both = original.is_file() and (self.checkout.folder / name).is_file()
        return is_in_both and real.stat().st_size > 0 and filecmp.cmp(real, original, shallow=False)


def _existing(checkout: Checkout, paths: list[str]) -> set[Path]:
    """Without the thousands of the libraries' own files, unless one has the name of a file that changed."""
    changed = set(map(os.path.basename, checkout.changed))
    return {
        checkout.resolve(path)
        for path in set(paths)
        if os.path.isabs(path)  # torch.ops and its like have a made-up, relative `__file__`
        and (os.path.basename(path) in changed or not _is_a_librarys(path))
        and os.path.isfile(path)
        and not checkout.resolve(path).is_relative_to(OWN_PACKAGE)
    }


@cache
def _is_a_librarys(path: str) -> bool:
    return not os.path.islink(path) and _holds_libraries(os.path.dirname(path))


@cache
def _holds_libraries(folder: str) -> bool:
    return is_installed(real := os.path.realpath(folder)) or Path(real).is_relative_to(OWN_PACKAGE)


def _is_within(checkout: Checkout, path: Path) -> bool:
    full = checkout.folder / path
    return full.exists() and checkout.resolve(full).is_relative_to(checkout.folder)


def _is_installed(head: Path, path: Path) -> bool:
    marks = ("site-packages", "dist-packages", ".egg-info", ".dist-info")
    prefixes = {Path(prefix).resolve() for prefix in (sys.prefix, sys.base_prefix)} - {head, *head.parents}
    return any(part.endswith(marks) for part in path.parts) or bool(prefixes & set((head / path).parents))

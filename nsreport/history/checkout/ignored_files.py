"""Lends the work tree's ignored files, such as downloads, to another commit's checkout."""

import os
import shutil
import sys
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

from nsreport.history.checkout.model_files import external_data, holds_a_built_model, may_hold_a_model
from nsreport.runtimes.registry import runtime_of

MOST_COPIED_BYTES = 4 * 10**9
MOST_COPIED_FILES = 20_000
_NEVER_LENT = {"__pycache__", "node_modules", ".git", ".mypy_cache", ".ruff_cache", ".pytest_cache", ".tox"}
_ENVIRONMENT_MARKS = ("pyvenv.cfg", "conda-meta")
_MOST_LINKS_IN_A_FOLDER = 1000
_OUT_OF_REACH = (PermissionError, FileNotFoundError, FileExistsError, NotADirectoryError)

Signature = tuple[int, int, int]


@dataclass
class IgnoredFiles:
    """Neither what this run wrote nor a built model is lent: they are the head's own work."""

    head: Path
    folder: Path
    started: float
    names: list[str] = field(default_factory=list)
    """The files and folders that git lists, by their paths from the repository's root."""
    built_models: list[str] = field(default_factory=list)
    """Those that were held back."""
    too_large: list[str] = field(default_factory=list)
    """Those of `names` that `copy` left out."""
    copies: set[Path] = field(default_factory=set)
    """What is lent and is no link, by its full path in the checkout."""
    _lent: dict[Path, Signature | None] = field(default_factory=dict)

    def link(self, needed: Collection[Path] = ()) -> None:
        """For a worker. File by file, so that what it adds to a folder stays in the checkout.

        `needed` are files to lend even if they hold built models.
        """
        self._take_back()
        sources = [
            path for name in self._entries() for path in self._walk(self.head / name, whole_folders=True)
        ]
        sources, data_of = self._without_built_models(sources, needed), _external_data_beside(sources)
        # A runtime may refuse external data that is reached through a link.
        to_copy = {path for model, data in data_of.items() if data for path in (model, *data)}
        for source in sources:
            self._lend(source, as_copy=source in to_copy)

    def copy(self, products: Collection[Path], needed: Collection[Path] = ()) -> None:
        """For a command, which may write to any file: through a link it would overwrite the head's.

        `products` are the files that the command has to write by itself.
        """
        self._take_back()
        entries = {name: self._files_to_copy(self.head / name, products) for name in self._entries()}
        sizes = {name: sum(map(_size, files)) for name, files in entries.items()}
        sources: list[Path] = []
        self.too_large, total = [], 0
        # An entry goes whole or not at all: a part of a folder of samples would give another model.
        for name in sorted(entries, key=lambda name: (sizes[name], name)):
            count = len(sources) + len(entries[name])
            if total + sizes[name] > MOST_COPIED_BYTES or count > MOST_COPIED_FILES:
                self.too_large.append(name)
            else:
                sources, total = sources + entries[name], total + sizes[name]
        for source in self._without_built_models(sources, needed):
            self._lend(source, as_copy=not source.is_symlink())

    @property
    def lent(self) -> list[Path]:
        """By their full paths in the checkout."""
        return list(self._lent)

    def is_lent(self, name: str) -> bool:
        path = self.folder / name
        return any(step in self._lent for step in (path, *path.parents))

    def is_new(self, path: Path) -> bool:
        """Whether this run wrote it."""
        # Unlike the time of modification, a download cannot set ctime back. On Windows it tells creation.
        status = path.lstat()
        return max(status.st_ctime, status.st_mtime if sys.platform == "win32" else 0) > self.started

    def _entries(self) -> list[str]:
        """git lists a folder that holds only ignored files, and those files too."""
        listed = set(map(Path, self.names))
        return [name for name in self.names if listed.isdisjoint(Path(name).parents)]

    def _files_to_copy(self, entry: Path, products: Collection[Path]) -> list[Path]:
        files = []
        for path in islice(self._walk(entry, whole_folders=False), MOST_COPIED_FILES + 1):
            if self._is_link_to_products(path, products):
                self._target(path).mkdir(parents=True, exist_ok=True)
            elif path not in products:
                files.append(path)
        return files

    def _is_link_to_products(self, path: Path, products: Collection[Path]) -> bool:
        """As `build` may be a link to another disk."""
        with suppress(*_OUT_OF_REACH):
            if path.is_symlink() and path.is_dir() and not path.resolve().is_relative_to(self.head):
                children = islice(path.iterdir(), _MOST_LINKS_IN_A_FOLDER)
                return any(each.is_relative_to(path) for each in products) or any(map(self.is_new, children))
        return False

    def _walk(self, source: Path, whole_folders: bool) -> Iterator[Path]:
        """The files to lend, and with `whole_folders` the folders that hold too many. Makes the others."""
        target = self._target(source)
        if source.name in _NEVER_LENT or source == self.folder.parents[1] or target.is_symlink():
            return
        with suppress(*_OUT_OF_REACH):
            if source.is_dir() and (target.is_dir() or not source.is_symlink()):
                if any((source / mark).exists() for mark in _ENVIRONMENT_MARKS):
                    return
                children = sorted(source.iterdir())
                is_large = len(children) > _MOST_LINKS_IN_A_FOLDER
                if not (whole_folders and is_large) or target.exists() or self.is_new(source):
                    if not is_large or self.is_new(source):
                        target.mkdir(parents=True, exist_ok=True)
                    for child in children:
                        yield from self._walk(child, whole_folders)
                    return
            is_written = self.is_new(source) or (source.is_file() and self.is_new(source.resolve()))
            # A socket or a pipe can be neither copied nor of use.
            if not is_written and (source.is_file() or source.is_dir() or source.is_symlink()):
                yield source

    def _without_built_models(self, sources: list[Path], needed: Collection[Path]) -> list[Path]:
        built = {path for path in sources if may_hold_a_model(path) and holds_a_built_model(path)}
        for model, data in _external_data_beside(sources).items():
            if data and holds_a_built_model(model):
                built.update(data)
        built = {path for path in built.intersection(sources) if path not in needed}
        absent = (path for path in built if not self._target(path).exists())
        self.built_models = sorted(path.relative_to(self.head).as_posix() for path in absent)
        return [path for path in sources if path not in built]

    def _lend(self, source: Path, as_copy: bool) -> None:
        target = self._target(source)
        with suppress(*_OUT_OF_REACH):
            if os.path.lexists(target):
                return
            target.parent.mkdir(parents=True, exist_ok=True)
            if as_copy or not self._try_link(source, target):
                if source.is_dir():
                    shutil.copytree(source, target, ignore_dangling_symlinks=True)
                else:
                    shutil.copy2(source, target)
                self.copies.add(target)
            self._lent[target] = signature(target)

    def _try_link(self, source: Path, target: Path) -> bool:
        # A link to another file of the repository leads to the commit's own.
        end = Path(os.path.normpath(source.parent / os.readlink(source))) if source.is_symlink() else None
        try:
            target.symlink_to(self._target(end) if end and end.is_relative_to(self.head) else source)
        except OSError:  # Windows wants a privilege for it, and some file systems have no links.
            return False
        return True

    def _take_back(self) -> None:
        """What the commit has written over is its own, and stays."""
        for target, lent in self._lent.items():
            if signature(target) == lent:
                if target.is_dir() and not target.is_symlink():
                    shutil.rmtree(target)
                else:
                    target.unlink()
        self._lent.clear()
        self.copies.clear()

    def _target(self, source: Path) -> Path:
        return self.folder / source.relative_to(self.head)


def signature(path: Path) -> Signature | None:
    """Changes when the file is written or replaced. None if there is no file."""
    with suppress(OSError):
        status = path.lstat()
        return status.st_ino, status.st_size, status.st_mtime_ns
    return None


def _size(path: Path) -> int:
    return (signature(path) or (0, 0, 0))[1]


def _external_data_beside(sources: list[Path]) -> dict[Path, list[Path]]:
    """By a model's file. That file may be tracked where its data is not."""
    folders = {path.parent for path in sources}
    return {
        model: external_data(model) for folder in folders for model in folder.glob("*") if runtime_of(model)
    }

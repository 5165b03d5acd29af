"""What a commit's checkout needs and git does not put there: LFS contents and ignored files."""

import os
import re
import shutil
import sys
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from nsreport import git

_POINTER = re.compile(rb"version https://git-lfs\S+\r?\n(?:.*\n)*?oid sha256:([0-9a-f]{64})\r?\n")
_POINTER_BYTES = range(100, 1024)
_NEVER_LINKED = {"__pycache__", "node_modules", ".git", ".mypy_cache", ".ruff_cache", ".pytest_cache", ".tox"}
_ENVIRONMENT_MARKS = ("pyvenv.cfg", "conda-meta")
_MOST_LINKS_IN_A_FOLDER = 1000


def fill_lfs_pointers(repository: Path, files: Iterable[Path]) -> list[Path]:
    """Replaces pointers by their content from the local store, and gives those that it lacks."""
    storage = git.text(repository, "config", "--default", "lfs", "--get", "lfs.storage")
    store = git.own_path(repository, storage) / "objects"
    unfilled = []
    for path in files:
        is_small = path.is_file() and path.stat().st_size in _POINTER_BYTES
        if pointer := is_small and _POINTER.match(path.read_bytes()):
            oid = pointer[1].decode()
            content = store / oid[:2] / oid[2:4] / oid
            if content.is_file():
                shutil.copyfile(content, path)
            else:
                unfilled.append(path)
    return unfilled


def link_ignored(source: Path, target: Path, started: float, avoid: Path, copies: set[Path]) -> None:
    """Links file by file, so that what the base adds to a folder stays in the checkout.

    What the head's run wrote is left out: the base must neither read it nor write over it.
    Where links are refused, the file is copied and added to `copies`.
    """
    if source.name in _NEVER_LINKED or source == avoid or target.is_symlink():
        return
    with suppress(PermissionError, FileNotFoundError, FileExistsError, NotADirectoryError):
        if source.is_dir() and not source.is_symlink():
            if any((source / mark).exists() for mark in _ENVIRONMENT_MARKS):
                return
            children = list(source.iterdir())
            if len(children) <= _MOST_LINKS_IN_A_FOLDER or target.exists() or _is_newer(source, started):
                target.mkdir(parents=True, exist_ok=True)
                for child in children:
                    link_ignored(child, target / child.name, started, avoid, copies)
                return
        if not _is_newer(source, started):
            target.parent.mkdir(parents=True, exist_ok=True)
            if not os.path.lexists(target):
                _link_or_copy(source, target, copies)


def _link_or_copy(source: Path, target: Path, copies: set[Path]) -> None:
    try:
        target.symlink_to(source)
    except OSError:  # Windows wants a privilege for it, and some file systems have no links.
        copies.add(target)
        if source.is_dir():
            shutil.copytree(source, target, ignore_dangling_symlinks=True)
        else:
            shutil.copy2(source, target)


def _is_newer(path: Path, time: float) -> bool:
    # A download can set mtime back, but not ctime. On Windows, ctime is only the time of creation.
    status = path.lstat()
    return status.st_ctime > time or (sys.platform == "win32" and status.st_mtime > time)

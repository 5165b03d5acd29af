"""Puts the content of Git LFS files into a commit's checkout."""

import re
import shutil
from collections.abc import Iterable
from pathlib import Path

from nsreport import git

_POINTER = re.compile(rb"version https://git-lfs\S+\r?\n(?:.*\n)*?oid sha256:([0-9a-f]{64})\r?\n")
_POINTER_BYTES = range(100, 1024)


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

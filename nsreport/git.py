"""Runs git."""

import os
import shutil
import subprocess
import tempfile
from collections.abc import Mapping
from pathlib import Path

from nsreport.errors import NsreportError
from nsreport.masking import mask

# A git hook sets these, and they would point every command at its own repository.
LOCATION_VARIABLES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_PREFIX", "GIT_COMMON_DIR")


class GitError(NsreportError):
    """git is missing, or refused."""


def output(folder: Path, *words: str, variables: Mapping[str, str] | None = None) -> bytes:
    environment = {key: value for key, value in os.environ.items() if key not in LOCATION_VARIABLES}
    environment |= {"GIT_OPTIONAL_LOCKS": "0", "GIT_TERMINAL_PROMPT": "0", "LC_ALL": "C", **(variables or {})}
    try:
        done = subprocess.run(
            ["git", *words], cwd=folder, env=environment, stdin=subprocess.DEVNULL, capture_output=True
        )
    except OSError as error:
        raise GitError(f"git cannot be run: {error.strerror}.") from error
    if done.returncode:
        raise GitError(mask(done.stderr.decode(errors="replace")).strip()[:1000])
    return done.stdout


def text(folder: Path, *words: str) -> str:
    return os.fsdecode(output(folder, *words)).rstrip("\r\n")


def names(folder: Path, command: str, *words: str, variables: Mapping[str, str] | None = None) -> list[str]:
    """The entries that a command lists, safe for any file name."""
    listing = output(folder, command, "-z", *words, variables=variables)
    return [os.fsdecode(name) for name in listing.split(b"\0") if name]


def changed_since(root: Path, commit: str) -> list[str]:
    """The tracked files that differ between a commit and the work tree."""
    # `git diff` may lock and rewrite the index, so it gets a copy.
    with tempfile.TemporaryDirectory() as folder:
        index = root / text(root, "rev-parse", "--git-path", "index")
        if index.exists():
            shutil.copy2(index, Path(folder, "index"))
        words = ("--name-only", "--no-renames", "--no-ext-diff", "--ignore-submodules=untracked", commit)
        return names(root, "diff", *words, "--", variables={"GIT_INDEX_FILE": str(Path(folder, "index"))})


def find_root(folder: Path) -> Path:
    return Path(text(folder, "rev-parse", "--show-toplevel")).resolve()


def own_path(folder: Path, name: str) -> Path:
    """A path inside the `.git` folder that all of a repository's work trees share."""
    return (folder / text(folder, "rev-parse", "--git-common-dir") / name).resolve()

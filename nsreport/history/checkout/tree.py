"""Another commit's files in a temporary folder, and how the head's paths map onto them.

Nothing is written to the user's repository, so runs cannot disturb each other and removing the folder
is all the clean-up there is.
"""

import os
import shutil
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from nsreport import git
from nsreport.config.specs import CodeSpec, PathSpec, parse_spec
from nsreport.errors import ConfigError
from nsreport.history.checkout.ignored_files import IgnoredFiles
from nsreport.history.checkout.lfs import fill_lfs_pointers

CommitRole = Literal["base", "anchor"]

_SUBMODULE_MODE, _LINK_MODE = "160000", "120000"
# LFS files are filled in from the local store afterwards, without the network or git-lfs itself.
_SETTINGS = (
    *("core.fsmonitor=false", "core.splitIndex=false", "index.sparse=false", "submodule.recurse=false"),
    *("filter.lfs.process=", "filter.lfs.smudge=", "filter.lfs.required=false"),
)


@dataclass
class Checkout:
    """The lists hold paths from the repository's root."""

    head: Path
    folder: Path
    working_folder: Path
    commit: str
    ignored_files: IgnoredFiles
    role: CommitRole = "base"
    changed: list[str] = field(default_factory=list)
    """Files of the base that differ in the head's work tree, or that only the head tracks."""
    untracked: list[str] = field(default_factory=list)
    lfs_pointers: list[str] = field(default_factory=list)
    """Those whose content is not on this machine."""
    missing_submodules: list[str] = field(default_factory=list)

    def resolve(self, path: str | Path) -> Path:
        """Follows links, and follows a copy that stands in for a link back to the head's file."""
        real, copies = Path(os.path.realpath(path)), self.ignored_files.copies
        if not copies or copies.isdisjoint([real, *real.parents]):
            return real
        return (self.head / real.relative_to(self.folder)).resolve()

    def counterpart(self, path: str | Path) -> Path | None:
        """Where a path inside the head's work tree is in the checkout."""
        for form in (Path(os.path.abspath(path)), Path(os.path.realpath(path))):
            if form.is_relative_to(self.head) and not form.is_relative_to(self.folder):
                return self.folder / form.relative_to(self.head)
        return None

    def relocate(self, spec: str) -> str:
        """The head's spec, as the base's worker must read it."""

        def move(path: str) -> str:
            full = os.path.expanduser(path)
            moved = self.counterpart(full)
            return os.path.relpath(moved, self.working_folder) if moved else os.path.abspath(full)

        parsed = parse_spec(spec)
        if isinstance(parsed, CodeSpec):
            return str(parsed.moved(move))
        return move(parsed.path) if isinstance(parsed, PathSpec) else spec

    def environment(self, variables: dict[str, str]) -> dict[str, str]:
        """The variables for a process that runs in the checkout."""
        moved = {key: value for key, value in variables.items() if key not in git.LOCATION_VARIABLES}
        if moved.get("PYTHONPATH"):
            entries = [os.path.abspath(entry) for entry in moved["PYTHONPATH"].split(os.pathsep)]
            moved["PYTHONPATH"] = os.pathsep.join(map(self.search_folder, entries))
        return moved | {"PWD": str(self.working_folder)}

    def search_folder(self, entry: str) -> str:
        """What takes the place of an entry of `sys.path`."""
        return str(self.counterpart(entry)) if self.is_heads(Path(os.path.realpath(entry))) else entry

    def is_heads(self, real: Path) -> bool:
        """Whether a resolved path is the head's own work: not ignored, and not an installed package."""
        if not real.is_relative_to(self.head) or real.is_relative_to(self.folder):
            return False
        inside = real.relative_to(self.head)
        if {"site-packages", "dist-packages", ".git"} & set(inside.parts):
            return False
        lineage = [inside, *inside.parents][:-1]
        return not any(
            step.as_posix() in self.ignored_files.names or (self.head / step / "pyvenv.cfg").exists()
            for step in lineage
        )


def resolve_commit(ref: str, flag: str = "--base-ref") -> str:
    try:
        root = git.find_root(Path.cwd())
    except git.GitError as error:
        raise ConfigError(
            f"`{flag}` needs the working directory to be in a git repository. {error}"
        ) from None
    try:
        # In two steps, since a suffix would become part of a ref such as `:/message`.
        found = git.text(root, "rev-parse", "--verify", "--quiet", "--end-of-options", ref)
        return git.text(root, "rev-parse", "--verify", "--quiet", f"{found}^{{commit}}")
    except git.GitError:
        raise ConfigError(
            f"`{flag} {ref}` names no commit in this repository. Check the spelling, or fetch it: "
            "a shallow clone has only the commits it was asked for."
        ) from None


def check_out(commit: str, parent: Path, started: float, role: CommitRole = "base") -> Checkout:
    """It has no ignored files until they are lent. Those that change after the time `started` never are."""
    head = git.find_root(Path.cwd())
    folder = parent / commit[:12] / (head.name or "repository")
    working_folder = folder / Path.cwd().resolve().relative_to(head)
    checkout = Checkout(head, folder, working_folder, commit, IgnoredFiles(head, folder, started), role)
    try:
        _extract(checkout, Path(), commit)
    except git.GitError as error:
        reason = str(error).replace(f"{folder}{os.sep}", "")
        raise git.GitError(f"The {role} commit {commit[:7]} cannot be checked out: {reason}") from None
    checkout.working_folder.mkdir(parents=True, exist_ok=True)
    return checkout


def write_files(source: Path, target: Path, commit: str, variables: Mapping[str, str] | None = None) -> None:
    """Those that a sparse checkout selects. A partial clone fetches the ones that it lacks."""
    settings = [word for setting in _SETTINGS for word in ("-c", setting)]
    (target / ".git").mkdir(exist_ok=True)
    git.output(
        source,
        *(*settings, "-c", f"core.hooksPath={target / '.git/hooks'}", f"--work-tree={target}"),
        *("read-tree", "--reset", "-u", commit),
        variables={**(variables or {}), "GIT_INDEX_FILE": str(target / ".git/index")},
    )


def _extract(checkout: Checkout, prefix: Path, commit: str) -> None:
    """The top repository or a submodule, with its own submodules."""
    source, target = checkout.head / prefix, checkout.folder / prefix
    _borrow_repository(source, target, commit)
    write_files(source, target, commit)

    def from_root(names: list[str]) -> list[str]:
        return [(prefix / name).as_posix() for name in names]

    others = ("ls-files", "--others", "--exclude-standard", "--directory")
    checkout.changed += from_root(git.changed_since(source, commit))
    checkout.ignored_files.names += from_root(git.names(source, *others, "--ignored"))
    checkout.untracked += from_root(git.names(source, *others))

    files = []
    for entry in git.names(source, "ls-tree", "-r", commit):
        details, _, name = entry.partition("\t")
        mode, _, digest = details.split()
        if mode == _SUBMODULE_MODE:
            _extract_submodule(checkout, prefix / name, digest)
        elif mode == _LINK_MODE:
            _keep_link_target(checkout, prefix / name)
        else:
            files.append(target / name)
    unfilled = fill_lfs_pointers(source, files)
    checkout.lfs_pointers += [path.relative_to(checkout.folder).as_posix() for path in unfilled]


def _borrow_repository(source: Path, target: Path, commit: str) -> None:
    """A `.git` that reads the source's objects, for code that looks for its repository's root."""
    target.mkdir(parents=True, exist_ok=True)
    hash_name = "sha256" if len(commit) == 64 else "sha1"
    git.output(target, "init", "--quiet", "--template=", variables={"GIT_DEFAULT_HASH": hash_name})
    (target / ".git/objects/info/alternates").write_bytes(os.fsencode(git.own_path(source, "objects")))
    if (shallow := git.own_path(source, "shallow")).exists():
        shutil.copyfile(shallow, target / ".git/shallow")
    (target / ".git/HEAD").write_text(f"{commit}\n")


def _extract_submodule(checkout: Checkout, path: Path, commit: str) -> None:
    source = checkout.head / path
    with suppress(git.GitError):
        if (source / ".git").exists():
            git.output(source, "cat-file", "-e", f"{commit}^{{tree}}")
            return _extract(checkout, path, commit)
    return checkout.missing_submodules.append(path.as_posix())


def _keep_link_target(checkout: Checkout, path: Path) -> None:
    """A link that leaves the repository still arrives, and one into it stays within the base."""
    link = checkout.folder / path
    if link.is_symlink():
        target = os.path.normpath((checkout.head / path).parent / os.readlink(link))
        link.unlink()
        link.symlink_to(checkout.counterpart(target) or target)

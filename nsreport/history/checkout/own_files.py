"""Whether another commit has its own version of the model files that the specs name."""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from nsreport import git
from nsreport.config.options import Options
from nsreport.history.checkout.model_files import named_path, weight_files
from nsreport.history.checkout.tree import Checkout

UNDER_TEST = ("candidate", "shipped")


def named_files(options: Options, roles: Iterable[str]) -> set[Path]:
    paths = filter(None, (named_path(getattr(options, role)) for role in roles))
    return {file for path in paths for file in weight_files(path)}


def products(options: Options) -> set[Path]:
    """The head's files of the models under test. A checkpoint that the baseline loads too is not one."""
    return named_files(options, UNDER_TEST) - named_files(options, ["baseline", "reference"])


def is_out_of_reach(options: Options, checkout: Checkout) -> bool:
    """Whether a model's path leads out of the checkout, where building it would replace the head's."""
    counterparts = map(checkout.counterpart, products(options))
    return any(
        path is None or not checkout.resolve(path).is_relative_to(checkout.folder) for path in counterparts
    )


def shared_with_head(options: Options, of_head: Options, checkout: Checkout) -> list[str]:
    """Those that the commit has no version of, although they are not new in git."""
    head_files, shared = products(of_head), []
    for path in filter(None, (named_path(getattr(options, role)) for role in UNDER_TEST)):
        in_checkout, files = checkout.counterpart(path), weight_files(path)
        if in_checkout and any(_is_own(file, checkout) for file in weight_files(in_checkout)):
            # The commit's model may be in other parts than the head's.
            files = [path / os.path.relpath(file, in_checkout) for file in weight_files(in_checkout)]
        files = [Path(os.path.normpath(file)) for file in files]
        shared += [shown(file) for file in files if file in head_files and _is_shared(file, checkout)]
    return list(dict.fromkeys(shared))


def shown(path: Path) -> str:
    """From the working directory, as specs are."""
    here = Path.cwd()
    return (path.relative_to(here) if path.is_relative_to(here) else path).as_posix()


def _is_shared(path: Path, checkout: Checkout) -> bool:
    in_checkout = checkout.counterpart(path)
    return in_checkout is None or (
        not _is_own(in_checkout, checkout) and (os.path.lexists(in_checkout) or not _is_tracked(path))
    )


def _is_own(path: Path, checkout: Checkout) -> bool:
    return path.exists() and checkout.resolve(path).is_relative_to(checkout.folder)


def _is_tracked(path: Path) -> bool:
    with suppress(git.GitError):
        return bool(git.names(path.parent, "ls-files", "--", f":(literal){path.name}"))
    return False

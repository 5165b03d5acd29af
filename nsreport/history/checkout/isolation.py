"""Makes a worker import the base commit's code wherever its environment points at the head's."""

import importlib.machinery
import importlib.metadata
import importlib.util
import os
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType

from nsreport.config.importing import installed_from_folders
from nsreport.history.checkout.tree import Checkout

OWN_PACKAGE = Path(__file__).resolve().parents[2]


def isolate(checkout: Checkout) -> None:
    """Lasts as long as the process."""
    sys.path[:] = map(checkout.search_folder, sys.path)
    # For the processes that the base's code starts.
    entries = [entry for entry in sys.path if Path(entry).is_relative_to(checkout.folder)]
    if entries:
        os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [*entries, os.environ.get("PYTHONPATH")]))
    sys.meta_path.insert(0, _BaseFinder(checkout))


class _BaseFinder:
    """Asks the other finders and corrects their answer, so it serves any kind of editable install."""

    def __init__(self, checkout: Checkout) -> None:
        self._checkout = checkout
        self._copies = _installed_copies(checkout)

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        others = [finder for finder in sys.meta_path if finder is not self and hasattr(finder, "find_spec")]
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in others)), None)
        if spec is None or name.partition(".")[0] == OWN_PACKAGE.name:
            return spec
        if name in self._copies:
            return importlib.machinery.PathFinder.find_spec(name, [self._copies[name]]) or _absent(name)
        if spec.origin and spec.has_location:
            origin = Path(os.path.realpath(spec.origin))
            return self._in_base(name, origin) if self._checkout.is_heads(origin) else spec
        folders = list(spec.submodule_search_locations or [])
        if (moved := list(map(self._checkout.search_folder, folders))) != folders:
            spec.submodule_search_locations = moved
        return spec

    def _in_base(self, name: str, origin: Path) -> ModuleSpec:
        moved = self._checkout.folder / origin.relative_to(self._checkout.head)
        stem = moved.parent if moved.name == "__init__.py" else moved.with_suffix("")
        # A module may have become a package, or the reverse.
        file = next(filter(Path.is_file, (moved, stem / "__init__.py", stem.with_suffix(".py"))), None)
        return (importlib.util.spec_from_file_location(name, file) if file else None) or _absent(name)


def _absent(name: str) -> ModuleSpec:
    # Answering None would let the next finder give the head's module.
    raise ModuleNotFoundError(f"No module named {name!r}", name=name)


def _installed_copies(checkout: Checkout) -> dict[str, str]:
    """The top-level modules that `pip install .` copied from the head, each with its folder in the base."""
    return {
        top: str(checkout.counterpart(home))
        for top, project in installed_from_folders().items()
        for home in (project, project / "src")
        if checkout.is_heads(project) and ((home / top).exists() or (home / f"{top}.py").exists())
    }

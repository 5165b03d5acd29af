"""The installed libraries that a spec's module imports before any code of its own can matter.

Nothing is run.
"""

import ast
import importlib.util
import os
import pkgutil
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from importlib.machinery import PathFinder
from pathlib import Path

from nsreport.config.importing import importable_name, is_installed
from nsreport.config.specs import CodeSpec, HubSpec, parse_spec
from nsreport.workers.job import Place

Import = tuple[str, tuple[str, ...]]
"""A module, and the names that are taken from it."""

# transformers imports the rest of itself when it first loads a model.
_MODELLING: Import = ("transformers", ("PreTrainedModel",))
# Calls that a constant may be made with. Any other could set a variable that a library reads on import.
_HARMLESS_CALLS = {"Path", "TypeVar", "abspath", "dirname", "get", "getLogger", "getenv", "join", "resolve"}


class _OwnCodeRuns(Exception):
    pass


@dataclass(frozen=True)
class Libraries:
    """Two workers with equal ones start alike."""

    imports: tuple[Import, ...] = ()
    shadowed: frozenset[str] = frozenset()
    """Installed modules that have the name of one of the project's."""
    first_folder: str = field(default="", compare=False)
    """What the spec puts at the start of `sys.path`."""


def leading_libraries(spec: str, place: Place) -> Libraries:
    parsed, working_folder = parse_spec(spec), place.working_folder or Path.cwd()
    if not isinstance(parsed, CodeSpec):
        return Libraries((_MODELLING,) if isinstance(parsed, HubSpec) else ())
    first, name, last = working_folder, parsed.source, []
    if parsed.is_file:
        file = (working_folder / os.path.expanduser(parsed.source)).resolve()
        root, name = importable_name(file)
        first, last = file.parent, [root, working_folder]
    folders = [*map(str, [first, *map(place.search_folder, filter(None, sys.path)), *last])]
    installed = list(filter(is_installed, folders))
    own = (each.name for each in pkgutil.iter_modules(k for k in folders if k not in installed))
    shadowed = frozenset(each for each in own if PathFinder.find_spec(each, installed))
    found: dict[Import, None] = {}
    with suppress(_OwnCodeRuns, SyntaxError, ValueError, OSError, ImportError):  # the worker reports mistakes
        for each in _imports_of((name, ()), folders, set()):
            found[each] = None
        if any(module.partition(".")[0] == _MODELLING[0] for module, _ in found):
            found[_MODELLING] = None
    return Libraries(tuple(found), shadowed, folders[0])


def _imports_of(wanted: Import, folders: Sequence[str], seen: set[str]) -> Iterator[Import]:
    (module, names), places = wanted, list(folders)
    parts = module.split(".")
    if parts[0] in sys.stdlib_module_names:
        return
    for depth, part in enumerate(parts, 1):
        if (found := PathFinder.find_spec(part, places)) is None:
            raise _OwnCodeRuns
        places = list(found.submodule_search_locations or ())
        if is_installed(found.origin or places[0]):
            yield wanted
            return
        if found.origin and found.origin not in seen:
            seen.add(found.origin)
            for each in _statements(found.origin, ".".join(parts[: depth if places else depth - 1])):
                yield from _imports_of(each, folders, seen)
    for name in names:
        if PathFinder.find_spec(name, places):
            yield from _imports_of((f"{module}.{name}", ()), folders, seen)


def _statements(file: str, package: str) -> Iterator[Import]:
    for node in ast.parse(Path(file).read_bytes()).body:
        if isinstance(node, ast.Import):
            yield from ((alias.name, ()) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            yield module, tuple(alias.name for alias in node.names)
        elif not _only_defines(node):
            raise _OwnCodeRuns


def _only_defines(node: ast.stmt) -> bool:
    if isinstance(node, ast.If):
        return not node.orelse and ast.unparse(node.test) in ("__name__ == '__main__'", "TYPE_CHECKING")
    if not isinstance(node, ast.Assign | ast.AnnAssign | ast.Expr):
        return isinstance(node, ast.FunctionDef | ast.ClassDef)
    return not any(
        ast.unparse(part.func).rpartition(".")[2] not in _HARMLESS_CALLS
        if isinstance(part, ast.Call)
        else isinstance(part, ast.Attribute | ast.Subscript) and isinstance(part.ctx, ast.Store)
        for part in ast.walk(node)
    )

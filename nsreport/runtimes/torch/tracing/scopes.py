"""Where an op was written: its module, and its line in the user's source."""

import os
import re
import sys
from functools import lru_cache
from pathlib import Path
from types import FrameType
from typing import Any

import torch
from torch import fx

from nsreport.graph.ops import Scope
from nsreport.report.schema import Source

_PASSED_OVER = (str(Path(torch.__file__).parent), str(Path(__file__).parents[1]))
_ASSIGNMENT = re.compile(r"\s+(\w+)\s*(?::[^=]*)?=")
_STACK_LINE = re.compile(r'File "([^"]+)", line (\d+)')
_EXPORT_PREFIX = re.compile(r"^L\['self'\]\.?|^L__self__\.?")


class NodeFinder:
    """A GraphModule's function calls fire no hooks, so the line that is running tells the node."""

    def __init__(self, module: fx.GraphModule, outer: Scope) -> None:
        nodes = {node.name: node for node in module.graph.nodes}
        lines = enumerate(module.code.split("\n"), start=1)
        self._code = module.forward.__code__
        self._outer = outer
        self._nodes = {n: nodes.get(match[1]) for n, line in lines if (match := _ASSIGNMENT.match(line))}
        stacks = [[path for path, _ in _module_stack(node)] for node in nodes.values()]
        self._parents = {path for stack in stacks for path in stack[:-1]}
        self._found: dict[int, tuple[Scope, str, Source | None]] = {}

    def find(self) -> tuple[Scope, str, Source | None]:
        """The running node's scope, a label for that call of its module, and its source line."""
        frame: FrameType | None = sys._getframe(1)
        while frame and frame.f_code is not self._code:
            frame = frame.f_back
        line = frame.f_lineno if frame else 0
        if line not in self._found:
            self._found[line] = self._describe(self._nodes.get(line))
        return self._found[line]

    def _describe(self, node: fx.Node | None) -> tuple[Scope, str, Source | None]:
        if node is None:
            return self._outer, "", None
        places = [(file, int(n)) for file, n in _STACK_LINE.findall(node.meta.get("stack_trace") or "")]
        source = next((_source(*place) for place in reversed(places) if _is_users(place[0])), None)
        stack = _module_stack(node)
        if not stack or not stack[-1][0]:
            return self._outer, "", source
        path, module_class = stack[-1]
        scope = Scope(f"{self._outer.path}.{path}".lstrip("."), module_class, path not in self._parents)
        return scope, str(list(node.meta["nn_module_stack"])[-1]), source


def _module_stack(node: fx.Node) -> list[tuple[str, str]]:
    entries: Any = (node.meta.get("nn_module_stack") or {}).values()
    return [
        (_EXPORT_PREFIX.sub("", path), getattr(cls, "__name__", str(cls)).rpartition(".")[2])
        for path, cls in entries
    ]


def calling_line(outermost: FrameType) -> Source | None:
    """The innermost line outside torch, among the frames that `outermost` called."""
    frame: FrameType | None = sys._getframe(1)
    while frame and frame is not outermost:
        if _is_users(frame.f_code.co_filename):
            return _source(frame.f_code.co_filename, frame.f_lineno)
        frame = frame.f_back
    return None


@lru_cache(maxsize=1024)
def _is_users(file: str) -> bool:
    path = Path(file)
    return not file.startswith("<") and not any(path.is_relative_to(folder) for folder in _PASSED_OVER)


def _source(file: str, line: int) -> Source:
    return _source_from(os.getcwd(), file, line)


@lru_cache(maxsize=4096)
def _source_from(folder: str, file: str, line: int) -> Source:
    shown, in_project = _shown_path(file, Path(folder))
    return Source(file=shown, line=line, in_project=in_project)


@lru_cache(maxsize=1024)
def _shown_path(file: str, folder: Path) -> tuple[str, bool]:
    """A path that is the same on every machine."""
    path = Path(file).resolve()
    for installed in ("site-packages", "dist-packages"):
        if installed in path.parts:
            return "/".join(path.parts[path.parts.index(installed) + 1 :]), False
    root = next((parent for parent in (folder, *folder.parents) if (parent / ".git").exists()), folder)
    if not path.is_relative_to(root):
        return path.name, False
    above = next(parent for parent in (folder, *folder.parents) if path.is_relative_to(parent))
    return "../" * len(folder.relative_to(above).parts) + path.relative_to(above).as_posix(), True

"""Remembers what the user's code reads and compiles, since a `CompiledModel` does not tell."""

import os
import sys
from collections.abc import Sequence
from functools import wraps
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType
from typing import Any

SOURCE = "nsreport_source"
"""The attribute that holds the path or the `Model` which an object was made from."""
compiled_files: list[str] = []


def watch() -> None:
    """Now if OpenVINO is imported, and otherwise when it is."""
    if module := sys.modules.get("openvino"):
        _watch_core(module)
    elif _Finder not in sys.meta_path:
        sys.meta_path.insert(0, _Finder)


class _Finder:
    @staticmethod
    def find_spec(name: str, path: Sequence[str] | None = None, target: object = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name == "openvino" else None
        if spec and spec.loader:
            execute = spec.loader.exec_module

            def execute_and_watch(module: ModuleType) -> None:
                execute(module)
                _watch_core(module)

            spec.loader.exec_module = execute_and_watch  # type: ignore[method-assign]
        return spec


def _watch_core(module: ModuleType) -> None:
    for name in ("read_model", "compile_model") if hasattr(module, "Core") else ():
        if not hasattr(method := getattr(module.Core, name), SOURCE):
            setattr(module.Core, name, _remembering(method))


def _remembering(method: Any) -> Any:
    @wraps(method)
    def call(core: Any, model: Any, *args: Any, **kwargs: Any) -> Any:
        is_file = isinstance(model, str | os.PathLike) and os.path.isfile(model)
        source = Path(os.path.abspath(model)) if is_file else model
        if is_file:
            sys.audit("open", str(source), "r", os.O_RDONLY)
            compiled_files.extend([str(source)] if method.__name__ == "compile_model" else [])
        made = method(core, model, *args, **kwargs)
        setattr(made, SOURCE, source)
        return made

    setattr(call, SOURCE, method)
    return call

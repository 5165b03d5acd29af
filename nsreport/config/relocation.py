"""Values that were written for the configuration's folder, `home`, as they read from the run's `folder`."""

import os
import shlex
import subprocess
import sys
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from nsreport.config.options import ROWS, Mark
from nsreport.config.specs import CodeSpec, PathSpec, parse_spec
from nsreport.config.stored import names_a_report
from nsreport.config.values import parse_recipes


def relocated(key: str, value: object, home: Path, folder: Path) -> object:
    """A value of the wrong kind stays, for the option's own check to explain."""
    marks, again = ROWS[key].marks, partial(relocated, key, home=home, folder=folder)
    if key == "recipes":
        with suppress(ValueError):
            return {name: _spec(spec, marks, home, folder) for name, spec in parse_recipes(value).items()}
    elif isinstance(value, list):
        return list(map(again, value))
    elif isinstance(value, str) and value.strip():
        if Mark.COMMAND in marks:
            return _starting_in(home, folder) + value.strip()
        if key == "anchor" and names_a_report(value, home):
            return _spec(value, Mark.PATH, home, folder)
        if marks & (Mark.SPEC | Mark.PATH):
            return _spec(value, marks, home, folder)
    return value


def _spec(text: str, marks: Mark, home: Path, folder: Path) -> str:
    def move(path: str) -> str:
        return path if os.path.isabs(path) or path.startswith("~") else relative(home / path, folder)

    text = text.replace("\\", "/")
    if home.resolve() == folder.resolve():
        return text
    spec = PathSpec(text) if Mark.PATH in marks else parse_spec(text)
    if isinstance(spec, CodeSpec):
        file = None if spec.is_file else _module_file(spec.source, home)
        return str(replace(spec, source=file or spec.source).moved(move))
    is_hub_name = Mark.HUB_NAME in marks and not os.path.exists(home / text)
    return move(text) if isinstance(spec, PathSpec) and not is_hub_name else text


def _starting_in(home: Path, folder: Path) -> str:
    """What goes before a command, so that it runs in the configuration's folder."""
    if home.resolve() == folder.resolve():
        return ""
    path = relative(home.resolve(), folder)
    if sys.platform == "win32":
        return f"cd /d {subprocess.list2cmdline([os.path.normpath(path)])} && "
    return f"cd {shlex.quote(path)}; "


def _module_file(module: str, home: Path) -> str | None:
    stem = module.replace(".", "/")
    return next((file for file in (f"{stem}/__init__.py", f"{stem}.py") if (home / file).is_file()), None)


def relative(path: Path, folder: Path) -> str:
    try:
        return Path(os.path.relpath(path.parent.resolve() / path.name, folder.resolve())).as_posix()
    except ValueError:  # On another drive.
        return path.as_posix()

"""What an option declares besides its type and default."""

import enum
from collections.abc import Callable
from dataclasses import dataclass, replace
from types import UnionType
from typing import Any, get_args, get_origin

from pydantic import Field
from pydantic.fields import FieldInfo


class Mark(enum.Flag):
    SPEC = enum.auto()
    """Names code or data to load."""
    HUB_NAME = enum.auto()
    """A spec that is a model's name on the Hub unless such a path exists."""
    PATH = enum.auto()
    COMMAND = enum.auto()
    """Is run by the shell, and may have several lines."""
    GATE = enum.auto()
    """A pull request that changes it has changed its own gate."""
    AT_BASE = enum.auto()
    """Another commit is built with its own value of this, and a spec is read from its checkout."""
    ACTION = enum.auto()
    """Is an input in action.yml."""
    COMPARE = enum.auto()
    """Is a keyword of `nsreport.compare`."""
    TUNE = enum.auto()
    TRACE = enum.auto()
    """`nsreport trace` takes it, as `tune` takes the last. `build` takes every option."""


_NO_MARKS = Mark(0)


@dataclass(frozen=True)
class Row:
    metavar: str
    help: str
    marks: Mark = _NO_MARKS
    flag: str = ""
    """Without `--`, and only where it is not the key. It works as a key too."""
    alias: str = ""
    """One more spelling of the key."""
    parse: Callable[[Any], object] | None = None
    """Reads a value that is written as text. Like `check`, it raises ValueError and never gets None."""
    check: Callable[[Any], None] | None = None
    kind: type = str
    """Derived from the field: bool, int, float, tuple if the flag repeats, or else str."""


def option(default: object, metavar: str, help: str, marks: Mark = _NO_MARKS, **more: Any) -> Any:
    """A field. `more` holds the rest of its `Row`, and pydantic's bounds."""
    bounds = {name: more.pop(name) for name in ("ge", "gt", "le", "lt") if name in more}
    field: Any = Field(default, **bounds)
    field.metadata.append(Row(metavar, help, marks, **more))
    return field


def row_of(key: str, field: FieldInfo) -> Row:
    (row,) = (each for each in field.metadata if isinstance(each, Row))
    hint = get_args(field.annotation)[0] if isinstance(field.annotation, UnionType) else field.annotation
    kind: type = hint if hint in (bool, int, float) and not row.parse else str  # type: ignore[assignment]
    if get_origin(hint) is dict or ... in get_args(hint):
        kind = tuple
    return replace(row, flag=row.flag or key.replace("_", "-"), kind=kind)

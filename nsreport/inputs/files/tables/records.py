"""A table, whichever format it was written in."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class TableRow:
    place: str
    """How a message about it starts: "Line 3 of `a.csv`"."""
    values: Mapping[str, object]


@dataclass(frozen=True)
class Table:
    columns: Sequence[str]
    records: Sequence[TableRow]
    notes: Sequence[str] = ()

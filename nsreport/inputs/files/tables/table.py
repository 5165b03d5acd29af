"""A table, whichever format it was written in, and its columns of text and of labels."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from nsreport.config.options import InputOptions
from nsreport.errors import InputError, did_you_mean
from nsreport.wording import listed

CHAT_COLUMN = "messages"
TEXT_COLUMNS = ("text", "sentence", "prompt", CHAT_COLUMN)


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


class Wanted(NamedTuple):
    """The names that the columns may have, from the likeliest."""

    text: Sequence[str]
    labels: Sequence[str] = ()

    @classmethod
    def by(cls, options: InputOptions) -> "Wanted":
        labels = () if options.labels == "none" else (options.label_column or "label",)
        return cls((options.column,) if options.column else TEXT_COLUMNS, labels)

    def text_column(self, columns: Sequence[str], where: str) -> str:
        if found := [name for name in self.text if matching(columns, [name])]:
            return found[0]
        own = listed([column[:40] for column in columns if column], 8) or "none"
        raise InputError(
            f"{where} has no column {' or '.join(f'`{name}`' for name in self.text)}; its columns are {own}."
            f"{did_you_mean(self.text[0], columns)} Name the column of text with `--column`. A table needs a "
            "header; a file with one text on each line needs the extension `.txt`."
        )


def matching(columns: Iterable[str], wanted: Sequence[str]) -> list[str]:
    """The columns that have a wanted name in any case, in the order of `wanted`."""
    columns = list(columns)
    return [column for name in wanted for column in columns if _plain(column) == _plain(name)]


def find_column(columns: Iterable[str], wanted: Sequence[str], where: str) -> str | None:
    """The first wanted column. Of two that differ only in case, the one spelled as asked."""
    found = matching(columns, wanted)
    alike = [column for column in found if _plain(column) == _plain(found[0])]
    if len(alike) > 1:
        alike = [column for column in alike if column in wanted]
        if len(alike) != 1:
            raise InputError(f"{where} is ambiguous: two columns are named `{found[0]}`. Rename one.")
    return alike[0] if alike else None


@lru_cache(maxsize=1024)  # Every row of a table asks for the same few.
def _plain(name: str) -> str:
    return " ".join(name.replace("_", " ").replace("-", " ").split()).casefold()

"""The records of a JSON or JSON Lines file."""

import json
import re
from collections.abc import Iterator
from typing import Any

from nsreport.errors import InputError
from nsreport.inputs.files.tables.chats import is_chat
from nsreport.inputs.files.tables.table import Table, TableRow, Wanted, matching
from nsreport.wording import listed

_NEXT_VALUE = re.compile(r"\S")


def read_json(text: str, where: str, wanted: Wanted) -> Table:
    """The content tells the two formats apart: `datasets` writes JSON Lines under `.json`."""
    placed = [(f"Line {line} of {where}", value) for line, value in _values(text, where)]
    if len(placed) == 1:
        items = _unwrap(placed[0][1], where, wanted)
        placed = [(f"Record {number} of {where}", item) for number, item in enumerate(items, 1)]
    records = [_record(place, item, wanted) for place, item in placed]
    return Table(list(dict.fromkeys(key for record in records for key in record.values)), records)


def _values(text: str, where: str) -> Iterator[tuple[int, Any]]:
    """Each top-level value, with the line that it starts on."""

    def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        entries = dict(pairs)
        for key, value in pairs if len(entries) < len(pairs) else ():
            if entries[key] != value:
                raise InputError(f"{where} is ambiguous: an object has two values for `{key}`. Keep one.")
        return entries

    decoder = json.JSONDecoder(object_pairs_hook=without_repeats, strict=False)
    line, start, end = 1, 0, 0
    while found := _NEXT_VALUE.search(text, end):
        line, start = line + text.count("\n", start, found.start()), found.start()
        try:
            value, end = decoder.raw_decode(text, start)
        except json.JSONDecodeError as problem:
            raise InputError(
                f"Line {problem.lineno} of {where} is not valid JSON at column {problem.colno}: "
                f"{problem.msg.removesuffix(' at')}. JSON takes double quotes, and no comments or trailing "
                "commas."
            ) from None
        except (RecursionError, ValueError):
            raise InputError(
                f"Line {line} of {where} is nested too deeply or holds too long a number. Give flat records."
            ) from None
        yield line, value


def _unwrap(document: Any, where: str, wanted: Wanted) -> list[Any]:
    """The items of a list, of an object around one list, or of an object with an entry for each column."""
    if not isinstance(document, dict):
        return document if isinstance(document, list) and not is_chat(document) else [document]
    if texts := matching(document, wanted.text):
        is_by_column = isinstance(document[texts[0]], list | dict) and not is_chat(document[texts[0]])
        return _transpose(document, texts[0], where, wanted) if is_by_column else [document]
    if isinstance(names := document.get("columns"), list) and isinstance(rows := document.get("data"), list):
        # pandas' `orient="split"`.
        return [
            dict(zip(map(str, names), row, strict=False)) if isinstance(row, list) else row for row in rows
        ]
    lists = [key for key, value in document.items() if isinstance(value, list) and value]
    tables = [key for key in lists if isinstance(document[key][0], dict)]
    if len(tables) > 1:
        raise InputError(f"{where} is ambiguous: it holds the lists {listed(tables)}. Keep one in the file.")
    return list(document[tables[0]]) if tables else [document]


def _transpose(document: dict[str, Any], text_column: str, where: str, wanted: Wanted) -> list[Any]:
    """A column is a list, or an object by row as pandas writes it."""
    columns = {
        name: dict(enumerate(column)) if isinstance(column, list) else column
        for name, column in document.items()
        if isinstance(column, list | dict)
    }
    rows = columns[text_column].keys()
    for name in matching(columns, wanted.labels):
        if columns[name].keys() != rows:
            raise InputError(
                f"`{name}` and `{text_column}` in {where} differ in their rows. Give each text a label."
            )
    return [{name: column.get(row) for name, column in columns.items()} for row in rows]


def _record(place: str, item: Any, wanted: Wanted) -> TableRow:
    if isinstance(item, str) or is_chat(item):
        return TableRow(place, {wanted.text[0]: item})
    if not isinstance(item, dict):
        raise InputError(
            f'{place} is `{json.dumps(item)[:40]}`. Expected a string or a record such as {{"text": "..."}}. '
            "Save numbers as `.npy` or `.pt`."
        )
    return TableRow(place, item)

"""The rows of a CSV or TSV file, as programs write it and as spreadsheets save it."""

import csv
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import islice
from typing import NamedTuple

from nsreport.errors import InputError
from nsreport.inputs.files.tables.table import Table, TableRow, Wanted, matching
from nsreport.wording import counted

_DELIMITERS = ",;\t|"
# `read_text_file` leaves no byte order mark, so with this one a whole line is one cell.
_NO_DELIMITER = "\ufeff"
_MOST_ROWS_ABOVE_HEADER = 30


class _Row(NamedTuple):
    line: int
    cells: list[str]


def read_delimited(text: str, where: str, wanted: Wanted) -> Table:
    lines = [f"{line}\n" for line in text.split("\n")]
    delimiters = _DELIMITERS
    if declared := re.match(r'"?sep=(.)"?[,;\t]*$', lines[0], re.IGNORECASE):
        delimiters, lines[0] = declared[1], "\n"
    with _cells_of_any_length(len(text)):
        delimiter, header = _find_header(lines, delimiters, where, wanted)
        if len(header.cells) == 1:
            delimiter = _NO_DELIMITER
        rows, notes = _read_body(lines, delimiter, header, where)
    if any(line.strip(f"{_DELIMITERS} \n") for line in lines[: header.line - 1]):
        notes.append(f"The header of {where} is on line {header.line}. The lines above it were left out.")
    used = matching(header.cells, [*wanted.text, *wanted.labels])
    least_cells = max((header.cells.index(name) + 1 for name in used), default=0)
    # Files that were joined repeat their header.
    records = [_record(row, header, least_cells, where) for row in rows if row.cells != header.cells]
    return Table([name for name in header.cells if name], records, notes)


def _find_header(lines: list[str], delimiters: str, where: str, wanted: Wanted) -> tuple[str, _Row]:
    """The first row that names the text and the labels, or else the text."""
    candidates = []
    for delimiter in delimiters:
        with suppress(InputError):
            for row in islice(_rows(lines, delimiter, where, strict=False), _MOST_ROWS_ABOVE_HEADER + 1):
                candidates.append((delimiter, row))

    def rank(candidate: tuple[str, _Row]) -> tuple[int, ...]:
        row = candidate[1]
        has_text = bool(matching(row.cells, wanted.text))
        return has_text, has_text and bool(matching(row.cells, wanted.labels)), -row.line, len(row.cells)

    if not candidates:
        raise InputError(f"{where} has no rows. Expected a header, then a row for each sample.")
    delimiter, header = max(candidates, key=rank)
    wanted.text_column(header.cells, where)
    # A record holds a repeated name only once.
    for name in matching(header.cells, [*wanted.text, *wanted.labels]):
        if header.cells.count(name) > 1:
            raise InputError(f"{where} is ambiguous: two columns are named `{name}`. Rename one.")
    return delimiter, header


def _read_body(lines: list[str], delimiter: str, header: _Row, where: str) -> tuple[list[_Row], list[str]]:
    body = ["\n"] * (header.line - 1) + lines[header.line - 1 :]
    if delimiter != "\t":
        return list(_rows(body, delimiter, where))[1:], []
    # Many TSV files, such as GLUE's, quote nothing: a stray quote there would swallow the rows after it.
    literal = list(_rows(body, delimiter, where, has_quoting=False))[1:]
    is_rectangular = all(len(row.cells) == len(header.cells) for row in literal)
    try:
        quoted = list(_rows(body, delimiter, where))[1:]
        if len(quoted) == len(literal) or not is_rectangular:
            return quoted, []
    except InputError:
        if not is_rectangular:
            raise
    return literal, [f"The quotes in {where} do not enclose cells, so they were kept as part of the text."]


def _rows(
    lines: list[str], delimiter: str, where: str, *, strict: bool = True, has_quoting: bool = True
) -> Iterator[_Row]:
    """The rows that are not empty."""
    reader = csv.reader(
        lines,
        delimiter=delimiter,
        skipinitialspace=delimiter != " ",
        strict=strict,
        quoting=csv.QUOTE_MINIMAL if has_quoting else csv.QUOTE_NONE,
    )
    line = 1
    try:
        for cells in reader:
            if any(cells := [cell.strip() for cell in cells]):
                yield _Row(line, cells)
            line = reader.line_num + 1
    except csv.Error:
        raise InputError(
            f"Line {line} of {where} has a quote that does not close at the end of its cell. "
            'Put the whole cell in quotes, and write a quote inside it as "".'
        ) from None


def _record(row: _Row, header: _Row, least_cells: int, where: str) -> TableRow:
    width = max(index for index, name in enumerate(header.cells) if name) + 1
    if any(row.cells[width:]) or len(row.cells) < least_cells:
        raise InputError(
            f"Line {row.line} of {where} has {counted(len(row.cells), 'cell')}, and the header {width}. "
            "Put quotes around a text that holds the separator or a line break, and remove rows that are "
            "no samples."
        )
    return TableRow(f"Line {row.line} of {where}", dict(zip(header.cells, row.cells, strict=False)))


@contextmanager
def _cells_of_any_length(characters: int) -> Iterator[None]:
    before = csv.field_size_limit(characters + 2)
    try:
        yield
    finally:
        csv.field_size_limit(before)

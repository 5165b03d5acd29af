"""A table's texts and labels."""

from pathlib import Path

from nsreport.config.options import InputOptions
from nsreport.config.text_file import TextFile
from nsreport.errors import InputError, did_you_mean
from nsreport.inputs.files.samples import Samples
from nsreport.inputs.files.tables.chats import is_chat, read_chat
from nsreport.inputs.files.tables.delimited import read_delimited
from nsreport.inputs.files.tables.json_records import read_json
from nsreport.inputs.files.tables.table import (
    CHAT_COLUMN,
    Table,
    TableRow,
    find_column,
    label_names,
    matching,
    no_text_column,
    text_names,
)
from nsreport.wording import counted, listed

READERS = dict.fromkeys((".csv", ".tsv"), read_delimited) | dict.fromkeys(
    (".json", ".jsonl", ".ndjson"), read_json
)
_SUMMARY_ROWS = {"total", "totals", "grand total", "sum", "average", "mean"}


def is_table(path: Path, options: InputOptions) -> bool:
    return path.suffix.lower() in READERS or bool(options.column or options.label_column)


def read_table(path: Path, file: TextFile, options: InputOptions) -> Samples:
    where = f"`{path.name}`"
    by_content = read_json if file.text.lstrip().startswith(("{", "[")) else read_delimited
    table = READERS.get(path.suffix.lower(), by_content)(file.text, where, options)
    if not table.records:
        raise InputError(f"{where} has no rows. Give one for each sample.")
    text_columns = matching(table.columns, text_names(options))
    if not text_columns:
        raise no_text_column(table.columns, where, options)
    text_column = next(name for name in text_names(options) if matching(text_columns, [name]))
    has_labels = _has_labels(table, where, options)
    texts = [cell_text(record, text_column) for record in table.records]
    kept = [record for record, text in zip(table.records, texts, strict=True) if text]
    if not kept:
        raise InputError(f"The column `{text_column}` of {where} is empty. Name another with `--column`.")
    notes = [*file.notes, *table.notes]
    if others := [name for name in text_columns if not matching([name], [text_column])]:
        notes.append(f"The text is the column `{text_column}` of {where}, not {listed(others)}.")
    if label_names(options) and not has_labels and len(table.columns) > len(text_columns):
        notes.append(f"{where} has no column `label`. For accuracy, name one with `--label-column`.")
    if empty := len(texts) - len(kept):
        notes.append(f"Left out of {where}: {counted(empty, 'row')} with no `{text_column}`.")
    if texts[-1].rstrip(":").casefold() in _SUMMARY_ROWS:
        notes.append(
            f"The last row of {where}, `{texts[-1]}`, was read as a sample. Remove it if it is none."
        )
    return Samples(
        names=[text for text in texts if text],
        labels=[_value(record, label_names(options)[0]) for record in kept] if has_labels else None,
        places=[record.place for record in kept],
        notes=tuple(notes),
    )


def _has_labels(table: Table, where: str, options: InputOptions) -> bool:
    wanted = label_names(options)
    # Records hold a repeated name only once, so it has to be found in the header.
    for name in matching(table.columns, [*text_names(options), *wanted]):
        if table.columns.count(name) > 1:
            raise InputError(f"{where} is ambiguous: two columns are named `{name}`. Rename one.")
    if matching(table.columns, wanted):
        return True
    if wanted and (options.label_column or options.labels == "last"):
        raise InputError(
            f"{where} has no column `{wanted[0]}`; its columns are {listed(table.columns, 8)}."
            f"{did_you_mean(wanted[0], table.columns)} Name the column of labels with `--label-column`."
        )
    return False


def _value(record: TableRow, column: str) -> object:
    # JSON records may each spell a key in their own way.
    return record.values.get(find_column(record.values, [column], record.place) or column)


def cell_text(record: TableRow, column: str) -> str:
    value = _value(record, column)
    if value and (is_chat(value) or matching([column], [CHAT_COLUMN])) and value == value:
        return read_chat(value, record.place)
    if isinstance(value, list | dict) and value != []:
        raise InputError(
            f"{record.place} has a list or an object under `{column}`, not text. Name another column with "
            "`--column`, or build the texts in a function: `data.py:texts`."
        )
    # pandas writes a missing text as NaN.
    is_missing = value in (None, []) or value != value or not str(value).strip()
    return "" if is_missing else str(value)

"""A table's texts and labels."""

from pathlib import Path

from nsreport.config.options import InputOptions
from nsreport.config.text_file import TextFile
from nsreport.errors import InputError, did_you_mean
from nsreport.inputs.files.samples import Samples
from nsreport.inputs.files.tables.chats import is_chat, read_chat
from nsreport.inputs.files.tables.delimited import read_delimited
from nsreport.inputs.files.tables.json_records import read_json
from nsreport.inputs.files.tables.table import CHAT_COLUMN, TableRow, Wanted, find_column, matching
from nsreport.wording import counted, listed

READERS = dict.fromkeys((".csv", ".tsv"), read_delimited) | dict.fromkeys(
    (".json", ".jsonl", ".ndjson"), read_json
)
_SUMMARY_ROWS = {"total", "totals", "grand total", "sum", "average", "mean"}


def is_table(path: Path, options: InputOptions) -> bool:
    return path.suffix.lower() in READERS or bool(options.column or options.label_column)


def read_table(path: Path, file: TextFile, options: InputOptions) -> Samples:
    where, wanted = f"`{path.name}`", Wanted.by(options)
    by_content = read_json if file.text.lstrip().startswith(("{", "[")) else read_delimited
    table = READERS.get(path.suffix.lower(), by_content)(file.text, where, wanted)
    if not table.records:
        raise InputError(f"{where} has no rows. Give one for each sample.")
    text_column, text_columns = wanted.text_column(table.columns, where), matching(table.columns, wanted.text)
    has_labels = bool(matching(table.columns, wanted.labels))
    if wanted.labels and not has_labels and (options.label_column or options.labels == "last"):
        raise InputError(
            f"{where} has no column `{wanted.labels[0]}`; its columns are {listed(table.columns, 8)}."
            f"{did_you_mean(wanted.labels[0], table.columns)} Name the "
            "column of labels with `--label-column`."
        )
    texts = [cell_text(record, text_column) for record in table.records]
    kept = [record for record, text in zip(table.records, texts, strict=True) if text]
    if not kept:
        raise InputError(f"The column `{text_column}` of {where} is empty. Name another with `--column`.")
    notes = [*file.notes, *table.notes]
    if others := [name for name in text_columns if not matching([name], [text_column])]:
        notes.append(f"The text is the column `{text_column}` of {where}, not {listed(others)}.")
    if wanted.labels and not has_labels and len(table.columns) > len(text_columns):
        notes.append(f"{where} has no column `label`. For accuracy, name one with `--label-column`.")
    if empty := len(texts) - len(kept):
        notes.append(f"Left out of {where}: {counted(empty, 'row')} with no `{text_column}`.")
    if (last := texts[-1]).rstrip(":").casefold() in _SUMMARY_ROWS:
        notes.append(f"The last row of {where}, `{last}`, was read as a sample. Remove it if it is none.")
    return Samples(
        names=[text for text in texts if text],
        labels=[_value(record, wanted.labels[0]) for record in kept] if has_labels else None,
        places=[record.place for record in kept],
        notes=tuple(notes),
    )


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

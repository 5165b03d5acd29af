"""What is said in a folder's files: in a text file beside each, in one table, or as LibriSpeech has it."""

import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from nsreport.config.options import InputOptions
from nsreport.config.text_file import read_text_file
from nsreport.errors import InputError
from nsreport.inputs.files.tables.reading import READERS, cell_text
from nsreport.inputs.files.tables.table import Wanted, find_column, matching
from nsreport.wording import counted, listed

_FILE_COLUMNS = ("file_name", "filename", "file", "path", "audio_filepath", "audio", "id")
_TEXT_COLUMNS = ("transcription", "transcript", "text", "sentence")
_LIMIT_MB = 64


@dataclass(frozen=True)
class Transcripts:
    texts: Sequence[str] = ()
    files: Collection[str] = ()
    """Those that they were read from."""
    notes: Sequence[str] = ()


def read_transcripts(
    folder: Path, names: Sequence[str], others: Sequence[str], options: InputOptions
) -> Transcripts:
    rows, texts = defaultdict(list), [""] * len(names)
    for row, name in enumerate(names):
        for key in dict.fromkeys(_keys(name)):
            rows[key].append(row)
    files, notes, strays = set(), list[str](), []
    for file in others:
        path = PurePosixPath(file)
        is_beside = path.suffix.lower() in (".txt", ".lab") and _keys(file)[1] in rows
        if not (is_beside or file.endswith(".trans.txt") or path.suffix.lower() in READERS):
            continue
        read = read_text_file(folder / file, limit_mb=_LIMIT_MB, error=InputError)
        notes += read.notes
        entries = [(path.name, read.text)] if is_beside else _entries(file, read.text, options)
        for named, text in entries:
            files.add(file)
            found = next((rows[key] for key in _keys(f"{path.parent}/{named}") if key in rows), [])
            text = " ".join(text.split())
            if len(found) > 1 or (found and texts[found[0]] not in ("", text)):
                raise InputError(
                    f"`{file}` is ambiguous: `{named}` fits two files, or has two transcripts. Keep one."
                )
            if found:
                texts[found[0]] = text
            else:
                strays.append(named)
    if strays:
        notes.append(f"The folder lacks the files of {counted(len(strays), 'transcript')}: {listed(strays)}.")
    if files and (missing := [name for name, text in zip(names, texts, strict=True) if not text]):
        notes.append(f"WER leaves out {counted(len(missing), 'file')} with no transcript: {listed(missing)}.")
    return Transcripts(texts if any(texts) else (), files, notes)


def _keys(name: str) -> list[str]:
    """The ways to name a file, from the most exact."""
    path = PurePosixPath(unicodedata.normalize("NFC", name.replace("\\", "/")).casefold())
    return [str(path), str(path.parent / path.stem), f"/{path.name}", f"/{path.stem}"]


def _entries(file: str, text: str, options: InputOptions) -> Iterator[tuple[str, str]]:
    """Each file's name, and its transcript."""
    if file.endswith(".trans.txt"):
        yield from ((words[0], " ".join(words[1:])) for line in text.split("\n") if (words := line.split()))
        return
    wanted = (named,) if (named := options.label_column or options.column) else _TEXT_COLUMNS
    is_meant = PurePosixPath(file).stem.lower().startswith(("metadata", "transcript", "manifest"))
    try:
        table = READERS[PurePosixPath(file).suffix.lower()](text, f"`{file}`", Wanted(wanted))
        if not (matching(table.columns, _FILE_COLUMNS) and matching(table.columns, wanted)):
            raise InputError(
                f"`{file}` needs a header with `file_name` and `{wanted[0]}`; its columns are "
                f"{listed([name[:40] for name in table.columns], 8)}. Name another column of transcripts "
                "with `--label-column`, or pass `--labels none`."
            )
    except InputError:
        if is_meant:
            raise
        return
    for record in table.records:
        keys = (find_column(record.values, names, record.place) for names in (_FILE_COLUMNS, wanted))
        named, said = (cell_text(record, key) if key else "" for key in keys)
        yield from [(named.strip(), said)] if named else []

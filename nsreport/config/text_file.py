"""Reads a text file the same, whichever editor saved it."""

import json
import re
from pathlib import Path
from typing import NamedTuple

from nsreport.errors import NsreportError


class TextFile(NamedTuple):
    text: str
    """Without a byte order mark, and with every line end as LF."""
    notes: tuple[str, ...]


def read_text_file(path: Path, *, limit_mb: int, error: type[NsreportError]) -> TextFile:
    try:
        if path.stat().st_size > limit_mb * 10**6:
            raise error(f"`{path}` is over the limit of {limit_mb} MB. Give a smaller file.")
        data = path.read_bytes()
    except OSError as problem:
        raise error(f"`{path}` cannot be read: {problem.strerror}.") from None
    for encoding in (json.detect_encoding(data).upper(), "Windows-1252"):
        try:
            text = data.decode(encoding)
        except UnicodeDecodeError:
            continue
        if "\0" in text:
            raise error(f"`{path}` is not text: it holds NUL characters. Save it as UTF-8.")
        # Files that were joined keep a mark at each seam, and DOS tools end a file with Ctrl-Z.
        text = re.sub(r"\r*\n|\r", "\n", text).replace("\ufeff", "").removesuffix("\x1a")
        note = f"`{path.name}` is not UTF-8 and was read as {encoding}. If that is wrong, save it as UTF-8."
        return TextFile(text, () if encoding.startswith("UTF-8") else (note,))
    raise error(f"`{path}` is not text in UTF-8, UTF-16 or Windows-1252. Save it as UTF-8.")

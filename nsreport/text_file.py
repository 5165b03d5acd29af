"""Reads a text file the same, whichever editor saved it."""

import codecs
import re
from pathlib import Path

from nsreport.errors import NsreportError

# UTF-32 goes first: its little-endian mark starts with that of UTF-16.
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8",
}


def read_text(path: Path, *, limit_mb: int, error: type[NsreportError]) -> str:
    """The text without a byte order mark, and with every line end as LF."""
    try:
        if path.stat().st_size > limit_mb * 10**6:
            raise error(f"`{path}` is over the limit of {limit_mb} MB. Give a smaller file.")
        data = path.read_bytes()
    except OSError as problem:
        raise error(f"`{path}` cannot be read: {problem.strerror}.") from None
    encoding = _encoding(data)
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as problem:
        line = data[: problem.start].decode(encoding, "replace").count("\n") + 1
        raise error(f"Line {line} of `{path}` is not {encoding.upper()}. Save the file as UTF-8.") from None
    if "\0" in text:
        raise error(f"`{path}` is not text: it holds NUL characters. Save it as UTF-8.")
    # Files that were joined keep a mark at each seam, and DOS tools end a file with Ctrl-Z.
    return re.sub(r"\r*\n|\r", "\n", text).replace("\ufeff", "").removesuffix("\x1a")


def _encoding(data: bytes) -> str:
    for mark, encoding in _MARKS.items():
        if data.startswith(mark):
            return encoding
    even, odd = data[0:200:2], data[1:200:2]
    if odd.count(0) > len(odd) / 2 and 0 not in even:
        return "utf-16-le"
    if even.count(0) > len(even) / 2 and 0 not in odd:
        return "utf-16-be"
    # Western text in Windows' own code page has lone accented letters. Other code pages have runs of them.
    is_utf8_in_part = not data.decode("utf-8", "ignore").isascii()
    return "utf-8" if data.isascii() or is_utf8_in_part or re.search(rb"[\x80-\xff]{4}", data) else "cp1252"

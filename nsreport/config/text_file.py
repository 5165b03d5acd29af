"""Reads a text file the same, whichever editor saved it."""

import math
import re
from dataclasses import dataclass
from pathlib import Path

from charset_normalizer import from_bytes

from nsreport.errors import NsreportError

_ENCODING_NAMES = {
    "utf_8": "UTF-8",
    "cp1252": "Windows-1252",
    "utf_16": "UTF-16",
    "utf_16_le": "UTF-16",
    "utf_16_be": "UTF-16",
    "utf_32": "UTF-32",
}


@dataclass(frozen=True)
class TextFile:
    text: str
    """Without a byte order mark, and with every line end as LF."""
    notes: tuple[str, ...]


def read_text(path: Path, *, limit_mb: int, error: type[NsreportError]) -> str:
    return read_text_file(path, limit_mb=limit_mb, error=error).text


def read_text_file(path: Path, *, limit_mb: int, error: type[NsreportError]) -> TextFile:
    try:
        if path.stat().st_size > limit_mb * 10**6:
            raise error(f"`{path}` is over the limit of {limit_mb} MB. Give a smaller file.")
        data = path.read_bytes()
    except OSError as problem:
        raise error(f"`{path}` cannot be read: {problem.strerror}.") from None
    # Almost any even number of bytes is valid UTF-16, so without its mark it has to show its NULs.
    start = data[:200]
    unmarked = ["utf_16_le", "utf_16_be"] if start.count(0) > len(start) / 4 else ["utf_8", "cp1252"]
    readings = from_bytes(
        data, cp_isolation=["utf_16", "utf_32", *unmarked], threshold=math.inf, preemptive_behaviour=False
    )
    # The library's own ranking needs more text than a configuration has. A wrong reading is the longer one.
    reading = min(readings, key=lambda reading: len(reading.output()), default=None)
    if reading is None:
        raise error(f"`{path}` is not text in UTF-8, UTF-16 or Windows-1252. Save it as UTF-8.")
    text, encoding = str(reading), _ENCODING_NAMES[reading.encoding]
    if "\0" in text:
        raise error(f"`{path}` is not text: it holds NUL characters. Save it as UTF-8.")
    # Files that were joined keep a mark at each seam, and DOS tools end a file with Ctrl-Z.
    text = re.sub(r"\r*\n|\r", "\n", text).replace("\ufeff", "").removesuffix("\x1a")
    note = f"`{path.name}` is not UTF-8 and was read as {encoding}. If that is wrong, save it as UTF-8."
    return TextFile(text, () if encoding == "UTF-8" else (note,))

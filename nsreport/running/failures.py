"""Any exception as one message."""

import errno
import json
import os
import re
from pathlib import Path

from nsreport.errors import NsreportError, describe_user_error, is_out_of_memory, place_in_nsreport

_ADDRESS = re.compile(r"(?<= at )0x[0-9a-fA-F]{6,}")


def describe_failure(error: BaseException) -> str:
    if isinstance(error, NsreportError):
        return str(error)
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        return "The disk is full. Free some space, or point `TMPDIR` and `--out` at a larger disk."
    if is_out_of_memory(error):
        return "Out of memory. Lower `--batch-size` or set `--max-memory`."
    if isinstance(error, SystemExit):
        return f"The model's code tried to end the process:\n{describe_user_error(error)}"
    return f"Unexpected failure{place_in_nsreport(error)}:\n{describe_user_error(error)}"


def without_accidents(text: str, temporary: Path, checkout: Path | None = None) -> str:
    """JSON text without what differs from run to run: temporary paths and objects' addresses."""

    def escaped(path: object) -> str:
        return json.dumps(str(path))[1:-1]

    if checkout:
        text = text.replace(escaped(f"{checkout}{os.sep}"), "")
    text = re.sub(re.escape(escaped(temporary)) + r"[\w./-]*", "<temporary file>", text)
    return _ADDRESS.sub("0x...", text)

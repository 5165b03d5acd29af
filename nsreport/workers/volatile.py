"""Takes out of a worker's answer what differs from run to run."""

import json
import os
import re
from pathlib import Path

_ADDRESS = re.compile(r"(?<= at )0x[0-9a-fA-F]{6,}")


def without_volatile(text: str, temporary: Path, root: Path | None = None) -> str:
    """JSON text without what differs from run to run: temporary paths and objects' addresses."""

    def escaped(path: object) -> str:
        return json.dumps(str(path))[1:-1]

    if root:
        text = text.replace(escaped(f"{root}{os.sep}"), "")
    text = re.sub(re.escape(escaped(temporary)) + r"[\w./-]*", "<temporary file>", text)
    return _ADDRESS.sub("0x...", text)

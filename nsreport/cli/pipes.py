"""Printing must not change a command's exit code, which is the verdict."""

import errno
import io
import sys
from typing import Any


class _Pipe(io.FileIO):
    """Drops what is written once the reader has left, as `head` does early."""

    def write(self, data: Any) -> int:
        try:
            return super().write(data)
        except OSError as error:
            # Windows reports a closed pipe as an invalid argument.
            if error.errno not in (errno.EPIPE, errno.EINVAL):
                raise
            return len(data)


def make_pipes_harmless() -> None:
    """Neither a closed pipe nor a character that its encoding lacks raises after this."""
    for name in ("stdout", "stderr"):
        stream = getattr(sys, name)
        if stream is not None and stream is getattr(sys, f"__{name}__") and not stream.isatty():
            pipe = io.BufferedWriter(_Pipe(stream.fileno(), "w", closefd=False))
            setattr(
                sys, name, io.TextIOWrapper(pipe, stream.encoding, "backslashreplace", line_buffering=True)
            )

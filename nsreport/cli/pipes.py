"""Printing must neither show a secret nor change a command's exit code, which is the verdict."""

import errno
import io
import sys
from typing import Any

from nsreport.masking import mask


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


class _Masked(io.TextIOWrapper):
    def write(self, text: str) -> int:
        # click asks whether a stream is binary by writing bytes to it.
        super().write(mask(text) if isinstance(text, str) else text)
        return len(text)


def make_pipes_harmless() -> None:
    """After this no secret is printed, and neither a closed pipe nor a character that it lacks raises."""
    for name in ("stdout", "stderr"):
        stream = getattr(sys, name)
        if stream is not None and stream is getattr(sys, f"__{name}__"):
            is_pipe = not stream.isatty()
            sink = io.BufferedWriter(_Pipe(stream.fileno(), "w", closefd=False)) if is_pipe else stream.buffer
            setattr(sys, name, _Masked(sink, stream.encoding, "backslashreplace", line_buffering=True))

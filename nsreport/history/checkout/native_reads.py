"""Sees that a file is opened, by native code or a child process too. Only Linux tells."""

import ctypes
import os
import struct
import sys
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

_IN_OPEN = 0x20
# The watch, its mask, a cookie and the length of a name, which a watched file does not have.
_EVENT = struct.Struct("iIII")


class NativeReads:
    def __init__(self, files: Iterable[Path]) -> None:
        self._files: dict[int, Path] = {}
        if sys.platform == "linux":
            libc = ctypes.CDLL(None)
            self._events = libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)
            self._files = {libc.inotify_add_watch(self._events, os.fsencode(k), _IN_OPEN): k for k in files}
            self._files.pop(-1, None)

    def take(self) -> set[Path]:
        """The files that were opened since the last call."""
        events = b""
        with suppress(BlockingIOError):
            while self._files:
                events += os.read(self._events, 4096)
        return {self._files[watch] for watch, *_ in _EVENT.iter_unpack(events) if watch in self._files}

"""When Python looks for garbage, and whether glibc keeps freed tensors for the next ones."""

import ctypes
import gc
import platform
import sys
from collections.abc import Iterator
from contextlib import contextmanager

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_LARGE_BYTES, _KEPT_BYTES = 2**20, 2**28


def collect_rarely() -> None:
    """Imports and reports make millions of objects that stay, and each collection would visit them all."""
    gc.set_threshold(100_000, 5, 20)


def keep_freed_memory() -> None:
    """Otherwise every batch's activations are new pages, which the system must find and clear."""
    if libc := _glibc():
        libc.mallopt(_M_MMAP_THRESHOLD, _KEPT_BYTES // 2)
        libc.mallopt(_M_TRIM_THRESHOLD, _KEPT_BYTES)


def return_freed_memory() -> None:
    if libc := _glibc():
        libc.malloc_trim(0)


@contextmanager
def returning_freed_memory() -> Iterator[None]:
    """For large models. The holes that freed blocks leave in the heap reach gigabytes in a backward pass."""
    if libc := _glibc():
        libc.mallopt(_M_MMAP_THRESHOLD, _LARGE_BYTES)
    return_freed_memory()
    try:
        yield
    finally:
        keep_freed_memory()


def peak_bytes() -> int | None:
    """Of this process. Unknown on Windows."""
    if sys.platform == "win32":
        return None
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def _glibc() -> ctypes.CDLL | None:
    return ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None

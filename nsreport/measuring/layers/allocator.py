"""Makes glibc give freed tensors back to the system."""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import contextmanager

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_LARGE_BYTES = 2**20
# Where glibc's own threshold ends up once it has seen large blocks.
_USUAL_BYTES = 32 * 2**20


@contextmanager
def returning_freed_memory() -> Iterator[None]:
    """Otherwise blocks under 32 MB stay in its heap, whose holes reach gigabytes in a backward pass."""
    if platform.libc_ver()[0] != "glibc":
        yield
        return
    libc = ctypes.CDLL(None)
    libc.mallopt(_M_MMAP_THRESHOLD, _LARGE_BYTES)
    libc.malloc_trim(0)
    try:
        yield
    finally:
        libc.mallopt(_M_MMAP_THRESHOLD, _USUAL_BYTES)
        libc.mallopt(_M_TRIM_THRESHOLD, 2 * _USUAL_BYTES)

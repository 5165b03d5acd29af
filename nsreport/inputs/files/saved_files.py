"""Tells saved files apart by their content, and says why one cannot be read."""

import errno
import os
import re
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

from nsreport.errors import NsreportError, first_line, is_out_of_memory

Kind = Literal["torch", "export", "torchscript", "safetensors", "npy", "npz", "other"]

_LFS_POINTER = b"version https://git-lfs"
_MAX_SAFETENSORS_HEADER = 10**8
_ARCHIVE_MARKERS: dict[str, Kind] = {
    "archive_format": "export",
    "serialized_exported_program.json": "export",
    "constants.pkl": "torchscript",
    "data.pkl": "torch",
}


def identify(path: Path, error: type[NsreportError]) -> Kind:
    """Raises `error` for a Git LFS pointer and for an empty or cut file."""
    with reading(path, error), path.open("rb") as file:
        head = file.read(64)
    if not head:
        raise error(f"`{path}` is empty. Save or download it again.")
    if head.startswith(_LFS_POINTER):
        raise error(
            f"`{path}` is a Git LFS pointer, not the file itself. "
            "Run `git lfs pull`, or set `lfs: true` on `actions/checkout`."
        )
    if head.startswith(b"PK\x03\x04"):
        with reading(path, error), zipfile.ZipFile(path) as archive:
            names = {name.rpartition("/")[2] for name in archive.namelist()}
        is_npz = all(name.endswith(".npy") for name in names)
        marked = (kind for marker, kind in _ARCHIVE_MARKERS.items() if marker in names)
        return "npz" if is_npz else next(marked, "other")
    if head.startswith(b"\x93NUMPY"):
        return "npy"
    if head[8:9] == b"{" and int.from_bytes(head[:8], "little") < _MAX_SAFETENSORS_HEADER:
        return "safetensors"
    return "torch" if re.match(rb"\x80[\x02-\x05]", head) else "other"


@contextmanager
def reading(path: Path, error: type[NsreportError]) -> Iterator[None]:
    """Turns whatever a reader raises into `error`."""
    try:
        yield
    except NsreportError:
        raise
    except (PermissionError, IsADirectoryError, FileNotFoundError) as problem:
        raise error(f"`{path}` cannot be read: {problem.strerror}.") from problem
    except (ImportError, AttributeError) as problem:
        if isinstance(problem, AttributeError) and "'_modules'" in str(problem):
            raise error(
                f"`{path}` is a pickled model that torch cannot restore, "
                "as with every quantized convolution. "
                "Save its state dict and give `models.py:factory+FILE`, or save it as TorchScript."
            ) from problem
        raise error(
            f"`{path}` needs code that cannot be imported here: {first_line(problem).rstrip('.')}. "
            "Install that code, or run from the folder that holds it."
        ) from problem
    except Exception as problem:
        if is_out_of_memory(problem) or os.strerror(errno.ENOMEM) in str(problem):
            raise error(
                f"`{path}` does not fit in the memory that this process may use. "
                "Use a smaller file, or allow more memory."
            ) from problem
        if os.strerror(errno.ENODEV) in str(problem):
            raise error(
                f"`{path}` is on a file system that cannot map it. Copy it to a local disk."
            ) from problem
        if re.search("Unknown builtin op|failed to resolve", str(problem)):
            raise error(
                f"`{path}` uses an op that is not registered ({first_line(problem)}). "
                "Load it in a factory that first imports the op's library."
            ) from problem
        raise error(
            f"`{path}` is cut short or damaged, or a newer version wrote it ({first_line(problem)}). "
            "Save or download it again."
        ) from problem


def describe_archive(path: Path) -> bytes:
    """An archive's names, the entries that describe its tensors and graph, and each inner archive's start."""
    parts = []
    with zipfile.ZipFile(path) as archive:
        for name in archive.namelist():
            parts.append(name.encode(errors="replace"))
            is_description = name.endswith((".pkl", ".json", ".py"))
            if is_description or name.endswith(".pt") or "/weights/" in name or "/constants/" in name:
                with archive.open(name) as entry:
                    parts.append(entry.read(10**8 if is_description else 4096))
    return b"\n".join(parts)

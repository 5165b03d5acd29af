"""What a file of inputs holds. Large arrays are mapped, not read."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from nsreport.config import Options
from nsreport.errors import InputError
from nsreport.sources import files
from nsreport.text_file import read_text

_TEXT_LIMIT_MB = 256
_EXPECTED = "Expected a `.pt`, `.npy`, `.npz` or safetensors file, or text with `--tokenizer`."


class NamedArrays(dict[str, Any]):
    """From a format that forces a name on every array, so that a name need not be the model's own."""


def read_input_file(path: Path, options: Options) -> object:
    if path.is_dir():
        raise InputError(f"`{path}` is a folder. {_EXPECTED} Read a folder in a function: `data.py:batches`.")
    if path.suffix == ".py":
        raise InputError(f"`{path}` needs the name of the batches in it: `{path}:name`.")
    kind = files.identify(path, InputError)
    if kind in ("export", "torchscript"):
        raise InputError(f"`{path}` is a saved model, not inputs. {_EXPECTED}")
    if kind in ("npy", "npz"):
        return _read_numpy(path, is_archive=kind == "npz")
    if kind == "other":
        if not options.tokenizer:
            raise InputError(f"`{path}` holds no tensors. {_EXPECTED}")
        lines = read_text(path, limit_mb=_TEXT_LIMIT_MB, error=InputError).splitlines()
        return [line.strip() for line in lines if line.strip()]
    content = files.read_tensors(path, kind, InputError, allow_pickle=options.allow_pickle)
    return NamedArrays(content) if kind == "safetensors" else content


def _read_numpy(path: Path, *, is_archive: bool) -> object:
    with files.reading(path, InputError):
        try:
            if not is_archive:
                return np.load(path, mmap_mode="c")
            with np.load(path) as archive:
                return _name_or_order(dict(archive))
        except ValueError as problem:
            if "object" not in str(problem).lower():
                raise
    raise InputError(
        f"`{path}` holds pickled Python objects, such as rows of different lengths. "
        "Save arrays of numbers, or save a list of batches with `torch.save`."
    )


def _name_or_order(arrays: Mapping[str, Any]) -> object:
    """`np.savez(file, x, y)` names its arrays arr_0 and arr_1."""
    if len(arrays) > 1 and list(arrays) == [f"arr_{index}" for index in range(len(arrays))]:
        return tuple(arrays.values())
    return NamedArrays(arrays)

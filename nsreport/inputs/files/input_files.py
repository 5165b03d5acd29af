"""What a file of inputs holds. Large arrays are mapped, not read."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from nsreport.config.options import InputOptions
from nsreport.config.specs import is_image, is_sound
from nsreport.config.text_file import read_text_file
from nsreport.errors import InputError
from nsreport.inputs.files import saved_files, torch_files
from nsreport.inputs.files.folders import list_samples
from nsreport.inputs.files.samples import Samples
from nsreport.inputs.files.tables.reading import is_table, read_table
from nsreport.inputs.files.tables.table import TEXT_COLUMNS, matching

_TEXT_LIMIT_MB = 256
_EXPECTED = (
    "Expected a `.pt`, `.npy`, `.npz` or safetensors file, text or a table with `--tokenizer`, "
    "or a folder of images or sounds with `--preprocessor`."
)
_BINARY_TABLES = (".xlsx", ".xls", ".ods", ".parquet", ".arrow")


class NamedArrays(dict[str, Any]):
    """From a format that forces a name on every array, so that a name need not be the model's own."""


def read_input_file(path: Path, options: InputOptions, model: object) -> object:
    if path.is_dir():
        return list_samples(path, options, model)
    if path.suffix == ".py":
        raise InputError(f"`{path}` needs the name of the batches in it: `{path}:name`.")
    kind = saved_files.identify(path, InputError)
    if kind in ("export", "torchscript"):
        raise InputError(f"`{path}` is a saved model, not inputs. {_EXPECTED}")
    if kind in ("npy", "npz"):
        return _read_numpy(path, is_archive=kind == "npz")
    if kind == "other":
        return _read_texts(path, options)
    content = torch_files.read_tensors(path, kind, InputError, allow_pickle=options.allow_pickle)
    return NamedArrays(content) if kind == "safetensors" else content


def _read_texts(path: Path, options: InputOptions) -> Samples:
    if path.suffix.lower() in _BINARY_TABLES:
        raise InputError(f"`{path}` is a table in a format that is not read. Save it as CSV or JSON Lines.")
    if is_image(path.name) or is_sound(path.name):
        kind = "image" if is_image(path.name) else "sound"
        raise InputError(f"`{path}` is one {kind}. Give the folder that holds the {kind}s.")
    if not options.tokenizer:
        raise InputError(f"`{path}` holds no tensors. {_EXPECTED}")
    file = read_text_file(path, limit_mb=_TEXT_LIMIT_MB, error=InputError)
    if is_table(path, options):
        return read_table(path, file, options)
    lines = [text for line in file.text.split("\n") if (text := line.strip())]
    notes = file.notes
    if lines and "\t" in lines[0] and (header := matching(lines[0].split("\t"), TEXT_COLUMNS)):
        notes += (f"Each line of `{path.name}` is a sample. If it is a table, pass `--column {header[0]}`.",)
    return Samples(lines, notes=notes)


def _read_numpy(path: Path, *, is_archive: bool) -> object:
    with saved_files.reading(path, InputError):
        try:
            if not is_archive:
                return _map_or_read(path)
            with np.load(path) as archive:
                return _name_or_order(dict(archive))
        except ValueError as problem:
            if "object" not in str(problem).lower():
                raise
    raise InputError(
        f"`{path}` holds pickled Python objects, such as rows of different lengths. "
        "Save arrays of numbers, or save a list of batches with `torch.save`."
    )


def _map_or_read(path: Path) -> object:
    """Linux refuses a writable map that is larger than the memory, and some file systems refuse any."""
    for mode in ("c", "r"):
        with suppress(OSError):
            return np.load(path, mmap_mode=mode)
    return np.load(path)


def _name_or_order(arrays: Mapping[str, Any]) -> object:
    """`np.savez(file, x, y)` names its arrays arr_0 and arr_1."""
    if len(arrays) > 1 and list(arrays) == [f"arr_{index}" for index in range(len(arrays))]:
        return tuple(arrays.values())
    return NamedArrays(arrays)

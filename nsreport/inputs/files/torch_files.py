"""Reads saved tensors without running pickled code."""

import importlib.util
import os
import pickle
import re
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

from nsreport.config.importing import import_extra
from nsreport.errors import NsreportError
from nsreport.inputs.files.saved_files import Kind, describe_archive, reading


def read_tensors(path: Path, kind: Kind, error: type[NsreportError], *, allow_pickle: bool) -> Any:
    """What a file of kind `torch` or `safetensors` holds, on the CPU."""
    if kind == "safetensors":
        reader = import_extra("safetensors.torch", error)
        with reading(path, error):
            return reader.load_file(path)
    with reading(path, error):
        is_archive = zipfile.is_zipfile(path)
        if is_archive:
            import_tensor_types(path, error)
        # An open file keeps torch from choosing a reader by the extension; only a path can be mapped.
        with path.open("rb") as file, refusing_pickles(path, error, allow_pickle=allow_pickle):
            is_mapped = is_archive and path.suffix != ".safetensors"
            source = os.fspath(path) if is_mapped else file
            # Packed weights, such as a dynamic LSTM's, are C++ objects that hold only tensors.
            with torch.serialization.safe_globals([torch.ScriptObject]):
                return torch.load(source, map_location="cpu", weights_only=not allow_pickle, mmap=is_mapped)


@contextmanager
def refusing_pickles(path: Path, error: type[NsreportError], *, allow_pickle: bool) -> Iterator[None]:
    try:
        yield
    except pickle.UnpicklingError as problem:
        if "not in the zipfile format" in str(problem):
            raise error(
                f"`{path}` is in torch's old file format, which this torch loads only as a pickle that can "
                "run any code. If you trust the file, pass `--allow-pickle`, or save it again."
            ) from problem
        if allow_pickle or "eights only" not in str(problem):
            raise
        named = re.search(r"GLOBAL ([\w.]+)", str(problem))
        raise error(pickle_refusal(path, named[1] if named else None)) from problem


def import_tensor_types(path: Path, error: type[NsreportError]) -> None:
    """torchao's tensors load safely, and its ops resolve, only once it is imported."""
    if b"torchao" in describe_archive(path):
        if not importlib.util.find_spec("torchao"):
            raise error(f"`{path}` was quantized with torchao. Run `pip install torchao`.")
        importlib.import_module("torchao.quantization")


def pickle_refusal(path: Path, example: str | None = None) -> str:
    return (
        f"`{path}` holds pickled Python objects{f', such as `{example}`' if example else ''}, and loading "
        "those can run any code. If you trust the file, pass `--allow-pickle`. "
        "Otherwise save plain tensors or a state dict."
    )

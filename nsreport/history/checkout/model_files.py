"""Tells a file that holds a finished model from a float checkpoint, without loading either."""

import mmap
import os
import re
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from nsreport.config.specs import CodeSpec, PathSpec, parse_spec

# Nothing quantizes these further: they are made to be run.
_PROGRAMS = {".pte", ".ptl", ".ort", ".tflite", ".gguf"}
_TORCH_ARCHIVES = {".pt", ".pth", ".pt2", ".bin", ".ckpt", ".ts", ".jit", ".torchscript", ".tar", ".pkl"}
_SUFFIXES = {".onnx", ".safetensors", *_PROGRAMS, *_TORCH_ARCHIVES}

_ONNX_MARKS = rb"uantizeLinear|QLinear|DynamicQuantize|(MatMul|Conv)Integer|MatMulNBits|MatMulBnb4"
_SAFETENSORS_MARKS = rb'"I8"|"F8_|qweight|weight_packed|weight_scale|weight\._scale|quant_state|torchao'
_TORCH_MARKS = rb"_rebuild_qtensor|torchao|quantized_decomposed|nn\.quantized|/aotinductor/"
# An ONNX file's nodes come before its weights, as a safetensors file's header does.
_MOST_DESCRIPTION_BYTES = 16 * 2**20
# A tensor's `external_data` entry, as protobuf writes it, up to the length of its value.
_LOCATION = re.compile(rb"\x0a\x08location\x12([\x00-\x7f])")


def may_hold_a_model(path: Path) -> bool:
    return path.suffix.lower() in _SUFFIXES


def holds_a_built_model(path: Path) -> bool:
    """Whether the file is a quantized model, or a program for another runtime."""
    suffix = path.suffix.lower()
    with suppress(OSError, ValueError, zipfile.BadZipFile):
        if suffix in (".onnx", ".safetensors"):
            with _content(path) as content:
                is_onnx = suffix == ".onnx"
                end = _MOST_DESCRIPTION_BYTES if is_onnx else 8 + int.from_bytes(content[:8], "little")
                marks = _ONNX_MARKS if is_onnx else _SAFETENSORS_MARKS
                return bool(re.search(marks, content[: min(end, _MOST_DESCRIPTION_BYTES)]))
        if suffix not in _PROGRAMS:
            return any(re.search(_TORCH_MARKS, part) for part in _descriptions(path))
    return suffix in _PROGRAMS


def external_data(path: Path) -> list[Path]:
    """The files that an ONNX file keeps its weights in."""
    if path.suffix.lower() == ".onnx":
        with suppress(OSError, ValueError), _content(path) as content:
            names = {content[each.end() : each.end() + each[1][0]] for each in _LOCATION.finditer(content)}
            return [path.parent / os.fsdecode(name) for name in sorted(names)]
    return []


def named_path(spec: str | None) -> Path | None:
    """The saved model or state dict that a spec names, as a full path."""
    parsed = parse_spec(spec) if spec else None
    name = parsed.path if isinstance(parsed, PathSpec) else isinstance(parsed, CodeSpec) and parsed.weights
    return Path(os.path.abspath(os.path.expanduser(name))) if name else None


def weight_files(path: Path) -> list[Path]:
    """The files of a saved model, which may be a folder."""
    files = sorted(filter(may_hold_a_model, path.rglob("*"))) if path.is_dir() else [path]
    return [part for file in files for part in (file, *external_data(file))]


@contextmanager
def _content(path: Path) -> Iterator[mmap.mmap]:
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        yield content


def _descriptions(path: Path) -> Iterator[bytes]:
    """A torch archive's names, what describes its tensors, and the start of each archive inside it."""
    with zipfile.ZipFile(path) as archive:
        for name in archive.namelist():
            yield name.encode(errors="replace")
            is_description = name.endswith((".pkl", ".json", ".py"))
            if is_description or name.endswith(".pt") or "/weights/" in name or "/constants/" in name:
                with archive.open(name) as entry:
                    yield entry.read(_MOST_DESCRIPTION_BYTES if is_description else 4096)

"""Tells a file that holds a finished model from a float checkpoint, without loading either."""

import glob
import mimetypes
import os
import re
import zipfile
from contextlib import suppress
from pathlib import Path

from nsreport.config.specs import CodeSpec, PathSpec, parse_spec
from nsreport.inputs.files.saved_files import describe_archive
from nsreport.runtimes.graphs.parts import companions
from nsreport.runtimes.registry import runtime_of
from nsreport.runtimes.runtime import mapped

# Programs, which nothing goes on to quantize.
_PROGRAMS = {".ptl", ".ort", ".tflite", ".gguf"}
_TORCH_ARCHIVES = {".pt", ".pth", ".pt2", ".bin", ".ckpt", ".ts", ".jit", ".torchscript", ".tar", ".pkl"}
_SAMPLES = {".csv", ".tsv", ".txt", ".jsonl", ".parquet", ".arrow"}
_CODE_AND_LOGS = {".py", ".pyc", ".so", ".lock", ".log"}
_SAFETENSORS_MARKS = rb'"I8"|"F8_|qweight|weight_packed|weight_scale|weight\._scale|quant_state|torchao'
_TORCH_MARKS = rb"_rebuild_qtensor|torchao|quantized_decomposed|nn\.quantized|/aotinductor/"
_MOST_HEADER_BYTES = 16 * 2**20


def may_hold_a_model(path: Path) -> bool:
    return bool(runtime_of(path)) or path.suffix.lower() in (".safetensors", *_PROGRAMS, *_TORCH_ARCHIVES)


def holds_a_built_model(path: Path) -> bool:
    """Whether the file is a quantized model, or a program for another runtime."""
    suffix = path.suffix.lower()
    with suppress(OSError, ValueError, zipfile.BadZipFile):
        if runtime := runtime_of(path):
            return runtime.is_built(path)
        if suffix == ".safetensors":
            with mapped(path) as content:
                end = min(8 + int.from_bytes(content[:8], "little"), _MOST_HEADER_BYTES)
                return bool(re.search(_SAFETENSORS_MARKS, content[:end]))
        return suffix in _PROGRAMS or bool(re.search(_TORCH_MARKS, describe_archive(path)))
    return False


def is_of_unknown_kind(path: Path) -> bool:
    """Neither samples nor a file whose content tells whether it is quantized."""
    suffix, media = path.suffix.lower(), mimetypes.guess_type(path.name)[0] or ""
    is_sample = suffix in _SAMPLES or media.startswith(("image", "audio", "video"))
    if is_sample or suffix in (*_CODE_AND_LOGS, ".safetensors"):
        return False
    return not runtime_of(path) and not any(
        path.name in (data.name for data in external_data(model))
        for model in path.parent.glob(f"{glob.escape(path.name.partition('.')[0])}.*")
    )


def external_data(path: Path) -> list[Path]:
    """The other files that a model's file keeps its weights in."""
    with suppress(OSError, ValueError):
        return runtime.data_files(path) if (runtime := runtime_of(path)) else []
    return []


def named_path(spec: str | None) -> Path | None:
    """The saved model or state dict that a spec names, as a full path."""
    parsed = parse_spec(spec) if spec else None
    name = parsed.path if isinstance(parsed, PathSpec) else isinstance(parsed, CodeSpec) and parsed.weights
    return Path(os.path.abspath(os.path.expanduser(name))) if name else None


def weight_files(path: Path) -> list[Path]:
    """The files of a saved model, which may be a folder."""
    files = sorted(filter(may_hold_a_model, path.rglob("*"))) if path.is_dir() else [path]
    files += [] if path.is_dir() else [each for each in companions(path).values() if each.exists()]
    return [part for file in files for part in (file, *external_data(file))]

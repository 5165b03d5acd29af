"""A saved file or folder to a model."""

import importlib
import os
import re
import sys
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

import torch

from nsreport.config.importing import import_extra, search_working_directory
from nsreport.config.specs import LOAD_EVENT
from nsreport.errors import SpecError
from nsreport.inputs.files import saved_files, torch_files
from nsreport.models.gguf_files import is_gguf
from nsreport.models.huggingface import load_gguf, load_pretrained
from nsreport.runtimes.programs.runtime import AotInductor
from nsreport.runtimes.registry import recognise
from nsreport.runtimes.runtime import Exported, Model

_FORCE_WEIGHTS_ONLY = "TORCH_FORCE_WEIGHTS_ONLY_LOAD"


def load_saved_model(path: Path, *, allow_pickle: bool) -> Model:
    sys.audit(LOAD_EVENT, path)
    if path.is_dir():
        # A checkpoint's folder often has an export beside it.
        is_checkpoint = any(path.glob("*.safetensors")) or any(path.glob("pytorch_model*.bin"))
        exported = None if is_checkpoint else recognise(path)
        return exported or load_pretrained(str(path), None, allow_pickle=allow_pickle)
    if path.suffix == ".py":
        raise SpecError(f"`{path}` needs the name of a model or factory in it: `{path}:name`.")
    kind = saved_files.identify(path, SpecError)
    if kind == "other" and (exported := recognise(path)):
        return exported
    if kind == "other" and is_gguf(path):
        return load_gguf(path)
    if kind == "export":
        return _load_export(path, allow_pickle)
    if kind == "torchscript":
        return _load_torchscript(path)
    if kind in ("npy", "npz"):
        raise SpecError(f"`{path}` holds NumPy arrays, not a model. Was it meant for `--inputs`?")
    if kind == "other":
        raise SpecError(
            f"`{path}` is not a saved PyTorch model. Expected the work of `torch.export.save`, "
            "`torch.jit.save` or `torch.save`, a `.onnx`, `.xml`, "
            "`.pte` or `.gguf` file, or a Hugging Face folder."
        )
    search_working_directory()
    content = torch_files.read_tensors(path, kind, SpecError, allow_pickle=allow_pickle)
    if isinstance(content, torch.nn.Module):
        with saved_files.reading(path, SpecError):
            list(content.modules())  # fails on a module that torch did not restore
        return content
    if isinstance(content, Mapping):
        folder = f" Or give its folder, `{path.parent}`." if (path.parent / "config.json").is_file() else ""
        raise SpecError(
            f"`{path}` is a state dict: weights without their model. "
            f"Put the factory that builds the model before it, as in `models.py:build+{path}`.{folder}"
        )
    raise SpecError(f"`{path}` holds a `{type(content).__name__}`, not a model. Was it meant for `--inputs`?")


def _load_export(path: Path, allow_pickle: bool) -> Model:
    with saved_files.reading(path, SpecError):
        with zipfile.ZipFile(path) as archive:
            names = archive.namelist()
        if any("aotinductor" in re.split(r"[/\\]", name.lower())[1:-1] for name in names):
            if not allow_pickle:
                raise SpecError(
                    f"`{path}` is an AOTInductor package, and loading it runs its native code and its "
                    "pickles. If you trust the file, pass `--allow-pickle`."
                )
            return Exported(AotInductor(), path)
        # torch reads these with plain pickle, whatever it is told.
        if not allow_pickle and any("opaque_obj" in name for name in names):
            raise SpecError(torch_files.pickle_refusal(path))
        torch_files.import_tensor_types(path, SpecError)
        _import_what_the_graph_names(saved_files.describe_archive(path))
        with (
            torch_files.refusing_pickles(path, SpecError, allow_pickle=allow_pickle),
            _weights_only(not allow_pickle),
            path.open("rb") as file,
        ):
            return torch.export.load(file).module()


def _import_what_the_graph_names(description: bytes) -> None:
    """Quantize ops and Hugging Face's output classes are registered when their modules are imported."""
    if b"quantized_decomposed" in description:
        for module in ("torch.ao.quantization.fx._decomposed", "torchao.quantization.pt2e.quantize_pt2e"):
            with suppress(ImportError):
                importlib.import_module(module)
                break
    for name in set(re.findall(rb'"(transformers(?:\.\w+)+)\.\w+Output\w*\\*"', description)):
        import_extra(name.decode(), SpecError)


@contextmanager
def _weights_only(is_forced: bool) -> Iterator[None]:
    """`torch.export.load` unpickles freely, and has no argument that stops it."""
    if not is_forced or _FORCE_WEIGHTS_ONLY in os.environ:
        yield
        return
    os.environ[_FORCE_WEIGHTS_ONLY] = "1"
    try:
        yield
    finally:
        del os.environ[_FORCE_WEIGHTS_ONLY]


def _load_torchscript(path: Path) -> torch.nn.Module:
    if not hasattr(getattr(torch, "jit", None), "load"):
        raise SpecError(
            f"`{path}` is TorchScript, which torch {torch.__version__} cannot load. "
            "Save the model with `torch.export.save`, or use an older torch."
        )
    with saved_files.reading(path, SpecError):
        # torch checks no checksum, and writes a tensor subclass as stray bytes under a wrong one.
        with zipfile.ZipFile(path) as archive:
            if archive.testzip():
                raise SpecError(
                    f"`{path}` holds weights that fail their checksum. Either the file is damaged, or it is "
                    "a torchao model, whose weights TorchScript loses: use `torch.export.save`."
                )
        _import_what_the_graph_names(saved_files.describe_archive(path))
        model: torch.nn.Module = torch.jit.load(os.fspath(path), map_location="cpu")
    return model

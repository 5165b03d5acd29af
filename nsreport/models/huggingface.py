"""Models from a Hugging Face folder or the Hub. Their own code is never run."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any

import torch

from nsreport.config.importing import import_extra
from nsreport.errors import SpecError, explaining
from nsreport.inputs.encoding.huggingface import check_files, warnings_held_back
from nsreport.models.gguf_files import mark_types
from nsreport.models.sentence_transformers import read_pooling
from nsreport.runtimes.llamacpp.file import GGUF_FILE, GgufFile
from nsreport.runtimes.runtime import Model
from nsreport.tasks.embeddings import POOLING_ATTRIBUTE
from nsreport.wording import listed

_QUANTO_MAP = "quanto_qmap.json"


def load_pretrained(name: str, revision: str | None, *, allow_pickle: bool) -> torch.nn.Module:
    if Path(name).is_dir():
        if not (Path(name) / "config.json").is_file():
            files = sorted(path.as_posix() for path in Path(name).glob("*.gguf"))
            advice = f"Name the file, as in `{files[0]}`." if files else "Write one with `save_pretrained`."
            raise SpecError(f"`{name}` is a folder without config.json. {advice}")
        check_files(Path(name), ("*.safetensors", "pytorch_model*.bin", "config.json"), SpecError)
    transformers = _import_transformers()
    extra = _defaults(transformers)
    advice = "Check the name, or load the model in a factory of your own."
    with _loading(name, advice):
        config = transformers.AutoConfig.from_pretrained(name, revision=revision, trust_remote_code=False)
    architecture = getattr(transformers, (config.architectures or ["AutoModel"])[0], transformers.AutoModel)
    if (Path(name) / _QUANTO_MAP).is_file():
        return _ready(_load_quanto(name, architecture))
    if method := _quantization_method(config):
        advice = (
            f"It is quantized with `{method}`. Install that library; if transformers cannot run the format "
            "on a CPU, load the model in a factory of your own."
        )
        extra |= {"device_map": "cpu"} if method == "bitsandbytes" else {}
    with _loading(name, advice):
        model, loading = architecture.from_pretrained(
            name,
            revision=revision,
            trust_remote_code=False,
            weights_only=not allow_pickle,
            output_loading_info=True,
            **extra,
        )
        if pooling := read_pooling(name, revision):
            setattr(model, POOLING_ATTRIBUTE, pooling)
    _check_complete(name, model, loading)
    return _ready(model)


def load_gguf(path: Path) -> Model:
    """llama.cpp knows more architectures than transformers does."""
    file = GgufFile.at(path)
    try:
        model = _with_gguf_weights(path)
    except SpecError as why:
        return replace(file, why_no_twin=str(why))
    setattr(model, GGUF_FILE, file)
    return model


def _with_gguf_weights(path: Path) -> torch.nn.Module:
    transformers = _import_transformers()
    for package in ("gguf", "accelerate"):
        import_extra(package, SpecError)
    source = {"pretrained_model_name_or_path": path.parent, "gguf_file": str(path.absolute())}
    # Left packed, the weights would need a kernel from the Hub.
    unpacked = getattr(transformers, "GgufConfig", None)
    extra = {"quantization_config": unpacked(dequantize=True), **_defaults(transformers)} if unpacked else {}
    with _loading(str(path), "Check that the file is whole, and that transformers knows its architecture."):
        config = transformers.AutoConfig.from_pretrained(**source, trust_remote_code=False)
        auto = "AutoModelForSeq2SeqLM" if config.is_encoder_decoder else "AutoModelForCausalLM"
        model, loading = getattr(transformers, auto).from_pretrained(
            **source, trust_remote_code=False, output_loading_info=True, **extra
        )
    _check_filled(str(path), model, loading)
    mark_types(model.float(), path)
    return _ready(model)


def _load_quanto(folder: str, architecture: Any) -> Any:
    """A folder that quanto wrote, which transformers does not read."""
    try:
        base = import_module("optimum.quanto").QuantizedTransformersModel
    except ImportError as problem:
        raise SpecError(f"`{folder}` was saved by quanto. Run `pip install optimum-quanto`.") from problem
    build = getattr(architecture, "_from_config", None) or architecture.from_config
    loader: Any = type("Loader", (base,), {"auto_class": SimpleNamespace(from_config=build)})
    with _loading(folder, "Load the model in a factory of your own."):
        return loader.from_pretrained(folder)._wrapped


def _import_transformers() -> ModuleType:
    transformers = import_extra("transformers", SpecError)
    transformers.logging.disable_progress_bar()
    return transformers


def _defaults(transformers: ModuleType) -> dict[str, Any]:
    """The saved dtype is part of what is compared, and a kernel from the Hub is code."""
    return {"torch_dtype": "auto"} if transformers.__version__.startswith("4.") else {"use_kernels": False}


@contextmanager
def _loading(name: str, advice: str) -> Iterator[None]:
    with explaining(SpecError, f"transformers cannot load `{name}`", advice), warnings_held_back():
        yield


def _quantization_method(config: Any) -> str | None:
    settings = getattr(config, "quantization_config", None)
    return settings.get("quant_method") if isinstance(settings, dict) else None


def _ready(model: Any) -> torch.nn.Module:
    if getattr(model.config, "use_cache", False):
        model.config.use_cache = False
    pretrained: torch.nn.Module = model.eval()
    return pretrained


def _check_filled(name: str, model: Any, loading: dict[str, Any]) -> None:
    """transformers only warns when it fills weights at random."""
    # Only training reads wav2vec2's mask, and sentence-transformers does not use BERT's pooler.
    unread = r"masked_spec_embed$" + r"|^pooler\." * hasattr(model, POOLING_ATTRIBUTE)
    if missing := sorted(key for key in loading["missing_keys"] if not re.search(unread, key)):
        raise SpecError(
            f"`{name}` lacks {listed(missing)}, which `{type(model).__name__}` would fill at "
            "random. Load it in a factory, with the class that it was saved from."
        )


def _check_complete(name: str, model: Any, loading: dict[str, Any]) -> None:
    """It only warns, too, when it drops their scales."""
    _check_filled(name, model, loading)
    dropped = sorted(key for key in loading["unexpected_keys"] if re.search("scale|zero_point", key))
    is_ignored = getattr(model.config, "quantization_config", None) and not getattr(model, "is_quantized", 0)
    if dropped or is_ignored:
        what = listed(dropped) if dropped else "its `quantization_config`"
        raise SpecError(
            f"`{name}` is quantized in a way that transformers does not restore: it ignores {what}. "
            "Load it in a factory, with the library that quantized it."
        )

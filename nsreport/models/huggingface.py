"""Models from a Hugging Face folder or the Hub. Their own code is never run."""

import re
from pathlib import Path
from typing import Any

import torch

from nsreport.errors import SpecError, first_line
from nsreport.inputs import saved_files
from nsreport.inputs.huggingface import check_files
from nsreport.wording import listed


def load_pretrained(name: str, revision: str | None, *, allow_pickle: bool) -> torch.nn.Module:
    if Path(name).is_dir():
        if not (Path(name) / "config.json").is_file():
            raise SpecError(f"`{name}` is a folder without config.json. Write one with `save_pretrained`.")
        check_files(Path(name), ("*.safetensors", "pytorch_model*.bin", "config.json"), SpecError)
    transformers = saved_files.import_extra("transformers", SpecError)
    transformers.logging.disable_progress_bar()
    # The saved dtype is part of what is compared. transformers 5 keeps it by default.
    dtype = {"torch_dtype": "auto"} if transformers.__version__.startswith("4.") else {}
    try:
        config = transformers.AutoConfig.from_pretrained(name, revision=revision, trust_remote_code=False)
        architecture = (config.architectures or ["AutoModel"])[0]
        model, loading = getattr(transformers, architecture, transformers.AutoModel).from_pretrained(
            name,
            revision=revision,
            trust_remote_code=False,
            weights_only=not allow_pickle,
            output_loading_info=True,
            **dtype,
        )
    except Exception as problem:
        raise SpecError(
            f"transformers cannot load `{name}`: {first_line(problem).rstrip('.')}. "
            "Check the name, or load the model in a factory of your own."
        ) from problem
    _check_complete(name, model, loading)
    if getattr(model.config, "use_cache", False):
        model.config.use_cache = False
    pretrained: torch.nn.Module = model.eval()
    return pretrained


def _check_complete(name: str, model: Any, loading: dict[str, Any]) -> None:
    """transformers only warns when it fills weights at random or drops their scales."""
    if missing := sorted(loading["missing_keys"]):
        raise SpecError(
            f"`{name}` lacks {listed(missing)}, which `{type(model).__name__}` would fill at "
            "random. Load it in a factory, with the class that it was saved from."
        )
    dropped = sorted(key for key in loading["unexpected_keys"] if re.search("scale|zero_point", key))
    is_ignored = getattr(model.config, "quantization_config", None) and not getattr(model, "is_quantized", 0)
    if dropped or is_ignored:
        what = listed(dropped) if dropped else "its `quantization_config`"
        raise SpecError(
            f"`{name}` is quantized in a way that transformers does not restore: it ignores {what}. "
            "Load it in a factory, with the library that quantized it."
        )

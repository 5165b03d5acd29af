"""How a sentence-transformers model pools its tokens, from the files beside its weights."""

import json
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from nsreport.config.importing import import_extra
from nsreport.errors import SpecError
from nsreport.tasks.embeddings import POOLINGS, Pooling

_OLD_NAMES = {
    "cls": "cls_token",
    "max": "max_tokens",
    "mean": "mean_tokens",
    "weightedmean": "weightedmean_tokens",
}


def read_pooling(name: str, revision: str | None) -> Pooling | None:
    """None for any other model."""
    utils = import_extra("transformers", SpecError).utils
    # Offline, a file that was never asked for is missing too.
    quiet = dict.fromkeys(
        ("_raise_exceptions_for_missing_entries", "_raise_exceptions_for_connection_errors"), False
    )

    def find(*parts: str) -> str | None:
        found: str | None = utils.cached_file(name, "/".join(filter(None, parts)), revision=revision, **quiet)
        return found

    def settings(*parts: str) -> Any:
        return json.loads(Path(path).read_text(encoding="utf-8")) if (path := find(*parts)) else {}

    modes, steps = list[str](), list[Callable[[Tensor], Tensor]]()
    for module in settings("modules.json"):
        kind, folder = module["type"].rpartition(".")[2], module["path"]
        if kind == "Pooling":
            own = settings(folder, "config.json")
            modes = [mode for mode in POOLINGS if own.get(f"pooling_mode_{_OLD_NAMES.get(mode, mode)}")]
            modes = modes or ([each] if isinstance(each := own.get("pooling_mode", []), str) else each)
            if not modes or not POOLINGS.keys() >= set(modes):
                raise SpecError(
                    f"`{name}` lacks a pooling that is known in `{folder}/config.json`. Save the whole model."
                )
        elif kind == "Normalize":
            steps.append(nn.functional.normalize)
        elif kind == "Dense" and (path := find(folder, "model.safetensors")):
            tensors = import_extra("safetensors.torch", SpecError).load_file(path)
            weights = {key.removeprefix("linear."): each.float() for key, each in tensors.items()}
            activation = settings(folder, "config.json")["activation_function"].rpartition(".")[2]
            steps += [partial(torch.nn.functional.linear, **weights), getattr(nn, activation)()]
        elif modes:
            raise SpecError(
                f"The step `{folder}` of `{name}` cannot be read. Load the model in a factory, "
                "and declare `--read NAME=embedding`."
            )
    return (
        Pooling(modes, steps, settings("sentence_bert_config.json").get("max_seq_length")) if modes else None
    )

"""What a model can be called with, as far as its signature says."""

import inspect
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import torch

_MAIN_INPUTS = ("input_ids", "pixel_values", "input_features", "input_values")


@dataclass(frozen=True)
class Parameters:
    positional: tuple[str, ...] = ()
    named: frozenset[str] = frozenset()
    required: frozenset[str] = frozenset()
    more_positional: bool = True
    more_named: bool = True
    is_transformers: bool = False
    """Whether the model is, or wraps, one of transformers."""
    has_decoder: bool = False

    @property
    def least_positional(self) -> int:
        return len(self.required.intersection(self.positional))

    def accepts(self, name: str) -> bool:
        return self.more_named or name in self.named

    def holds_inputs(self, entries: Mapping[Any, Any]) -> bool:
        """Whether a mapping is ready for the model, and not columns that are still to be tokenized."""
        return "input_ids" in entries or not (self.named - {"label", "labels"}).isdisjoint(entries)

    def select(self, encoded: dict[str, Any]) -> dict[str, Any]:
        """What the model takes of a tokenizer's or an image processor's entries."""
        main = next((key for key in _MAIN_INPUTS if key in encoded), None)
        # transformers' own models end in `**kwargs` too, but one that names the mask names all that it reads.
        if main is None or (self.more_named and not {main, "attention_mask"} <= self.named):
            taken = encoded
        else:
            taken = {key: value for key, value in encoded.items() if key == main or key in self.named}
        first = self.positional[0] if self.positional else None
        is_renamed = main not in self.named and first in self.required and first not in taken
        if first and is_renamed and (len(taken) > 1 or self.more_named):
            return {first if key == main else key: value for key, value in taken.items()}
        return taken


def model_config(model: object) -> Any:
    """The model's `config`, or that of the transformers model which it wraps."""
    if (config := getattr(model, "config", None)) is not None or not isinstance(model, torch.nn.Module):
        return config
    configs = (getattr(module, "config", None) for module in model.modules())
    return next((config for config in configs if hasattr(config, "model_type")), None)


def read_parameters(model: object) -> Parameters:
    """A model whose signature cannot be read accepts anything."""
    parameters, config = _read_signature(model), model_config(model)
    has_decoder = getattr(config, "is_encoder_decoder", False) or "decoder_input_ids" in parameters.named
    return replace(parameters, is_transformers=hasattr(config, "model_type"), has_decoder=bool(has_decoder))


def _read_signature(model: object) -> Parameters:
    model = getattr(model, "_orig_mod", model)
    if isinstance(model, torch.nn.DataParallel):
        model = model.module
    function = getattr(model, "forward", None) if isinstance(model, torch.nn.Module) else model
    if schema := getattr(function, "schema", None):  # TorchScript
        arguments = [argument for argument in schema.arguments if argument.name != "self"]
        names = tuple(argument.name for argument in arguments)
        required = frozenset(argument.name for argument in arguments if not argument.has_default_value())
        return Parameters(names, frozenset(names), required, more_positional=False, more_named=False)
    if not callable(function):
        return Parameters()
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return Parameters()
    single = [p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    return Parameters(
        positional=tuple(p.name for p in single if p.kind != p.KEYWORD_ONLY),
        named=frozenset(p.name for p in single),
        required=frozenset(p.name for p in single if p.default is p.empty),
        more_positional=any(p.kind == p.VAR_POSITIONAL for p in parameters),
        more_named=any(p.kind == p.VAR_KEYWORD for p in parameters),
    )

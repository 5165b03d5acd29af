"""Applies a `keep_float` list of layer names to each quantization flow."""

import operator
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar

import torch
import torch.nn.functional as F
from torch import nn

from nsreport.graph.kinds import kinds_of

M = TypeVar("M")

_ACTIVATIONS = (nn.ReLU, F.relu, torch.relu)
_FUSED_WITH_ACTIVATION = ("add", "mul")
_MOST_CALLS = 16


def keep_float_in_mapping(mapping: M, names: Iterable[str]) -> M:
    """Sets these layers of a `QConfigMapping` to float, and returns it."""
    qconfigs: Any = mapping
    for name in names:
        stem, _, number = name.partition("#")
        scope, colon, kind = stem.rpartition(":")
        if not colon:
            qconfigs.set_module_name(stem, None)
        for function in _functions_of(kind):
            qconfigs.set_module_name_object_type_order(scope, function, int(number or 1) - 1, None)
        if kind in _FUSED_WITH_ACTIVATION:
            # torch takes a fused add and ReLU's settings from the ReLU, whose number the name does not give.
            for activation in _ACTIVATIONS:
                for call in range(_MOST_CALLS):
                    qconfigs.set_module_name_object_type_order(scope, activation, call, None)
    return mapping


def keep_float_in_dynamic(
    model: nn.Module,
    names: Iterable[str],
    qconfig_spec: Iterable[Any] | Mapping[Any, Any] = (nn.Linear, nn.LSTM, nn.GRU),
) -> Any:
    """A `qconfig_spec` for `quantize_dynamic`, a set or a dict as given, that leaves these layers out."""
    kept = _module_paths(names)
    if isinstance(qconfig_spec, Mapping):
        return {**qconfig_spec, **dict.fromkeys(kept)}
    wanted = set(qconfig_spec)
    named = [f"{item}." for item in wanted if isinstance(item, str)]
    return {
        path
        for path, module in model.named_modules()
        if path not in kept
        and not list(module.children())
        and (type(module) in wanted or f"{path}.".startswith(tuple(named)))
    }


def keep_float_filter(
    names: Iterable[str], filter_fn: Callable[[nn.Module, str], bool] | None = None
) -> Callable[[nn.Module, str], bool]:
    """A `filter_fn` for torchao's `quantize_` that leaves these layers out. By default it takes linears."""
    kept = _module_paths(names)

    def quantizes(module: nn.Module, path: str) -> bool:
        return path not in kept and (filter_fn(module, path) if filter_fn else _is_plain_linear(module))

    return quantizes


def _is_plain_linear(module: nn.Module) -> bool:
    """As torchao's own default, which passes over the projection inside nn.MultiheadAttention."""
    return isinstance(module, nn.Linear) and not isinstance(
        module, nn.modules.linear.NonDynamicallyQuantizableLinear
    )


def _module_paths(names: Iterable[str]) -> set[str]:
    return {name.partition("#")[0] for name in names if ":" not in name}


def _functions_of(kind: str) -> list[Callable[..., Any]]:
    return [
        function
        for module in (operator, torch, F)
        for name, function in vars(module).items()
        if not name.startswith("_") and callable(function) and kinds_of(name) == (kind,)
    ]

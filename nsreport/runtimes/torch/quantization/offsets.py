"""What an op adds to each channel: its bias, in whatever form it is stored."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from nsreport.graph import kinds
from nsreport.graph.nests import tensors_in
from nsreport.graph.tensors import real_values
from nsreport.runtimes.torch.quantization.stored import packed_in

_BIASED = frozenset(("conv", "linear", "layer_norm", "group_norm", "instance_norm"))


def channel_offset(
    kind: str, function: str, arguments: Mapping[str, Any], is_static: Callable[[Any], bool]
) -> Tensor | None:
    """A vector, or one number for all channels. Zero if the op has no bias, and None if that is unknown."""
    values = list(arguments.values())
    if kind == "batch_norm":
        statistics = (arguments.get(f"running_{name}", arguments.get(name)) for name in ("mean", "var"))
        return _normalised(None, *statistics, *map(arguments.get, ("weight", "bias", "eps")))
    if kind in kinds.RECURRENT:
        cells = [cell.__getstate__()[0][1] for cell in packed_in(values) if _is_cell(cell)]
        biases = [t for t in tensors_in((cells, arguments.get("params"))) if t.ndim == 1]
        return torch.cat([_vector(bias) for bias in biases]) if biases else None
    if kind in _BIASED:
        bias = values[0] if "addmm" in function else arguments.get("bias")
        for packed in packed_in(values):
            bias = packed.bias()
        is_known = bias is None or is_static(bias) or any(packed_in(values))
        return _vector(bias) * arguments.get("beta", 1) if is_known else None
    constants = [value for value in values[:2] if is_static(value)]
    if kind != "add" or len(constants) != 1 or torch.as_tensor(constants[0]).squeeze().ndim > 1:
        return None
    return _vector(constants[0])


def module_offset(kind: str, module: nn.Module) -> Tensor | None:
    """The same for a module that is taken as one op."""
    bias = getattr(module, "bias", "unknown")
    if kind not in ("conv", "linear") or not (bias is None or isinstance(bias, Tensor)):
        return None
    norm = getattr(module, "bn", None)
    if not isinstance(norm, nn.modules.batchnorm._BatchNorm):
        return _vector(bias)
    return _normalised(bias, norm.running_mean, norm.running_var, norm.weight, norm.bias, norm.eps)


def _is_cell(packed: Any) -> bool:
    return bool(packed._type().name() == "CellParamsBase")


def _normalised(bias: Any, mean: Any, variance: Any, gain: Any, shift: Any, eps: Any) -> Tensor | None:
    if mean is None or variance is None:
        return None
    factor = _vector(1 if gain is None else gain) / (_vector(variance) + float(eps)).sqrt()
    return (_vector(bias) - _vector(mean)) * factor + _vector(shift)


def _vector(value: Any) -> Tensor:
    return real_values(torch.as_tensor(0 if value is None else value).detach()).flatten()

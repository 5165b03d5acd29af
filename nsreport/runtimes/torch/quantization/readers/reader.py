"""What a reader can say of a library's modules and tensors, and what readers share."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from nsreport.graph.ops import Grid
from nsreport.graph.weights import Coding, StoredWeight
from nsreport.report.schema import Flow

_LAYERS = {nn.Linear: "linear", nn.modules.conv._ConvNd: "conv", nn.Embedding: "embedding"}
_LARGEST_FLOATS = {"float4_e2m1": 6, "float8_e4m3fn": 448, "float8_e4m3fnuz": 240}


@dataclass(frozen=True)
class ModuleParts:
    """A module that is taken as one op."""

    weight: StoredWeight | None = None
    input_grid: Grid | None = None
    grid: Grid | None = None


class Reader:
    """Write only the methods that the library needs."""

    flow: Flow
    package = ""
    """Where the classes that it reads are defined."""
    mark = ""
    """For a library that patches torch's own modules or tensors: the attribute that it sets on them."""

    note = ""
    """What a report must say of a `{role}` in this flow."""
    caching_classes: tuple[str, ...] = ()
    """Modules whose calls write to them, though no later result depends on it. That is not state."""

    def settle(self, module: nn.Module) -> None:
        """Does to any module, ahead of time, what the library would do on its first call."""

    # For a library that replaces modules.

    def kind(self, module: Any) -> str | None:
        """Makes the module one op of this kind, with its hooks."""
        return None

    def read(self, module: Any, inputs: Sequence[Tensor], output: Tensor) -> ModuleParts:
        """Such a module, just after it ran. For one of kind `quantize`, only `grid` counts."""
        return ModuleParts()

    def coding(self, quantizer: Any, weight: Tensor) -> Coding | None:
        """What a module of kind `quantize` has just done to a weight."""
        return None

    # For a library that replaces tensors.

    def weight(self, tensor: Any) -> StoredWeight | None:
        return None

    def input_grid(self, weight: Any) -> Grid | None:
        """The grid onto which an op with this weight puts its input."""
        return None

    def grid(self, activation: Any) -> Grid | None:
        return None


def is_from(cls: type, package: str) -> bool:
    return any(f"{base.__module__}.".startswith(f"{package}.") for base in cls.__mro__)


def class_names(item: object) -> set[str]:
    return {cls.__name__ for cls in type(item).__mro__}


def layer_kind(module: nn.Module) -> str | None:
    """For a module that derives from one of torch's layers with a weight."""
    return next((kind for cls, kind in _LAYERS.items() if isinstance(module, cls)), None)


def blocks_of(values: Tensor | None, shape: Sequence[int], block: Sequence[int]) -> Tensor | None:
    """Scales or zero points with an axis for each of the weight's; None unless such blocks tile it."""
    if (
        values is None
        or len(block) != len(shape)
        or any(n % size for n, size in zip(shape, block, strict=True))
    ):
        return None
    counts = [n // size for n, size in zip(shape, block, strict=True)]
    return values.detach().float().reshape(counts) if math.prod(counts) == values.numel() else None


def runs_of(values: Tensor | None, shape: Sequence[int]) -> Tensor | None:
    """The same for values that each serve a run of the flattened weight; None if runs cross its rows."""
    if values is None:
        return None
    values = values.detach().float()
    if values.numel() == 1:
        return values.reshape(1, 1)
    width, run = math.prod(shape[1:]), math.prod(shape) // values.numel()
    return (
        values.reshape(shape[0], -1) if values.numel() * run == math.prod(shape) and not width % run else None
    )


def integer_grid(bits: int, *, signed: bool = True, **fields: Any) -> Grid:
    low = -(2 ** (bits - 1)) if signed else 0
    return Grid(f"{'' if signed else 'u'}int{bits}", low, low + 2**bits - 1, **fields)


def float_grid(dtype: str, **fields: Any) -> Grid:
    largest = _LARGEST_FLOATS.get(dtype) or int(torch.finfo(getattr(torch, dtype, torch.float16)).max)
    return Grid(dtype, -largest, largest, **fields)


def static_scale(scale: Tensor, zero_point: Tensor | None = None) -> dict[str, Any]:
    """The fields of a grid that was calibrated."""
    if scale.numel() > 1:
        return {"per_channel": True}
    offset = 0.0 if zero_point is None else float(zero_point)
    is_finite = math.isfinite(float(scale) + offset)
    return {"scale": float(scale), "zero_point": round(offset)} if is_finite else {"scale": 0.0}

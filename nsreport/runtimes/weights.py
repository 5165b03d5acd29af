"""A weight as a runtime stores it, and the real numbers that it stands for."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import torch
import torch.nn.functional as F
from torch import Tensor

from nsreport.report.schema import Granularity
from nsreport.runtimes.tensors import real_values

_PROBE_ROWS = 512


@dataclass(frozen=True)
class Coding:
    """How a weight is stored. `scale` and `zero_point` have one entry for each block of the weight."""

    dtype: str
    scale: Tensor | None = None
    zero_point: Tensor | None = None

    @property
    def bits(self) -> int:
        digits = "".join(character if character.isdigit() else " " for character in self.dtype).split()
        return int(digits[0]) if digits else 8

    def granularity(self, shape: tuple[int, ...]) -> Granularity:
        if self.scale is None:
            return "cast" if self.dtype in ("float16", "bfloat16") else "unknown"
        if self.scale.numel() == 1:
            return "per-tensor"
        return (
            "per-channel"
            if self.scale.numel() in shape[:2] and self.scale.squeeze().ndim == 1
            else "per-group"
        )


def is_subclass(tensor: Tensor) -> bool:
    """A torchao weight keeps a float dtype, and holds its integers inside."""
    return hasattr(tensor, "__tensor_flatten__")


@dataclass(frozen=True)
class StoredWeight:
    name: str
    tensor: Tensor
    coding: Coding | None
    layout: Literal["out-first", "in-first", "transposed-conv"] = "out-first"
    groups: int = 1

    @property
    def count(self) -> int:
        return self.tensor.numel()

    @property
    def is_halved(self) -> bool:
        """Stored as float16 for a kernel that works in float32."""
        return bool(self.coding and self.coding.dtype == "float16" and self.tensor.dtype == torch.float32)

    @property
    def bytes(self) -> int:
        """With the integers packed, whether or not the flow packs them, and the scales."""
        if self.coding is None:
            return self.count * self.tensor.element_size()
        scales = 0 if self.coding.scale is None else self.coding.scale.numel()
        return -(-self.count * self.coding.bits // 8) + 4 * scales

    @property
    def held_bytes(self) -> int:
        return self.bytes

    def values(self) -> Tensor:
        """Real numbers, one row for each output channel."""
        tensor = self.tensor.detach()
        if not is_subclass(tensor):
            return self.by_channel(real_values(tensor))
        try:
            return self.by_channel(tensor.dequantize().float())
        except (NotImplementedError, RuntimeError, AttributeError, TypeError):
            return probe_linear(lambda x: F.linear(x, tensor), tensor.shape[1], tensor.dtype)

    def per_element(self, blocks: Tensor) -> Tensor:
        """A scale or a zero point, so that it broadcasts over `values()`."""
        if blocks.numel() == 1 or (self.layout == "out-first" and blocks.numel() == len(blocks)):
            return blocks.reshape(-1, 1)
        for axis, size in enumerate(self.tensor.shape):
            blocks = blocks.repeat_interleave(size // blocks.shape[axis], axis)
        return self.by_channel(blocks)

    def by_channel(self, values: Tensor) -> Tensor:
        if self.layout == "in-first":
            return values.mT.flatten(0, -2)
        if self.layout == "transposed-conv":
            values = values.unflatten(0, (self.groups, -1)).transpose(1, 2).flatten(0, 1)
        return values.reshape(len(values), -1) if values.ndim > 1 else values.reshape(1, -1)

    def as_stored(self, rows: Tensor) -> Tensor:
        """Undoes `by_channel`."""
        shape = self.tensor.shape
        if self.layout == "transposed-conv":
            rows = rows.reshape(self.groups, shape[1], -1, *shape[2:]).transpose(1, 2)
        if self.layout == "in-first":
            return rows.reshape(*shape[:-2], shape[-1], shape[-2]).mT
        return rows.reshape(shape)


def probe_linear(function: Callable[[Tensor], Any], features: int, dtype: torch.dtype) -> Tensor:
    """The matrix of a linear function, read by passing an identity matrix through it."""
    with torch.no_grad():
        bias = function(torch.zeros(1, features, dtype=dtype)).float()
        identity = torch.eye(features, dtype=dtype)
        return torch.cat([function(rows).float() - bias for rows in identity.split(_PROBE_ROWS)]).T

"""A weight as a runtime stores it, and the real numbers that it stands for."""

import math
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal

import torch
from torch import Tensor

from nsreport.graph.tensors import dtype_name, real_values
from nsreport.report.schema import Granularity

UNKNOWN = "unknown"
ALL_ROWS = slice(None)
_PROBE_ROWS = 512
# Values in a run of rows. A few float32 copies of one stay in the cache.
_CHUNK = 1 << 18

Axis = Literal["inputs", "outputs"]


@dataclass(frozen=True)
class Coding:
    """How a weight is stored. `scale` and `zero_point` have one entry for each block of the weight.

    They have the weight's axes, or two: its output channels, and all the rest.
    """

    dtype: str
    scale: Tensor | None = None
    zero_point: Tensor | None = None
    symmetric: bool | None = None
    """Null leaves it to the zero points."""
    narrowed_bits: int | None = None
    """Where the integers are kept to fewer bits than `dtype` has."""
    scale_bytes: int | None = None
    """Of the scales and zero points. Null is a float32 for each scale."""
    group_size: int | None = None
    """With `axis`, for scales that `scale` cannot hold."""
    axis: Axis | None = None

    @property
    def bits(self) -> int | None:
        digits = re.search(r"\d+", self.dtype)
        return self.narrowed_bits or (int(digits[0]) if digits else None)

    @property
    def is_narrow(self) -> bool:
        return (self.bits or 8) <= 8

    @property
    def is_uniform(self) -> bool:
        return "int" in self.dtype

    def granularity(self, shape: tuple[int, ...]) -> Granularity:
        if self.group_size and self.scale is None:
            is_whole = self.axis and self.group_size == shape[self.axis == "inputs"]
            return "per-channel" if is_whole else "per-group"
        if self.scale is None:
            return "cast" if self.dtype in ("float16", "bfloat16") else "unknown"
        if self.scale.numel() == 1:
            return "per-tensor"
        is_one_axis = self.scale.squeeze().ndim == 1 and self.scale.numel() in shape[:2]
        return "per-channel" if is_one_axis else "per-group"


def is_subclass(tensor: Tensor) -> bool:
    """A library's weight keeps a float dtype, and holds its integers inside."""
    return type(tensor).__torch_dispatch__ is not Tensor.__torch_dispatch__


def inner_tensors(tensor: Any) -> list[Tensor]:
    """The plain tensors that hold a tensor's data."""
    if not is_subclass(tensor):
        return [tensor]
    names = tensor.__tensor_flatten__()[0] if hasattr(tensor, "__tensor_flatten__") else sorted(vars(tensor))
    inner = (getattr(tensor, name) for name in names)
    return [part for item in inner if isinstance(item, Tensor) for part in inner_tensors(item)]


def bytes_in(*tensors: Tensor | None) -> int:
    parts = (part for tensor in tensors if tensor is not None for part in inner_tensors(tensor))
    return sum(part.numel() * part.element_size() for part in parts)


@dataclass(frozen=True)
class StoredWeight:
    name: str
    tensor: Tensor
    coding: Coding | None
    layout: Literal["out-first", "in-first", "transposed-conv"] = "out-first"
    groups: int = 1
    integers: Tensor | None = None
    """One for each weight, where the coding's scales turn them into its values."""
    decode: Callable[[], Tensor] | None = None
    """Gives the values, where only the library knows how."""
    unpacked_shape: tuple[int, ...] | None = None
    held: int | None = None
    """The bytes that the model holds for it, if they may not be the packed ones."""
    row_factor: Tensor | None = None
    column_factor: Tensor | None = None
    """With `row_factor`, matrices that multiply the stored rows, such as a scale on the layer's input."""

    @cached_property
    def shape(self) -> tuple[int, ...]:
        return self.unpacked_shape or tuple(self.tensor.shape)

    @property
    def count(self) -> int:
        return math.prod(self.shape)

    @property
    def is_halved(self) -> bool:
        """Stored as float16 for a kernel that works in float32."""
        return bool(self.coding and self.coding.dtype == "float16" and self.tensor.dtype == torch.float32)

    @property
    def bytes(self) -> int:
        """With the integers packed, whether or not the flow packs them, and the scales."""
        coding = self.coding
        if coding is None or coding.bits is None:
            return self.held or self.count * self.tensor.element_size()
        scales = 0 if coding.scale is None else 4 * coding.scale.numel()
        return -(-self.count * coding.bits // 8) + (
            scales if coding.scale_bytes is None else coding.scale_bytes
        )

    @property
    def held_bytes(self) -> int:
        return self.held or self.bytes

    @property
    def is_plain(self) -> bool:
        """Whether the tensor holds its values as they are applied."""
        extras = self.integers, self.decode, self.row_factor, self.column_factor
        is_scaled = self.coding is not None and self.coding.scale is not None
        return self.tensor.is_floating_point() and not is_scaled and all(each is None for each in extras)

    def times(self, rows: Tensor | None = None, columns: Tensor | None = None) -> "StoredWeight":
        """With a factor for each row of `values()`, and one that broadcasts over them."""
        if rows is not None:
            rows = rows.reshape(-1, 1).expand(self.matrix_shape[0], 1)
        factors = [(self.row_factor, rows), (self.column_factor, columns)]
        rows, columns = (new if old is None else old if new is None else old * new for old, new in factors)
        return replace(self, row_factor=rows, column_factor=columns)

    def values(self) -> Tensor:
        """Real numbers as the layer applies them, one row for each output channel."""
        return WeightRows(self).applied(ALL_ROWS)

    def per_element(self, blocks: Tensor, rows: slice = ALL_ROWS) -> Tensor:
        """A scale or a zero point, so that it broadcasts over these rows of `values()`."""
        blocks, (height, width) = self.by_block(blocks), self.matrix_shape
        if len(blocks) == height:
            blocks = blocks[rows]
        elif len(blocks) > 1:
            blocks = blocks[torch.arange(*rows.indices(height)) // (height // len(blocks))]
        if blocks.shape[1] in (1, width):
            return blocks
        return blocks.repeat_interleave(width // blocks.shape[1], 1)

    def by_block(self, blocks: Tensor) -> Tensor:
        """A scale or a zero point as a matrix, each entry of which serves a rectangle of `values()`."""
        if blocks.numel() == 1 or (self.layout == "out-first" and blocks.numel() == len(blocks)):
            return blocks.reshape(-1, 1) if len(self.shape) > 1 else blocks.reshape(1, -1)
        if blocks.ndim == 2:
            return blocks.T if self.layout == "in-first" else blocks
        for axis, size in enumerate(self.shape):
            if self.layout != "in-first" or axis == 0 or blocks.shape[axis] > 1:
                blocks = blocks.repeat_interleave(size // blocks.shape[axis], axis)
        return self.by_channel(blocks)

    @property
    def matrix_shape(self) -> tuple[int, int]:
        """That of `values()`."""
        shape = self.shape
        if self.layout == "in-first":
            return self.count // shape[-2], shape[-2]
        height = shape[1] * self.groups if self.layout == "transposed-conv" else shape[0] if shape[1:] else 1
        return height, self.count // max(height, 1)

    def by_channel(self, values: Tensor) -> Tensor:
        if self.layout == "in-first":
            return values.mT.flatten(0, -2)
        if self.layout == "transposed-conv":
            values = values.unflatten(0, (self.groups, -1)).transpose(1, 2).flatten(0, 1)
        return values.flatten(1) if values.ndim > 1 else values.reshape(1, -1)

    def as_stored(self, rows: Tensor) -> Tensor:
        """Undoes `by_channel`."""
        shape = self.shape
        if self.layout == "transposed-conv":
            rows = rows.reshape(self.groups, shape[1], -1, *shape[2:]).transpose(1, 2)
        if self.layout == "in-first":
            return rows.reshape(*shape[:-2], shape[-1], shape[-2]).mT
        return rows.reshape(shape)


class WeightRows:
    """Reads a weight some rows at a time, so that a large one is not made float32 as a whole."""

    def __init__(self, weight: StoredWeight) -> None:
        self.weight = weight
        source, self._is_coded = weight.integers, True
        if source is None:
            source = weight.decode() if weight.decode else weight.tensor
            has_scales = weight.coding is not None and weight.coding.scale is not None
            self._is_coded = has_scales and dtype_name(source.dtype) in ("qint8", "quint8")
            if source.is_quantized:
                source = source.int_repr() if self._is_coded else source.dequantize()
        self._matrix = weight.by_channel(source.detach())

    def chunks(self) -> Iterator[slice]:
        height, width = self._matrix.shape
        step = max(_CHUNK // max(width, 1), 1)
        return (slice(start, start + step) for start in range(0, height, step))

    def integers(self, rows: slice) -> Tensor | None:
        """Where the weight holds one for each value."""
        return self._matrix[rows] if self._is_coded and not self._matrix.is_floating_point() else None

    def stored(self, rows: slice) -> Tensor:
        """Real numbers. They may be no copy."""
        weight, coding = self.weight, self.weight.coding
        if not self._is_coded or coding is None or coding.scale is None:
            return real_values(self._matrix[rows])
        values = self._matrix[rows].to(torch.float32, copy=True)
        if coding.zero_point is not None:
            values -= weight.per_element(coding.zero_point, rows)
        return values.mul_(weight.per_element(coding.scale, rows))

    def applied(self, rows: slice) -> Tensor:
        return self.with_factors(self.stored(rows), rows)

    def with_factors(self, values: Tensor, rows: slice) -> Tensor:
        for factor in (self.weight.row_factor, self.weight.column_factor):
            if factor is not None:
                values = values * (factor[rows] if len(factor) > 1 else factor)
        return values


def probe_linear(function: Callable[[Tensor], Any], features: int, dtype: torch.dtype) -> Tensor:
    """The matrix of a linear function, read by passing an identity matrix through it."""
    with torch.no_grad():
        bias = real_values(function(torch.zeros(1, features, dtype=dtype)))
        columns = torch.empty(features, bias.numel())
        for start in range(0, features, _PROBE_ROWS):
            units = torch.zeros(min(_PROBE_ROWS, features - start), features, dtype=dtype)
            units.diagonal(start).fill_(1)
            columns[start : start + _PROBE_ROWS] = real_values(function(units)) - bias
        return columns.T

"""A traced forward pass as plain data. It holds no tensors."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from nsreport.graph import kinds
from nsreport.report.schema import Quantization, Source


class Key(NamedTuple):
    """Finds an op again in a later pass."""

    scope: str
    kind: str
    call: int


@dataclass(frozen=True)
class Scope:
    path: str = ""
    module_class: str = ""
    leaf: bool = False


@dataclass(frozen=True)
class TensorType:
    dtype: str
    shape: tuple[int, ...]
    sparse: bool = False

    @property
    def quantized(self) -> bool:
        return self.dtype.startswith(("qint", "quint"))

    @property
    def real(self) -> bool:
        """Whether it stands for real numbers, and so gets a logger. A sparse tensor is only passed on."""
        return self.quantized or ("float" in self.dtype and not self.sparse)

    def __str__(self) -> str:
        return f"{self.dtype}{list(self.shape)}"


@dataclass(frozen=True)
class Operand:
    """A tensor argument that depends on the model's inputs."""

    argument: str
    index_of_arg: int
    index_within_arg: int
    position: int  # among all the tensors of the call
    producer: int
    type: TensorType


class Channels(NamedTuple):
    axis: int
    scales: tuple[float, ...]
    zero_points: tuple[float, ...]


@dataclass(frozen=True)
class Grid:
    """The values that a quantized activation can take. With no scale, they are chosen at run time."""

    dtype: str
    quant_min: int
    quant_max: int
    scale: float | None = None
    zero_point: int = 0
    per_token: bool = False
    per_channel: bool = False  # calibrated, with a scale for each
    channels: Channels | None = None  # those scales, where they can be read
    group_size: int | None = None
    spares_outliers: bool = False  # large values go round the grid, in float
    pre_scale: tuple[float, ...] = ()  # what the values are multiplied by before they meet the grid
    pre_scale_shape: tuple[int, ...] = ()

    def __post_init__(self) -> None:
        if self.scale is not None and not math.isfinite(self.scale):  # as useless, and JSON can hold it
            object.__setattr__(self, "scale", 0.0)

    @property
    def is_float(self) -> bool:
        """Whether its values are those of a small float, which lie closer together near zero."""
        return self.dtype.startswith("float") and "_e" in self.dtype

    @property
    def is_simple(self) -> bool:
        """Whether all values meet one range, or one for each token or each known channel."""
        return not ((self.per_channel and not self.channels) or self.group_size or self.spares_outliers)

    @property
    def range(self) -> tuple[float, float]:
        scale = self.scale or 0
        return (self.quant_min - self.zero_point) * scale, (self.quant_max - self.zero_point) * scale

    def describe(self) -> Quantization:
        bits = int(self.dtype[5]) if self.is_float else (self.quant_max - self.quant_min).bit_length()
        common = Quantization(
            dtype=self.dtype, granularity="per-token" if self.per_token else "per-tensor", bits=bits
        )
        if self.per_channel:
            return common.replace(
                granularity="per-channel", scale=self.channels and max(self.channels.scales)
            )
        if self.group_size:
            common = common.replace(granularity="per-group", group_size=self.group_size)
        if self.scale is None:
            return common.replace(dynamic=True)
        low, high = self.range
        return common.replace(scale=self.scale, zero_point=self.zero_point, low=low, high=high)


@dataclass(frozen=True)
class Op:
    index: int
    key: Key
    kinds: tuple[str, ...]
    function: str
    scope: Scope
    visit: int  # which call of a module the op ran in
    source: Source | None
    arguments: Mapping[str, object]  # by name; tensors stand there as text
    operands: tuple[Operand, ...]
    declared: str
    results: tuple[TensorType, ...]
    grid: Grid | None = None  # of the result
    input_grid: Grid | None = None  # where the kernel quantizes its own input
    has_weights: bool = False
    quantized_weights: bool = False
    halved_weights: bool = False  # a float32 kernel whose packed weights are float16
    opaque: bool = False

    @property
    def kind(self) -> str:
        return self.kinds[0]

    @cached_property
    def result(self) -> TensorType:
        """The first real-valued result, if there is one."""
        return next((result for result in self.results if result.real), self.results[0])

    @cached_property
    def real_operands(self) -> tuple[Operand, ...]:
        return tuple(operand for operand in self.operands if operand.type.real)

    @property
    def routes(self) -> bool:
        """Whether it chooses indices by comparing real values."""
        chooses = self.kind in kinds.ROUTING and self.results[-1].dtype == "int64"
        return chooses and bool(self.real_operands)

    @cached_property
    def computes(self) -> bool:
        return self.kind not in kinds.GLUE and self.kind != "input" and self.result.real


@dataclass(frozen=True)
class Graph:
    ops: tuple[Op, ...]
    outputs: frozenset[int]
    path: tuple[Key, ...]  # every call that gave a tensor, those on weights included


def same_shape(left: Sequence[int], right: Sequence[int]) -> bool:
    """Equal but for merged leading axes, as after `addmm`."""
    return math.prod(left) == math.prod(right) and tuple(left[-1:]) == tuple(right[-1:])

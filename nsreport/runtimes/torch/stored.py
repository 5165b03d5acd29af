"""The weights that an op really gets, in whatever form they are stored."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal

import torch
import torch.nn.functional as F
from torch import Tensor

from nsreport.graph import kinds
from nsreport.inputs.nests import tensors_in
from nsreport.runtimes.tensors import dtype_name, real_values
from nsreport.runtimes.torch.coding import Coding, coding_of, is_subclass

_PROBE_ROWS = 512


@dataclass(frozen=True)
class Origin:
    """What is known of a tensor that does not depend on the inputs."""

    name: str = ""
    learned: bool = False
    coding: Coding | None = None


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
            return values.T
        if self.layout == "transposed-conv":
            values = values.unflatten(0, (self.groups, -1)).transpose(1, 2).flatten(0, 1)
        return values.reshape(len(values), -1) if values.ndim > 1 else values.reshape(1, -1)

    def as_stored(self, rows: Tensor) -> Tensor:
        """Undoes `by_channel`."""
        shape = self.tensor.shape
        if self.layout == "transposed-conv":
            rows = rows.reshape(self.groups, shape[1], -1, *shape[2:]).transpose(1, 2)
        return (rows.T if self.layout == "in-first" else rows).reshape(shape)


def probe_linear(function: Callable[[Tensor], Any], features: int, dtype: torch.dtype) -> Tensor:
    """The matrix of a linear function, read by passing an identity matrix through it."""
    with torch.no_grad():
        bias = function(torch.zeros(1, features, dtype=dtype)).float()
        identity = torch.eye(features, dtype=dtype)
        return torch.cat([function(rows).float() - bias for rows in identity.split(_PROBE_ROWS)]).T


def unpack(packed: Any) -> tuple[list[Tensor], list[Tensor]]:
    """The weights and the biases inside a packed parameter."""
    name = packed._type().name()
    if name == "CellParamsBase":
        _, biases, _, _, matrices = packed.__getstate__()[0]
        return [unpack(matrix)[0][0] for matrix in matrices], list(biases)
    if name == "EmbeddingPackedParamsBase":
        return [torch.ops.quantized.embedding_bag_unpack(packed)], []
    if name.startswith("Conv"):
        weight, bias = packed.unpack()
    elif name == "LinearPackedParamsBase":
        weight, bias = packed.__getstate__()[0][:2]
    else:
        return [], []
    return [weight], tensors_in(bias)


def packed_in(value: Any) -> Iterator[Any]:
    if isinstance(value, torch.ScriptObject):
        yield value
    elif isinstance(value, (tuple, list)):
        for item in value:
            yield from packed_in(item)


def find_weights(
    kind: str,
    function: str,
    arguments: Mapping[str, Any],
    origin_of: Callable[[Tensor], Origin | None],
    unpacked: Callable[[Any], list[Tensor]],
) -> list[StoredWeight]:
    """The weights among an op's arguments, in a fixed order. Biases are not among them."""
    found = []
    groups = arguments.get("groups", 1)
    for argument, value in arguments.items():
        for packed in packed_in(value):
            groups = packed.groups() if kind == "conv" else 1
            # A packed weight that comes back as float was stored in half precision.
            found += [StoredWeight("", w, coding_of(w) or Coding("float16")) for w in unpacked(packed)]
        for tensor in tensors_in(value):
            origin = origin_of(tensor)
            if origin and _is_weight(kind, argument, tensor, origin):
                halved = Coding(dtype_name(tensor.dtype)) if tensor.element_size() == 2 else None
                found.append(StoredWeight(origin.name, tensor, origin.coding or halved))
    if kind == "conv" and ("transpose" in function or arguments.get("transposed")):
        return [replace(weight, layout="transposed-conv", groups=groups) for weight in found]
    if kind == "linear" and "linear" not in function:
        return [replace(weight, layout="in-first") for weight in found]
    return found


def _is_weight(kind: str, argument: str, tensor: Tensor, origin: Origin) -> bool:
    if not (tensor.is_floating_point() or tensor.is_quantized or origin.coding) or tensor.is_sparse:
        return False
    if kind in kinds.NORMS or kind.startswith("embedding"):
        return argument == "weight"
    if kind in kinds.RECURRENT:
        return tensor.ndim == 2 and argument not in ("input", "data", "hx")
    if kind in kinds.MATRIX:
        return tensor.ndim >= 2 and argument in ("weight", "mat2", "other")
    return origin.learned and sum(size > 1 for size in tensor.shape) >= 2


def channel_factor(
    kind: str, arguments: Mapping[str, Any], is_static: Callable[[Any], bool]
) -> Tensor | None:
    """What an op multiplies each channel by, if a quantizer could fold it into the weights before it."""
    if kind == "batch_norm":
        variance = arguments.get("running_var", arguments.get("var"))
        if variance is None:
            return None
        gain = 1 if arguments.get("weight") is None else arguments["weight"].detach().float()
        return torch.as_tensor(gain / (variance.float() + arguments["eps"]).sqrt())
    constants = [value for value in list(arguments.values())[:2] if is_static(value)]
    if kind not in ("mul", "div") or len(constants) != 1 or torch.as_tensor(constants[0]).squeeze().ndim > 1:
        return None
    factor = real_values(torch.as_tensor(constants[0]).detach()).flatten()
    return factor if kind == "mul" else 1 / factor

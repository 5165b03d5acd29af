"""The weights that an op really gets, in whatever form they are stored."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from nsreport.graph import kinds
from nsreport.graph.nests import tensors_in
from nsreport.graph.tensors import dtype_name, real_values
from nsreport.graph.weights import UNKNOWN, Coding, StoredWeight, bytes_in
from nsreport.runtimes.torch.quantization.coding import coding_of, library_weight


@dataclass(frozen=True)
class Origin:
    """What is known of a tensor that does not depend on the inputs."""

    name: str = ""
    learned: bool = False
    coding: Coding | None = None
    element_bytes: float | None = None
    """What the model holds for each of its elements."""


def inherited_coding(
    kind: str, origin: Origin, source: Tensor, result: Tensor, is_first: bool
) -> Coding | None:
    """That of a tensor which an op computes from a stored one. `is_first` if that is its first argument."""
    if origin.coding is None:
        is_rounded = kind == "round" and origin.learned
        is_unpacked = "rshift" in kind or "right_shift" in kind
        return Coding(UNKNOWN) if is_rounded or (is_unpacked and origin.name and source.ndim > 1) else None
    if kind in kinds.TRANSPARENT and source.shape == result.shape:
        return origin.coding
    keeps_numbers = kind in kinds.AFFINE or (kind in kinds.GLUE and is_first)
    if keeps_numbers and result.numel() <= source.numel():
        size = origin.coding.scale_bytes and origin.coding.scale_bytes * result.numel() // source.numel()
        return Coding(origin.coding.dtype, narrowed_bits=origin.coding.narrowed_bits, scale_bytes=size)
    return Coding(UNKNOWN)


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
                found.append(_weight(tensor, origin))
    if kind == "conv" and ("transpose" in function or arguments.get("transposed")):
        return [replace(weight, layout="transposed-conv", groups=groups) for weight in found]
    if kind == "grouped_linear":
        return [replace(weight, layout="in-first") for weight in found]
    if kind == "linear" and "linear" not in function:
        alpha = None if arguments.get("alpha", 1) == 1 else torch.tensor(float(arguments["alpha"]))
        return [replace(weight, layout="in-first").times(alpha) for weight in found]
    return found


def find_gain(
    arguments: Mapping[str, Any], origin_of: Callable[[Tensor], Origin | None]
) -> StoredWeight | None:
    """The learned vector among a product's arguments."""
    vectors = ((each, origin_of(each)) for each in tensors_in(arguments) if each.ndim == 1)
    return next((StoredWeight(o.name, each, None) for each, o in vectors if o and o.learned), None)


def _weight(tensor: Tensor, origin: Origin) -> StoredWeight:
    if weight := library_weight(tensor):
        return replace(weight, name=origin.name)
    coding = origin.coding
    if coding is None:
        return with_cast(StoredWeight(origin.name, tensor, None))
    held = origin.element_bytes and round(origin.element_bytes * tensor.numel()) + bytes_in(coding.scale)
    return StoredWeight(origin.name, tensor, coding, held=int(held) if held else None)


def with_cast(weight: StoredWeight) -> StoredWeight:
    """Half precision is a coding too."""
    is_cast = weight.coding is None and weight.tensor.element_size() == 2
    return replace(weight, coding=Coding(dtype_name(weight.tensor.dtype))) if is_cast else weight


def _is_weight(kind: str, argument: str, tensor: Tensor, origin: Origin) -> bool:
    if not (tensor.is_floating_point() or tensor.is_quantized or origin.coding) or tensor.is_sparse:
        return False
    if kind in kinds.NORMS or kind.startswith("embedding"):
        return argument == "weight"
    if kind in kinds.RECURRENT:
        return tensor.ndim == 2 and argument not in ("input", "data", "hx")
    if kind in kinds.MATRIX:
        return tensor.ndim >= 2 and argument in ("weight", "mat2", "mat_b", "other")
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

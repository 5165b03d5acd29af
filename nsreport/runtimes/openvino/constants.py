"""The real numbers that a model's constant tensors stand for, and how they are stored."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import openvino
import openvino.opset13 as opset
import torch
from torch import Tensor

from nsreport.graph.weights import Coding
from nsreport.runtimes.graphs.decoded import Decoded, floats

_NAMES = {
    "f16": "float16",
    "bf16": "bfloat16",
    "f8e4m3": "float8_e4m3fn",
    "f8e5m2": "float8_e5m2",
    "f4e2m1": "float4_e2m1",
}
_IN_NUMPY = ("f32", "f16", "i8", "u8", "i32", "i64")


def decoded(port: Any) -> Decoded:
    """NNCF writes a weight as levels, then `Convert`, `Subtract`, `Multiply` and `Reshape`."""
    node = port.get_node()
    kind, inputs = node.get_type_name(), node.input_values()
    if kind == "Constant":
        dtype = _stored_type(port.get_element_type())
        return Decoded(values_of(port), Coding(dtype, scale_bytes=0) if dtype else None)
    if kind == "FakeQuantize":
        return _rounded(values_of(port), node)
    if kind in ("Multiply", "Add"):
        inputs.sort(key=lambda each: -_count(each))
    first = decoded(inputs[0])
    coding = first.coding
    if kind == "Convert":
        return first
    if kind == "Transpose":
        order = [int(axis) for axis in values_of(inputs[1])] or [*range(first.values.ndim)][::-1]
        return first.rearranged(lambda tensor: tensor.permute(order))
    if kind == "Reshape":
        return _reshaped(first, list(port.get_shape()))
    if kind in ("Subtract", "Multiply") and coding and coding.is_narrow and _count(inputs[0]) == _count(port):
        other = decoded(inputs[1]).values
        other = other.reshape(*[1] * (first.values.ndim - other.ndim), *other.shape)
        coding = replace(coding, scale_bytes=(coding.scale_bytes or 0) + _stored_bytes(inputs[1]))
        if kind == "Subtract" and coding.scale is None:
            return Decoded(first.values.sub_(other), replace(coding, zero_point=other))
        if kind == "Multiply" and coding.scale is None:
            zero_point = torch.zeros(()) if coding.zero_point is None else coding.zero_point
            scale, zero_point = torch.broadcast_tensors(other, zero_point)
            return Decoded(first.values.mul_(other), replace(coding, scale=scale, zero_point=zero_point))
    if kind == "Gather" and _count(inputs[1]) > _count(inputs[0]):  # a codebook
        bits = origin(inputs[1]).get_element_type().bitwidth
        return Decoded(values_of(port), Coding(f"codebook{bits}", scale_bytes=_stored_bytes(inputs[0])))
    return first.unscaled(values_of(port))


def values_of(port: Any) -> Tensor:
    node = port.get_node()
    if node.get_type_name() == "Constant" and port.get_element_type().get_type_name() in _IN_NUMPY:
        return floats(node.data)
    result = openvino.Tensor(openvino.Type.f32, port.get_shape())
    openvino.Model([opset.convert(port, "f32")], []).evaluate([result], [])
    return floats(result.data)


def origin(port: Any) -> Any:
    """The largest `Constant` that the tensor is made of."""
    node = port.get_node()
    return node if node.get_type_name() == "Constant" else origin(max(node.input_values(), key=_count))


def _count(port: Any) -> int:
    shape = port.get_partial_shape()
    return torch.Size(shape.to_shape()).numel() if shape.is_static else 0


def _stored_bytes(port: Any) -> int:
    return int(origin(port).get_byte_size())


def _stored_type(kind: Any) -> str | None:
    name = kind.get_type_name()
    if name[0] in "iu" and kind.bitwidth <= 16:
        return f"{'u' * (name[0] == 'u')}int{kind.bitwidth}"
    return "nf4" if name == "nf4" else _NAMES.get(name)


def _rounded(values: Tensor, node: Any) -> Decoded:
    """A float weight that the runtime rounds as it loads it."""
    levels = node.get_attributes()["levels"]
    low, high = (values_of(node.input_value(at)) for at in (3, 4))
    scale = ((high - low) / (levels - 1)).reshape(*[1] * (values.ndim - low.ndim), *low.shape)
    bits = (levels - 1).bit_length()
    zero_point = (-low / scale).round().nan_to_num() - levels // 2
    return Decoded(
        values,
        Coding("int8" if bits <= 8 else "int16", scale, zero_point, narrowed_bits=bits if bits < 8 else None),
    )


def _reshaped(stored: Decoded, shape: Sequence[int]) -> Decoded:
    """Groups are an axis of their own, until a reshape joins it with the next."""
    old, scale = stored.values.shape, stored.coding and stored.coding.scale
    for at in range(len(old) - 1) if isinstance(scale, Tensor) else ():
        assert isinstance(scale, Tensor)
        is_blocks = scale.shape[at + 1] == 1 or scale.shape[at] == old[at]
        if is_blocks and [*old[:at], old[at] * old[at + 1], *old[at + 2 :]] == list(shape):
            return stored.rearranged(lambda tensor, at=at: tensor.flatten(at, at + 1))  # type: ignore[misc]
    return stored if list(old) == list(shape) else stored.unscaled(stored.values.reshape(shape))


def without_groups(stored: Decoded) -> Decoded:
    """A grouped convolution's weight, as PyTorch lays it out."""
    groups, rows, *rest = stored.values.shape
    return _reshaped(stored, [groups * rows, *rest])

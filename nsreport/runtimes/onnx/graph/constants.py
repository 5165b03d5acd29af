"""The tensors of a file that no input reaches, and the real numbers that they stand for."""

import re
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from onnx import NodeProto, TensorProto, helper, numpy_helper
from torch import Tensor

from nsreport.graph.weights import Coding
from nsreport.runtimes.graphs.decoded import Decoded, floats
from nsreport.runtimes.onnx.graph.nodes import attribute, input_at, inputs_of, outputs_of, type_name
from nsreport.runtimes.onnx.sessions import SessionBuilder

_RANDOM = ("Random", "Bernoulli", "Multinomial")
_RESHAPES = {"Identity", "Reshape", "Transpose", "Flatten", "Squeeze", "Unsqueeze"}
# These give all of their first input, in another shape or type.
_VIEWS = _RESHAPES | {"Cast", "QuantizeLinear", "DequantizeLinear"}
# These give numbers of their first input's type.
_MOVES = _RESHAPES | {"Slice", "Split", "Gather", "Concat"}


class Constants:
    def __init__(self, builder: SessionBuilder) -> None:
        self._builder = builder
        self._producers: dict[str, NodeProto] = {}
        self.nodes: list[NodeProto] = []
        for node in builder.nodes:
            if not node.op_type.startswith(_RANDOM) and all(name in self for name in inputs_of(node)):
                self.nodes.append(node)
                self._producers |= dict.fromkeys(outputs_of(node), node)

    def __contains__(self, name: str) -> bool:
        return name in self._builder.initializers or name in self._producers

    def array(self, name: str) -> Any:
        tensor, node = self._builder.initializers.get(name), self._producers.get(name)
        if node is not None and node.op_type == "Identity":
            return self.array(node.input[0])
        if node is not None and node.op_type == "Constant":
            tensor = attribute(node, "value")
        if tensor is None:
            return self._builder.part(self.nodes, {}, [name]).run(None, {})[0]
        if tensor.data_location == TensorProto.EXTERNAL:  # reading would put the data into the model
            tensor = TensorProto.FromString(tensor.SerializeToString())
            self._builder.file.load(tensor)
        return numpy_helper.to_array(tensor)

    def origin(self, name: str) -> str:
        """The tensor that the file stores for this one. Layers that share it share its bytes."""
        node = self._producers.get(name)
        return self.origin(node.input[0]) if node is not None and node.op_type in _VIEWS else name

    def bytes_of(self, *names: str) -> int:
        """What these take in the file. An input that is left out takes nothing."""
        arrays = (self.array(self.origin(name)) for name in names if name)
        return sum(-(-array.size * _bits(array.dtype) // 8) for array in arrays)

    def stored_type(self, node: NodeProto, zero_point: str) -> str | None:
        """Of the levels that the node writes or reads with this zero point, if the node tells."""
        if zero_point:
            return str(self.array(zero_point).dtype.name)
        if node.op_type != "QuantizeLinear":
            return None
        return type_name(attribute(node, "output_dtype") or TensorProto.UINT8)

    def is_coded(self, name: str) -> bool:
        """Whether the constant has been through integers."""
        node = self._producers.get(name)
        return node is not None and (
            node.op_type == "DequantizeLinear" or any(map(self.is_coded, node.input))
        )

    def decoded(self, name: str) -> Decoded:
        node = self._producers.get(name)
        op_type = None if node is None else node.op_type
        if node is None or op_type == "Constant":
            array = self.array(name)
            if array.dtype == np.float16:
                return Decoded(torch.from_numpy(array.copy()), Coding("float16"))
            return Decoded(floats(array), Coding("bfloat16") if array.dtype.name == "bfloat16" else None)
        if op_type == "DequantizeLinear":
            axis, block = attribute(node, "axis", 1), attribute(node, "block_size", 0)
            return self.dequantized(node.input[0], node.input[1], input_at(node, 2), axis, block)
        if op_type == "Transpose":
            order = attribute(node, "perm")
            return self.decoded(node.input[0]).rearranged(
                lambda t: t.permute(order or [*range(t.ndim)][::-1])
            )
        if op_type in ("Identity", "Cast"):
            inner = self.decoded(node.input[0])
            if attribute(node, "to") == TensorProto.FLOAT16 and not inner.coding:
                return Decoded(inner.values.half(), Coding("float16"))
            return Decoded(inner.values.float(), inner.coding) if op_type == "Cast" else inner
        values = floats(self.array(name))
        # After any other op, one scale for the whole still holds, and several do not.
        inner = next((self.decoded(each) for each in node.input if self.is_coded(each)), Decoded(values))
        coding = inner.coding
        if coding and coding.scale is not None and coding.scale.numel() == 1 and op_type == "Reshape":
            return Decoded(values, Decoded(coding.scale, coding).rearranged(_with_axes(values.ndim)).coding)
        return inner.unscaled(values)

    def dequantized(self, name: str, scale: str, zero_point: str, axis: int, block: int = 0) -> Decoded:
        levels, dtype = self._levels(name)
        parts = [floats(self.array(each)) if each else None for each in (scale, zero_point)]
        decoded = from_levels(levels, dtype, parts[0], parts[1], axis, block)
        return decoded.with_scale_bytes(self.bytes_of(scale, zero_point))

    def _levels(self, name: str) -> tuple[Tensor, str]:
        source, node = name, self._producers.get(name)
        while node is not None and node.op_type in _MOVES:
            source, node = node.input[0], self._producers.get(node.input[0])
        # A file from quantization-aware training keeps float weights.
        if node is not None and node.op_type == "QuantizeLinear":
            dtype = str(self.stored_type(node, input_at(node, 2)))
        else:
            array = self.array(source)
            dtype = array.dtype.name
            if source == name:
                return floats(array), dtype
        # A session cannot hand 4-bit results to NumPy.
        cast = helper.make_node("Cast", [name], [f"{name}/levels"], to=TensorProto.FLOAT)
        return floats(self._builder.part([*self.nodes, cast], {}, cast.output).run(None, {})[0]), dtype


def from_levels(
    levels: Tensor, dtype: str, scale: Tensor | None, zero_point: Tensor | None, axis: int, block: int = 0
) -> Decoded:
    """Overwrites `levels`."""
    parts = [
        torch.ones(()) if scale is None else scale,
        torch.zeros(()) if zero_point is None else zero_point,
    ]
    if not block:
        along = [-1 if levels.ndim and each == axis % levels.ndim else 1 for each in range(levels.ndim)]
        parts = [part.reshape(along) for part in parts]
    scale, zero_point = torch.broadcast_tensors(*parts)
    if not block:
        return Decoded(levels.sub_(zero_point).mul_(scale), Coding(dtype, scale, zero_point))
    length = levels.shape[axis]
    steps, zeros = (t.repeat_interleave(block, axis).narrow(axis, 0, length) for t in (scale, zero_point))
    is_even = length % block == 0 or length < block
    return Decoded(
        levels.sub_(zeros).mul_(steps), Coding(dtype, scale, zero_point) if is_even else Coding(dtype)
    )


def _bits(dtype: Any) -> int:
    """NumPy gives a whole byte to a type of four bits."""
    digits = re.search(r"\d+", dtype.name)
    return int(digits[0]) if digits else 8


def _with_axes(count: int) -> Callable[[Tensor], Tensor]:
    return lambda tensor: tensor.reshape([1] * count)

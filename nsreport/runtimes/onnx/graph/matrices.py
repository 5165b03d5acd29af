"""The weights of a file's nodes as real numbers, laid out as PyTorch lays them out."""

import math

import numpy as np
import torch
from onnx import NodeProto
from torch import Tensor

from nsreport.graph.weights import Coding, StoredWeight
from nsreport.runtimes.graphs.decoded import Decoded, by_direction, floats
from nsreport.runtimes.onnx.graph.constants import Constants, from_levels
from nsreport.runtimes.onnx.graph.nodes import attribute, input_at
from nsreport.runtimes.onnx.graph.operators import kind_of, weight_position
from nsreport.runtimes.onnx.sessions import SessionBuilder

# For each of PyTorch's gates, its place in ONNX's order.
_GATES = {"lstm": [0, 2, 3, 1], "gru": [1, 0, 2], "rnn": [0]}
# The inputs that hold the second factor's scale and zero point.
_SCALES = {
    "QLinearConv": (4, 5),
    "QLinearMatMul": (4, 5),
    "QGemm": (4, 5),
    "MatMulIntegerToFloat": (3, 5),
    "DynamicQuantizeMatMul": (2, 3),
}


class WeightReader:
    def __init__(self, builder: SessionBuilder, constants: Constants) -> None:
        self._builder, self._constants = builder, constants

    def product(self, node: NodeProto, scale: str = "") -> StoredWeight | None:
        """`scale` is that of an integer product, which a later node applies."""
        name, constants = node.input[weight_position(node)], self._constants
        if name not in constants:
            return None
        origin = constants.origin(name)
        if node.op_type == "MatMulNBits":
            return self._unpacked(node).named(origin)
        if node.op_type == "MatMulBnb4":
            rows = self._probed(node, np.eye(attribute(node, "K"), dtype=np.float32))
            dtype = "nf4" if attribute(node, "quant_type") else "fp4"
            return StoredWeight(origin, rows.T, Coding(dtype, scale_bytes=constants.bytes_of(node.input[2])))
        is_conv = kind_of(node) == "conv"
        is_out_first = is_conv or bool(attribute(node, "transB"))
        axis = 0 if is_out_first else 1
        if node.op_type in _SCALES:
            scale, zero_point = (input_at(node, at) for at in _SCALES[node.op_type])
            decoded = constants.dequantized(name, scale, zero_point, axis)
        elif scale:
            decoded = constants.dequantized(name, scale, input_at(node, 3), axis)
        else:
            decoded = constants.decoded(name)
        if node.op_type.endswith("ConvTranspose"):
            groups = attribute(node, "group", 1)
            return StoredWeight(origin, decoded.values, decoded.coding, "transposed-conv", groups)
        if not is_conv and decoded.values.ndim != 2:
            return None
        decoded = decoded.times(attribute(node, "alpha", 1))
        return (decoded if is_out_first else decoded.rearranged(torch.t)).named(origin)

    def bias(self, node: NodeProto, name: str) -> Tensor | None:
        """Zero for a node without one, and None if it cannot be read."""
        constants, is_int32 = self._constants, node.op_type in ("QLinearConv", "QGemm")
        if not name:
            return torch.zeros(1)
        parts = (name, node.input[1], node.input[4]) if is_int32 else (name,)
        is_plain = attribute(node, "beta", 1) == 1 and not node.op_type.endswith("Integer")
        if not is_plain or not all(part in constants for part in parts):
            return None
        if not is_int32:
            return constants.decoded(name).values.float()
        # Its unit is the input's scale times the weight's, and QGemm's `alpha` scales it too.
        bias, input_scale, weight_scale = (floats(constants.array(part)).flatten() for part in parts)
        return bias * input_scale * weight_scale * float(attribute(node, "alpha", 1))

    def table(self, node: NodeProto, scale: str, zero_point: str) -> StoredWeight | None:
        """An embedding's. A table of integers has the scale with which its rows are read."""
        name, constants = node.input[0], self._constants
        if name not in constants or attribute(node, "axis", 0) or attribute(node, "gather_axis", 0):
            return None
        if node.op_type == "GatherBlockQuantized":
            return self._gathered(node).named(constants.origin(name))
        is_integer = not constants.is_coded(name) and constants.array(name).dtype.kind in "iub"
        if is_integer and not scale:
            return None
        decoded = constants.dequantized(name, scale, zero_point, 0) if is_integer else constants.decoded(name)
        return decoded.named(constants.origin(name)) if decoded.values.ndim == 2 else None

    def recurrent(self, node: NodeProto) -> list[StoredWeight]:
        if not all(name in self._constants for name in node.input[1:3]):
            return []
        both = [(node.input[1 + number], self._gate_matrices(node, number)) for number in (0, 1)]
        return by_direction(both, _GATES[kind_of(node)])

    def _gate_matrices(self, node: NodeProto, number: int) -> Decoded:
        """By direction, gate and input."""
        name, constants = node.input[1 + number], self._constants
        if node.op_type != "DynamicQuantizeLSTM":
            return constants.decoded(name)
        array = constants.array(name)
        levels = floats(array).transpose(1, 2)
        parts = (floats(constants.array(node.input[at + 2 * number])) for at in (8, 9))
        scale, zero_point = (part.reshape(len(levels) if part.numel() > 1 else 1, -1, 1) for part in parts)
        size = constants.bytes_of(*node.input[8 + 2 * number : 10 + 2 * number])
        coding = Coding(array.dtype.name, scale, zero_point, scale_bytes=size)
        return Decoded((levels - zero_point) * scale, coding)

    def _gathered(self, node: NodeProto) -> Decoded:
        """A table in blocks. Its levels and zero points have four bits each, or are packed into bytes."""
        constants, zeros = self._constants, input_at(node, 3)
        bits, block = attribute(node, "bits", 4), attribute(node, "block_size", 128)
        scale = floats(constants.array(node.input[2]))
        axis = attribute(node, "quantize_axis", 1) % scale.ndim
        rows = self._probed(node, np.arange(len(scale if axis else constants.array(node.input[0]))), 1)
        dtype, zero_point = f"int{bits}", None
        if zeros and (array := constants.array(zeros)).dtype.name == "uint8":
            fields = _fields(array, scale[..., 0].numel(), bits)
            dtype, zero_point = f"uint{bits}", fields[:, : scale.shape[-1]].reshape(scale.shape)
        elif zeros:
            dtype, zero_point = array.dtype.name, floats(array)
        is_even = rows.shape[axis] % block == 0 or rows.shape[axis] < block
        coding = Coding(dtype, scale, zero_point) if is_even else Coding(dtype)
        return Decoded(rows, coding).with_scale_bytes(constants.bytes_of(node.input[2], zeros))

    def _unpacked(self, node: NodeProto) -> Decoded:
        rows, columns, bits, block = (attribute(node, name, 4) for name in ("N", "K", "bits", "block_size"))
        packed, scales, zeros, groups = (
            self._constants.array(name) if (name := input_at(node, at)) else None for at in range(1, 5)
        )
        levels, scale = _fields(packed, rows, bits)[:, :columns], floats(scales).reshape(rows, -1)
        if zeros is None:
            levels, zero_point, dtype = levels - 2 ** (bits - 1), None, f"int{bits}"
        else:
            is_packed = zeros.dtype == np.uint8
            zero_point = _fields(zeros, rows, bits) if is_packed else floats(zeros).reshape(rows, -1)
            zero_point, dtype = zero_point[:, : scale.shape[1]], f"uint{bits}"
        padding = np.asarray(packed).size - math.ceil(rows * columns * bits / 8)
        size = padding + self._constants.bytes_of(*node.input[2:5])
        if groups is None:
            return from_levels(levels, dtype, scale, zero_point, 1, block).with_scale_bytes(size)
        chosen = torch.from_numpy(groups[:columns].astype(np.int64))
        centred = levels if zero_point is None else levels - zero_point[:, chosen]
        return Decoded(centred * scale[:, chosen], Coding(dtype, scale_bytes=size))

    def _probed(self, node: NodeProto, values: object, position: int = 0) -> Tensor:
        """What the node itself makes of these values."""
        given = {node.input[position]: values}
        session = self._builder.part([*self._constants.nodes, node], given, node.output[:1])
        return floats(session.run(None, given)[0])


def _fields(packed: object, rows: int, bits: int) -> Tensor:
    """Each byte's fields, the lowest bits first."""
    octets = np.asarray(packed).reshape(rows, -1, 1)
    return floats((octets >> np.arange(0, 8, bits, dtype=np.uint8)) & (2**bits - 1)).flatten(1)

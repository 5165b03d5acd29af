"""Moves integers between int8 and uint8. That keeps their values, and chooses the kernel that takes them.

On x86, ONNX Runtime multiplies uint8 activations by int8 weights. Without VNNI, it sums each two such
products in 16 bits, which can overflow.
"""

import platform
from collections.abc import Sequence

import numpy as np
from onnx import NodeProto

from nsreport.runtimes.onnx.graph.lifting import FileGraph
from nsreport.runtimes.onnx.graph.nodes import input_at, readers_in

# For each integer kernel, the inputs that hold a weight and its zero point.
_WEIGHT_PLACES = {
    **dict.fromkeys(("QLinearConv", "QLinearMatMul", "QGemm"), ((3, 5),)),
    **dict.fromkeys(("MatMulInteger", "ConvInteger", "DynamicQuantizeMatMul"), ((1, 3),)),
    "MatMulIntegerToFloat": ((1, 5),),
    "DynamicQuantizeLSTM": ((1, 9), (2, 11)),
}


def with_unsigned_activations(file: FileGraph) -> list[NodeProto]:
    """As the plain session has them. It leaves a tapped tensor signed, and then runs float kernels on it."""
    nodes = file.builder.nodes
    if platform.machine().lower() not in ("x86_64", "amd64"):
        return nodes
    readers, unsigned = readers_in(nodes), set()
    for node in nodes:
        name = node.output[0]
        if node.op_type == "QuantizeLinear" and name in file.written and name not in file.builder.outputs:
            steps = [each for each in readers[name] if each.op_type == "DequantizeLinear"]
            uses = sum(len(readers[k.output[0]]) + (k.output[0] in file.builder.outputs) for k in steps)
            is_pair = len(steps) == len(readers[name]) == uses == 1
            if is_pair and file.written[name].dtype == "int8" and input_at(node, 2) and input_at(steps[0], 2):
                unsigned |= {id(node), id(steps[0])}
    return [_unsigned(file, node, [2]) if id(node) in unsigned else node for node in nodes]


def with_unsigned_weights(file: FileGraph, nodes: Sequence[NodeProto], among: set[str]) -> list[NodeProto]:
    """Those nodes that give one of these tensors then take kernels that cannot overflow."""
    changed = []
    for node in nodes:
        places = _WEIGHT_PLACES.get(node.op_type, ()) if node.output[0] in among else ()
        for weight, zero_point in places:
            name = node.input[weight]
            if name in file.constants and file.constants.array(name).dtype == np.int8:
                node = _unsigned(file, node, [weight, zero_point])
        changed.append(node)
    return changed


def _unsigned(file: FileGraph, node: NodeProto, positions: Sequence[int]) -> NodeProto:
    copy = NodeProto.FromString(node.SerializeToString())
    copy.input.extend([""] * (max(positions) + 1 - len(copy.input)))
    for at in positions:
        name = f"{copy.input[at]}/unsigned"
        if name not in file.builder.initializers:
            signed = file.constants.array(copy.input[at]) if copy.input[at] else np.zeros(())
            file.builder.add_constant(name, np.asarray(signed.astype(np.int16) + 128, np.uint8))
        copy.input[at] = name
    return copy

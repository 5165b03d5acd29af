"""What each of a file's nodes adds to its channels, as real numbers."""

import torch
from torch import Tensor

from nsreport.graph.ops import Graph, Op
from nsreport.runtimes.graphs.decoded import floats
from nsreport.runtimes.onnx.graph.lifting import FileGraph
from nsreport.runtimes.onnx.graph.nodes import attribute, input_at
from nsreport.runtimes.onnx.graph.operations import Operation


def channel_offsets(file: FileGraph, graph: Graph) -> dict[int, Tensor]:
    """Zero for a node without a bias. One whose bias cannot be read is left out."""
    found = ((op.index, _offset(file, op, each)) for op, each in zip(graph.ops, file.operations, strict=True))
    return {
        index: offset.flatten() for index, offset in found if offset is not None and offset.squeeze().ndim < 2
    }


def _offset(file: FileGraph, op: Op, operation: Operation) -> Tensor | None:
    node, names = operation.node, file.constant_inputs(operation)
    if node is None or not op.result.real:
        return None
    if op.kind == "add" and len(names) == 1 and not op.has_weights:
        return file.constant(operation, names[0]).tensor.float()
    if op.kind == "batch_norm" and len(names) == 4:
        gain, shift, mean, variance = (file.constant(operation, name).tensor.float() for name in names)
        return shift - mean * gain / torch.sqrt(variance + attribute(node, "epsilon", 1e-5))
    if op.kind not in ("conv", "linear", "layer_norm") or attribute(node, "beta", 1) != 1:
        return None
    name = input_at(node, 2) if op.kind == "layer_norm" else operation.bias
    if not name:
        return torch.zeros(1)
    if name not in file.constants or node.op_type.endswith("Integer"):
        return None
    if node.op_type not in ("QLinearConv", "QGemm"):
        return file.constants.decoded(name).values.float()
    # These hold int32 in units of the input's scale times the weight's, and QGemm's `alpha` scales it too.
    parts = (name, node.input[1], node.input[4])
    if not all(part in file.constants for part in parts):
        return None
    bias, input_scale, weight_scale = (floats(file.constants.array(part)).flatten() for part in parts)
    return bias * input_scale * weight_scale * attribute(node, "alpha", 1)  # type: ignore[no-any-return]

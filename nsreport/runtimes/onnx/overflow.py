"""Holds ONNX Runtime's integer kernels against exact arithmetic on the same operands."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import onnxruntime
from onnx import NodeProto, TensorProto, helper, numpy_helper

from nsreport.graph import kinds
from nsreport.graph.differences import energy
from nsreport.graph.tensors import real_values
from nsreport.graph.trace import Trace
from nsreport.matching.layers import Pair
from nsreport.matching.wiring import Wiring
from nsreport.runtimes.onnx.graph.lifting import FileGraph
from nsreport.runtimes.onnx.signedness import with_unsigned_weights

# Two products of 255 and this still fit in 16 bits.
_SAFE_LEVEL = 64


@dataclass(frozen=True)
class RiskyKernel:
    input: str
    output: str
    inner: frozenset[str]
    step: float | None


def risky_kernel(pair: Pair, traced: Trace, wiring: Wiring, file: FileGraph) -> RiskyKernel | None:
    """None unless the layer's weights use all 8 bits, on a CPU that overflows on those."""
    chain = pair.candidate
    if not chain.ops or chain.ops[0].kind not in ("conv", "linear") or len(chain.ops[0].operands) != 1:
        return None
    base = chain.ops[0]
    for weight in traced.weights.get(base.index, ())[:1]:
        coding = weight.coding
        if coding is None or coding.dtype != "int8" or coding.scale is None or not _cpu_overflows():
            return None
        levels = weight.values() / weight.per_element(coding.scale)
        if levels.abs_().nan_to_num_(0, 0, 0).max() <= _SAFE_LEVEL + 0.5:
            return None
        producer = wiring.ops[base.operands[0].producer]
        # The integers are tapped, since a tap on their real values would take the kernel apart.
        reader = producer if producer.kind == "dequantize" and not base.input_grid else base
        name = file.inputs_of(reader)[0]
        if (base.input_grid or name in file.read) and chain.values[0].kind not in kinds.RESHAPES:
            inner = frozenset(node.output[0] for node in file.operations[base.key.call].nodes)
            output = file.outputs_of(chain.values[0])[0]
            return RiskyKernel(name, output, inner, chain.grid.scale if chain.grid else None)
    return None


def kernel_error(
    kernel: RiskyKernel, file: FileGraph, nodes: Sequence[NodeProto], arrays: Mapping[str, Any]
) -> float:
    """The energy of the differences beyond rounding."""
    given = {kernel.input: arrays[kernel.input]}
    if arrays[kernel.input].dtype == np.int8:  # signed activations take other kernels
        return 0
    session = file.builder.part(with_unsigned_weights(file, nodes, set(kernel.inner)), given, [kernel.output])
    exact, actual = (
        real_values(file.as_tensor(kernel.output, array))
        for array in (session.run(None, given)[0], arrays[kernel.output])
    )
    tolerance = 1.5 * kernel.step if kernel.step else float(exact.abs().max()) / 255
    difference = (actual - exact).nan_to_num_(0, 0, 0)
    return energy(difference.masked_fill_(difference.abs() < tolerance, 0))


@cache
def _cpu_overflows() -> bool:
    left, right = np.full((4, 64), 255, np.uint8), np.full((64, 16), 127, np.int8)
    graph = helper.make_graph(
        [helper.make_node("MatMulInteger", ["left", "right"], ["product"])],
        "overflow",
        [helper.make_tensor_value_info("left", TensorProto.UINT8, left.shape)],
        [helper.make_tensor_value_info("product", TensorProto.INT32, None)],
        [numpy_helper.from_array(right, "right")],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=7)
    session = onnxruntime.InferenceSession(model.SerializeToString(), providers=["CPUExecutionProvider"])
    return bool(session.run(None, {"left": left})[0].min() != 64 * 255 * 127)

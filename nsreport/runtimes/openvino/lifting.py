"""Reads an OpenVINO model's nodes, with their weights and their grids."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import openvino
import torch
from torch import Tensor

from nsreport.graph import kinds
from nsreport.graph.ops import Grid, Op
from nsreport.graph.weights import StoredWeight
from nsreport.report.schema import Flow
from nsreport.runtimes.graphs.decoded import by_direction
from nsreport.runtimes.graphs.levels import LEVELS, grid_of
from nsreport.runtimes.graphs.lifting import LiftedGraph, Node, kind_in
from nsreport.runtimes.graphs.session import Session
from nsreport.runtimes.openvino.constants import decoded, origin, values_of, without_groups
from nsreport.runtimes.openvino.sessions import OpenVinoSession, compile_model

_OPERATIONS = {
    "input": "Parameter",
    "conv": "Convolution GroupConvolution ConvolutionBackpropData GroupConvolutionBackpropData",
    "matmul": "MatMul",
    "lstm": "LSTMSequence",
    "gru": "GRUSequence",
    "rnn": "RNNSequence",
    "attention": "ScaledDotProductAttention",
    "batch_norm": "BatchNormInference",
    "group_norm": "GroupNormalization",
    "prelu": "PRelu",
    "silu": "Swish",
    "hardswish": "HSwish",
    "hardsigmoid": "HSigmoid",
    "softplus": "SoftPlus",
    "max_pool": "MaxPool AdaptiveMaxPool",
    "avg_pool": "AvgPool AdaptiveAvgPool",
    "mean": "ReduceMean",
    "sum": "ReduceSum",
    "sub": "Subtract",
    "mul": "Multiply",
    "div": "Divide",
    "pow": "Power",
    "where": "Select",
    "pixel_shuffle": "DepthToSpace",
    "cat": "Concat",
    "scatter": "ScatterUpdate ScatterNDUpdate ScatterElementsUpdate",
    "loop": "Loop TensorIterator",
    "identity": "Convert ConvertLike",
    "reshape": "Reshape Squeeze Unsqueeze",
    "permute": "Transpose",
    "select": "Slice StridedSlice Split VariadicSplit Gather GatherElements GatherND Broadcast Tile Roll",
    "quantize": "FakeQuantize FakeConvert",
    "qparams": "ShapeOf",
}
_NEVER_CONSTANT = ("ReadValue", "RandomUniform", "Multinomial")
# For each of PyTorch's gates, its place in OpenVINO's order.
_GATES = {"lstm": [1, 0, 2, 3], "gru": [1, 0, 2], "rnn": [0]}


class ModelGraph(LiftedGraph):
    flows: Mapping[str, Flow] = {
        "static": "openvino-static",
        "weights": "openvino-weights",
        "float16": "openvino-float16",
    }

    def __init__(self, name: str, inputs: Mapping[str, Any], outputs: Mapping[str, Any]) -> None:
        self._name, self._inputs, self._outputs = name, inputs, outputs
        self._all = self._model([*outputs.values()]).get_ordered_ops()
        self._nodes = [port.get_node() for port in inputs.values()]
        self._names = {_place(port): name for name, port in inputs.items()}
        """Of the tensors that are not constant."""
        for node in self._all:
            is_reached = any(_place(port) in self._names for port in node.input_values())
            if node.get_type_name() != "Result" and (is_reached or node.get_type_name() in _NEVER_CONSTANT):
                self._names |= {
                    _place(port): f"{len(self._nodes)}:{port.get_index()}" for port in node.outputs()
                }
                self._nodes.append(node)
        self._ports = {self._names[_place(port)]: port for node in self._nodes for port in node.outputs()}
        self.nodes, self.returned = [*map(self._lifted, self._nodes)], self._variable([*outputs.values()])
        self._stored: dict[tuple[int, int], str] = {}

    def constants_of(self, op: Op) -> list[StoredWeight]:
        return [
            decoded(port).named(self._name_of(port)) for port in self._constants(self._nodes[op.key.call])
        ]

    def as_tensor(self, name: str, array: Any) -> Tensor:
        tensor = torch.from_numpy(array)
        if kind_in(_OPERATIONS, self._ports[name].get_node().get_type_name()) not in _GATES:
            return tensor
        # The linker takes a recurrent layer's results by step, direction and sample.
        return tensor.permute(2, 1, 0, 3) if tensor.ndim == 4 else tensor.transpose(0, 1)

    def digest(self) -> bytes:
        sha, numbers = hashlib.sha256(), {node.get_instance_id(): at for at, node in enumerate(self._all)}
        for node in self._all:
            is_constant = node.get_type_name() == "Constant"
            sources = [(numbers[number], index) for number, index in map(_place, node.input_values())]
            settings = str(node.output(0).get_element_type()) if is_constant else _settings(node)
            sha.update(repr((node.get_type_name(), sources, settings)).encode())
            sha.update(node.data.tobytes() if is_constant else b"")
        return sha.digest()

    def probe(self) -> Session:
        return self.twin([name for name in self._ports if name not in self._inputs])

    def twin(self, names: Sequence[str]) -> Session:
        model = self._model([*self._outputs.values(), *(self._ports[name] for name in names)])
        compiled = compile_model(self._name, model, optimised=False)
        return OpenVinoSession(compiled, list(self._inputs), [*self._outputs, *names])

    def matrices_of(self, op: Op) -> list[StoredWeight]:
        node = self._nodes[op.key.call]
        if not (ports := self._constants(node)):
            return []
        position, name = [*map(_place, node.input_values())].index(_place(ports[0])), self._name_of(ports[0])
        if op.kind in _GATES and len(ports) >= 3:
            return by_direction([(self._name_of(k), decoded(k)) for k in ports[-3:-1]], _GATES[op.kind])
        if op.kind == "conv" and position == 1:
            stored, is_grouped = decoded(ports[0]), op.function.startswith("Group")
            weight = (without_groups(stored) if is_grouped else stored).named(name)
            if op.function.endswith("BackpropData"):
                weight = replace(
                    weight, layout="transposed-conv", groups=len(stored.values) if is_grouped else 1
                )
            return [weight]
        is_matrix = len(ports[0].get_shape()) == 2
        if op.kind == "matmul" and position == 1 and is_matrix:
            stored = decoded(ports[0])
            return [
                (stored if node.get_attributes()["transpose_b"] else stored.rearranged(torch.t)).named(name)
            ]
        is_table = op.function == "Gather" and position == 0 and is_matrix
        if op.kind in kinds.NORMS or (is_table and not values_of(node.input_value(2)).any()):
            return [decoded(ports[0]).named(name)]
        return []

    def with_rounding(self, op: Op, earlier: Sequence[Op]) -> Op:
        if op.kind == "quantize" and len(op.operands) == 1:
            return replace(op, grid=_grid(self._nodes[op.key.call]))
        if op.has_weights or not op.computes:
            return replace(op, halved_weights=op.halved_weights and op.kind in kinds.WEIGHTED)
        return replace(
            op, quantized_weights=any(k.coding and k.coding.is_narrow for k in self.constants_of(op))
        )

    def channel_terms(self, op: Op) -> tuple[Tensor | None, Tensor | None]:
        """A bias is a node of its own."""
        return (None, torch.zeros(1)) if op.kind in ("conv", "linear") else super().channel_terms(op)

    def _lifted(self, node: Any) -> Node:
        function, outputs = node.get_type_name(), self._variable(node.outputs())
        name = outputs[0] if function == "Parameter" else node.get_friendly_name()
        return Node(
            name, function, kind_in(_OPERATIONS, function), self._variable(node.input_values()), outputs
        )

    def _name_of(self, port: Any) -> str:
        """A file keeps equal constants once, so weights at one address share their name and their bytes."""
        node = origin(port)
        place = node.data.ctypes.data, node.get_byte_size()
        return self._stored.setdefault(place, f"{node.get_friendly_name()}#{len(self._stored)}")

    def _variable(self, ports: Sequence[Any]) -> list[str]:
        return [self._names[place] for place in map(_place, ports) if place in self._names]

    def _constants(self, node: Any) -> list[Any]:
        ports = (port for port in node.input_values() if _place(port) not in self._names)
        return [
            port for port in ports if port.get_element_type().is_real() and port.get_partial_shape().is_static
        ]

    def _model(self, outputs: Sequence[Any]) -> Any:
        return openvino.Model(list(outputs), [port.get_node() for port in self._inputs.values()])


def _place(port: Any) -> tuple[int, int]:
    return port.get_node().get_instance_id(), port.get_index()


def _settings(node: Any) -> list[tuple[str, object]]:
    """Without bodies and variables, whose text holds addresses."""
    plain = (int, float, str, list)
    return sorted(each for each in node.get_attributes().items() if isinstance(each[1], plain))


def _grid(node: Any) -> Grid:
    if node.get_type_name() == "FakeConvert":
        dtype = "float8_e5m2" if "e5m2" in str(node.get_attributes()["destination_type"]) else "float8_e4m3fn"
        return grid_of(dtype, LEVELS[dtype], 1 / values_of(node.input_value(1)), torch.zeros(()))
    steps = node.get_attributes()["levels"] - 1
    dtype, middle = "int8" if steps < 256 else "int16", (steps + 1) // 2
    low, high = (values_of(node.input_value(at)).double() for at in (1, 2))
    scale = (high - low) / steps
    zero_point = (-low / scale).round().nan_to_num(0, 0, 0)
    if (zero_point == middle).all():
        return grid_of(dtype, (-middle, steps - middle), scale, zero_point - middle)
    return grid_of(f"u{dtype}", (0, steps), scale, zero_point)

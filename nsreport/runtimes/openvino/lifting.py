"""Turns an OpenVINO model's nodes into the same plain graph that tracing gives."""

import hashlib
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import openvino
import torch
from torch import Tensor

from nsreport.graph import kinds
from nsreport.graph.ops import Graph, Grid, Key, Op, Operand, Scope, TensorType
from nsreport.graph.trace import Trace
from nsreport.graph.weights import StoredWeight
from nsreport.matching.layers import Matching, Pair
from nsreport.report.schema import Flow
from nsreport.runtimes.graphs.decoded import Decoded, one_direction
from nsreport.runtimes.graphs.levels import LEVELS, grid_of
from nsreport.runtimes.graphs.session import Session
from nsreport.runtimes.openvino.constants import decoded, origin, values_of, without_groups
from nsreport.runtimes.openvino.sessions import OpenVinoSession, compile_model

# An operation that is not here has its own name in snake case.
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
_KIND_OF = {name: kind for kind, names in _OPERATIONS.items() for name in names.split()}
_NEVER_CONSTANT = ("ReadValue", "RandomUniform", "Multinomial")
# For each of PyTorch's gates, its place in OpenVINO's order.
_GATES = {"lstm": [1, 0, 2, 3], "gru": [1, 0, 2], "rnn": [0]}


class ModelGraph:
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
        self._stored: dict[tuple[int, int], str] = {}

    def inputs_of(self, op: Op) -> Sequence[str]:
        return self._variable(self._nodes[op.key.call].input_values())

    def outputs_of(self, op: Op) -> Sequence[str]:
        return self._variable(self._nodes[op.key.call].outputs())

    def constants_of(self, op: Op) -> list[StoredWeight]:
        return [self._weight(port, decoded(port)) for port in self._constants(self._nodes[op.key.call])]

    def as_tensor(self, name: str, array: Any) -> Tensor:
        tensor = torch.from_numpy(array)
        if _kind_of(self._ports[name].get_node()) not in _GATES:
            return tensor
        # The linker takes a recurrent layer's results by step, direction and sample.
        return tensor.permute(2, 1, 0, 3) if tensor.ndim == 4 else tensor.transpose(0, 1)

    def flow_of(self, matching: Matching, ops: Sequence[Op]) -> Flow:
        if any(op.grid for op in ops):
            return "openvino-static"
        if any(op.quantized_weights for op in ops):
            return "openvino-weights"
        return "openvino-float16" if any(op.halved_weights for op in ops) else "float"

    def node_names(self, pair: Pair) -> list[str]:
        """NNCF keeps the names of the float model's nodes."""
        return list(dict.fromkeys(op.scope.path for op in pair.candidate.ops if op.kind != "input"))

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

    def trace(self, arrays: Mapping[str, Any]) -> Trace:
        producers = {
            name: at for at, node in enumerate(self._nodes) for name in self._variable(node.outputs())
        }
        types = {name: TensorType(arrays[name].dtype.name, arrays[name].shape) for name in producers}
        ops, weights = [], {}
        factors: dict[int, Tensor] = {}
        offsets: dict[int, Tensor] = {}
        for index, node in enumerate(self._nodes):
            kind, results = _kind_of(node), tuple(types[name] for name in self._variable(node.outputs()))
            is_real = results[0].real
            constants = (
                [(port, decoded(port)) for port in self._constants(node)]
                if is_real and (kind not in kinds.GLUE or node.get_type_name() == "Gather")
                else []
            )
            if found := self._weights(node, kind, constants):
                weights[index], kind = found, {"matmul": "linear", "select": "embedding"}.get(kind, kind)
            elif kind in ("mul", "div", "add") and len(constants) == 1:
                values = constants[0][1].values.flatten()
                (offsets if kind == "add" else factors)[index] = 1 / values if kind == "div" else values
            if kind in ("conv", "linear"):
                offsets[index] = torch.zeros(1)  # a bias is a node of its own
            names = self._variable(node.input_values())
            path = self._names[_place(node.output(0))] if kind == "input" else node.get_friendly_name()
            ops.append(
                Op(
                    index=index,
                    key=Key(path, kind, index),
                    kinds=(kind,),
                    function=node.get_type_name(),
                    scope=Scope(path, "" if kind == "input" else node.get_type_name(), leaf=True),
                    visit=index,
                    source=None,
                    arguments={"bias": None},
                    operands=tuple(
                        Operand("input", at, 0, at, producers[k], types[k]) for at, k in enumerate(names)
                    ),
                    declared="",
                    results=results,
                    grid=_grid(node) if kind == "quantize" and len(names) == 1 else None,
                    has_weights=bool(found),
                    quantized_weights=kind not in kinds.GLUE
                    and any(each.coding and each.coding.is_narrow for _, each in constants),
                    halved_weights=kind in kinds.WEIGHTED and any(each.is_halved for each in found),
                )
            )
        returned = frozenset(producers[name] for name in self._variable([*self._outputs.values()]))
        return Trace(
            Graph(tuple(ops), returned, tuple(op.key for op in ops)), None, weights, factors, offsets=offsets
        )

    def _weights(self, node: Any, kind: str, constants: Sequence[tuple[Any, Decoded]]) -> list[StoredWeight]:
        if not constants:
            return []
        (port, stored), operation = constants[0], node.get_type_name()
        position = [*map(_place, node.input_values())].index(_place(port))
        if kind in _GATES:
            return self._recurrent(_GATES[kind], constants[-3:-1]) if len(constants) >= 3 else []
        if kind == "conv" and position == 1:
            groups = len(stored.values) if operation.startswith("Group") else 1
            stored = without_groups(stored) if operation.startswith("Group") else stored
            if operation.endswith("BackpropData"):
                return [replace(self._weight(port, stored), layout="transposed-conv", groups=groups)]
        elif kind == "matmul" and position == 1 and stored.values.ndim == 2:
            stored = stored if node.get_attributes()["transpose_b"] else stored.rearranged(torch.t)
        elif operation == "Gather" and position == 0 and stored.values.ndim == 2:
            return [] if values_of(node.input_value(2)).any() else [self._weight(port, stored)]
        elif kind not in kinds.NORMS and not (kind in kinds.AFFINE and stored.values.squeeze().ndim >= 2):
            return []
        return [self._weight(port, stored)]

    def _recurrent(self, gates: list[int], matrices: Sequence[tuple[Any, Decoded]]) -> list[StoredWeight]:
        """For each direction, the matrix of the input and then that of the state."""
        return [
            replace(weight := self._weight(port, one_direction(whole, at, gates)), name=f"{weight.name}.{at}")
            for at in range(len(matrices[0][1].values))
            for port, whole in matrices
        ]

    def _weight(self, port: Any, stored: Decoded) -> StoredWeight:
        """A file keeps equal constants once, so weights at one address share their name and their bytes."""
        node = origin(port)
        place = node.data.ctypes.data, node.get_byte_size()
        name = self._stored.setdefault(place, f"{node.get_friendly_name()}#{len(self._stored)}")
        return StoredWeight(name, stored.values, stored.coding)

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


def _kind_of(node: Any) -> str:
    name = node.get_type_name()
    return _KIND_OF.get(name) or re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower()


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

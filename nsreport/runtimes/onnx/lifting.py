"""Turns a file's nodes into the same plain graph that tracing gives."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from onnx import NodeProto
from torch import Tensor

from nsreport.graph import kinds
from nsreport.graph.ops import Graph, Grid, Key, Op, Operand, Scope, TensorType
from nsreport.runtimes.onnx import operators
from nsreport.runtimes.onnx.constants import Constants
from nsreport.runtimes.onnx.matrices import WeightReader, stored
from nsreport.runtimes.onnx.nodes import attribute, input_at, inputs_of, outputs_of, readers_in
from nsreport.runtimes.onnx.operators import Triple
from nsreport.runtimes.onnx.sessions import Workshop
from nsreport.runtimes.weights import StoredWeight

_DYNAMIC = Grid("uint8", 0, 255)
_DYNAMIC_KERNELS = ("DynamicQuantizeMatMul", "DynamicQuantizeLSTM")
# These take integers, and give integers on the same grid.
_KEEP_LEVELS = kinds.RESHAPES | {"select", "max_pool", "interpolate", "pad", "pixel_shuffle", "relu", "clamp"}
_GRID_DTYPES = ("int8", "uint8", "int16", "uint16")


@dataclass
class Operation:
    """A node, or the few nodes that spell out one integer kernel."""

    name: str
    kind: str
    inputs: list[str]  # those that are not constant
    outputs: list[str]
    node: NodeProto | None = None  # None for an input of the model
    nodes: list[NodeProto] = field(default_factory=list)
    input_grid: Grid | None = None
    weight_scale: str = ""


class FileGraph:
    def __init__(self, workshop: Workshop) -> None:
        self.workshop, self.constants = workshop, Constants(workshop)
        static = set(map(id, self.constants.nodes))
        nodes = [node for node in workshop.nodes if id(node) not in static]
        self._producers = {name: node for node in nodes for name in outputs_of(node)}
        self._readers = readers_in(nodes)
        self.operations = [Operation(each.name, "input", [], [each.name]) for each in workshop.inputs]
        self.operations += self._operations(nodes)
        self.written: dict[str, Grid] = {}
        self.read: dict[str, Grid] = {}
        """Integers stand for what their readers take them for. Only a broken file's writer disagrees."""
        self._read_with: dict[str, Triple] = {}
        self._unfetchable: set[str] = set()
        self._find_grids(nodes)

    @property
    def tensors(self) -> list[str]:
        """All that a session can hand over."""
        made = (name for each in self.operations if each.node for name in each.outputs)
        return [name for name in made if name not in self._unfetchable]

    def as_tensor(self, name: str, array: Any) -> Tensor:
        """In its stored dtype, where torch has one that stands for real numbers."""
        grid = self.read.get(name)
        if grid is None or grid.scale is None:
            return torch.from_numpy(array)
        # The twin keeps some signed tensors unsigned.
        zero_point = grid.zero_point + 128 * (grid.dtype == "int8" and array.dtype == np.uint8)
        if array.dtype.itemsize == 1 and grid.scale > 0:
            return torch._make_per_tensor_quantized_tensor(torch.from_numpy(array), grid.scale, zero_point)
        return torch.from_numpy(array.astype(np.float32)).sub_(zero_point).mul_(grid.scale)

    def plain(self, arrays: Mapping[str, Any]) -> tuple[Graph, dict[int, list[StoredWeight]]]:
        """The graph and each op's weights. `arrays` has every tensor on some batch, for the types."""
        producers = {name: index for index, each in enumerate(self.operations) for name in each.outputs}
        types = {name: self._type(name, arrays.get(name)) for name in producers}
        reader = WeightReader(self.workshop, self.constants)
        ops: list[Op] = []
        weights = {}
        for index, each in enumerate(self.operations):
            found = self._weights(each, reader) if types[each.outputs[0]].real else []
            operands = [
                Operand("input", at, 0, at, producers[name], types[name])
                for at, name in enumerate(each.inputs)
            ]
            ops.append(
                self._op(ops, each, tuple(operands), tuple(types[name] for name in each.outputs), found)
            )
            if found:
                weights[index] = found
        returned = frozenset(producers[name] for name in self.workshop.outputs if name in producers)
        return Graph(tuple(ops), returned, tuple(op.key for op in ops)), weights

    def constant_inputs(self, operation: Operation) -> list[str]:
        """Those that stand for real numbers or may do so: no scales, no zero points."""
        node = operation.node
        triples = [] if node is None else operators.coded_inputs(node)
        names = [triple[0] for triple in triples] or ([] if node is None else list(node.input))
        return [name for name in names if name in self.constants]

    def constant(self, operation: Operation, name: str) -> StoredWeight:
        assert operation.node is not None
        triple = next((each for each in operators.coded_inputs(operation.node) if each[0] == name), None)
        return stored(
            name, self.constants.dequantized(*triple, 0) if triple else self.constants.decoded(name)
        )

    def _operations(self, nodes: Sequence[NodeProto]) -> list[Operation]:
        joined = {id(each.nodes[-1]): each for node in nodes if (each := self._integer_kernel(node))}
        inner = {id(node) for each in joined.values() for node in each.nodes}
        needed, operations = set(self.workshop.outputs), []
        for node in reversed(nodes):
            operation = joined.get(id(node)) or self._single(node)
            # Kernels share the node that quantizes their input, and something else may read it too.
            if id(node) in joined or id(node) not in inner or needed.intersection(node.output):
                needed.update(operation.inputs)
                operations.append(operation)
        return operations[::-1]

    def _single(self, node: NodeProto) -> Operation:
        inputs = [name for name in inputs_of(node) if name not in self.constants]
        grid = _DYNAMIC if node.op_type in _DYNAMIC_KERNELS else None
        name = node.name or outputs_of(node)[0]
        return Operation(name, operators.kind_of(node), inputs, outputs_of(node), node, [node], grid)

    def _integer_kernel(self, node: NodeProto) -> Operation | None:
        """A product of integers, with the nodes that quantize its inputs and scale its result."""
        if node.op_type not in ("MatMulInteger", "ConvInteger", "MatMulIntegerToFloat"):
            return None
        nodes, scale = [node], ""
        if node.op_type != "MatMulIntegerToFloat":
            for op_type in ("Cast", "Mul"):
                readers = self._readers[nodes[-1].output[0]]
                if [reader.op_type for reader in readers] != [op_type]:
                    return None
                nodes.append(readers[0])
            (scale,) = (name for name in nodes[-1].input if name != nodes[-2].output[0])
            if (scales := self._producers.get(scale)) is not None and scales.op_type == "Mul":
                nodes.insert(0, scales)
                scale = next((name for name in scales.input if name in self.constants), "")
        steps = [self._producers.get(name) for name in dict.fromkeys(node.input[:2])]
        dynamic = [step for step in steps if step is not None and step.op_type == "DynamicQuantizeLinear"]
        if not dynamic:
            return None
        nodes = [*dynamic, *nodes]
        made = {name for each in nodes for name in each.output}
        read = (name for each in nodes for name in inputs_of(each))
        inputs = [name for name in dict.fromkeys(read) if name not in made and name not in self.constants]
        single = self._single(node)
        return replace(
            single,
            inputs=inputs,
            outputs=[*nodes[-1].output],
            nodes=nodes,
            input_grid=_DYNAMIC,
            weight_scale=scale,
        )

    def _find_grids(self, nodes: Sequence[NodeProto]) -> None:
        for node in nodes:
            if (triple := operators.coded_output(node)) and (grid := self._grid(node, triple)):
                self.written[triple[0]] = grid
            elif operators.kind_of(node) in _KEEP_LEVELS and input_at(node, 0) in self.written:
                self.written |= dict.fromkeys(node.output[: _kept(node)], self.written[node.input[0]])
            elif operators.kind_of(node) in _KEEP_LEVELS and input_at(node, 0) in self._unfetchable:
                self._unfetchable.update(node.output)
        for node in reversed(nodes):
            triples = operators.coded_inputs(node)
            later = self._read_with.get(node.output[0])
            if later and not triples and operators.kind_of(node) in _KEEP_LEVELS:
                triples = [(node.input[0], *later[1:])]
            for triple in triples:
                if triple[0] not in self.constants and (grid := self._grid(node, triple)):
                    self.read[triple[0]], self._read_with[triple[0]] = grid, triple
        self.read = self.written | self.read

    def _grid(self, node: NodeProto, triple: Triple) -> Grid | None:
        name, scale, zero_point = triple
        if not all(each in self.constants for each in (scale, zero_point) if each):
            return None
        step = self.constants.array(scale)
        dtype = {3: np.int8, 4: np.uint16, 5: np.int16}.get(attribute(node, "output_dtype"), np.uint8)
        zero = self.constants.array(zero_point) if zero_point else np.zeros((), dtype)
        if zero.dtype.name not in _GRID_DTYPES:
            self._unfetchable.add(name)
        if step.size != 1 or zero.dtype.name not in _GRID_DTYPES:
            return None
        limits = np.iinfo(zero.dtype)
        return Grid(zero.dtype.name, int(limits.min), int(limits.max), float(step.item()), int(zero.item()))

    def _type(self, name: str, array: Any) -> TensorType:
        """Integers on a grid count as real, so that QDQ and QOperator files read alike."""
        if not isinstance(array, np.ndarray):
            return TensorType("opaque", ())
        return TensorType("float32" if name in self.read else array.dtype.name, array.shape)

    def _weights(self, operation: Operation, reader: WeightReader) -> list[StoredWeight]:
        node, kind = operation.node, operation.kind
        if node is None or not (constants := self.constant_inputs(operation)):
            return []
        if kind in kinds.RECURRENT:
            return reader.recurrent(node)
        if kind in ("conv", "matmul"):
            found = reader.product(node, operation.weight_scale)
        elif node.op_type in ("Gather", "GatherBlockQuantized"):
            found = reader.table(node, *self._read_with.get(node.output[0], ("", "", ""))[1:])
        elif kind in kinds.NORMS:
            found = self.constant(operation, node.input[1]) if node.input[1] in constants else None
        elif kind in kinds.AFFINE:
            found = self.constant(operation, constants[0])
            found = found if sum(size > 1 for size in found.tensor.shape) >= 2 else None
        else:
            found = None
        return [] if found is None else [found]

    def _op(
        self,
        earlier: Sequence[Op],
        operation: Operation,
        operands: tuple[Operand, ...],
        results: tuple[TensorType, ...],
        weights: list[StoredWeight],
    ) -> Op:
        node, kind, index = operation.node, operation.kind, len(earlier)
        if weights:
            kind = {"matmul": "linear", "select": "embedding"}.get(kind, kind)
        elif kind == "matmul" and node is not None and attribute(node, "alpha", 1) != 1:
            kind = "scaled_matmul"
        grid = (
            self.written.get(operation.outputs[0]) if kind == "quantize" or kind not in kinds.GLUE else None
        )
        if node is not None and node.op_type == "DynamicQuantizeLinear":
            grid = _DYNAMIC
        elif kind == "quantize" and grid and self._arrives_on(earlier, operands[0].producer) == grid:
            kind, grid = "identity", None  # after a reshape, quantizers repeat the step that came before it
        constants = self.constant_inputs(operation) if kind not in kinds.GLUE else []
        is_coded = node is not None and any(
            self.constants.is_coded(name) or operators.coded_inputs(node) for name in constants
        )
        halved = any(weight.is_halved for weight in weights)
        return Op(
            index=index,
            key=Key(operation.name, kind, index),
            kinds=(kind,),
            function="input" if node is None else node.op_type,
            scope=Scope(operation.name, "" if node is None else node.op_type, leaf=True),
            visit=index,
            source=None,
            arguments={"bias": (operators.bias_of(node) or None) if node is not None else None},
            operands=operands,
            declared="",
            results=results,
            grid=grid,
            input_grid=operation.input_grid,
            has_weights=bool(weights),
            quantized_weights=is_coded or any(w.coding and w.coding.bits <= 8 for w in weights),
            halved_weights=halved,
        )

    @staticmethod
    def _arrives_on(ops: Sequence[Op], index: int) -> Grid | None:
        op = ops[index]
        while not op.grid and op.kind in kinds.GLUE and op.operands:
            op = ops[op.operands[0].producer]
        return op.grid


def _kept(node: NodeProto) -> int:
    """How many of its outputs hold values: a pool's second holds indices."""
    return len(node.output) if node.op_type == "Split" else 1

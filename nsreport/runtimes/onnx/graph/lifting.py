"""Turns a file's nodes into the same plain graph that tracing gives."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from onnx import NodeProto
from torch import Tensor

from nsreport.graph import kinds
from nsreport.graph.ops import Graph, Grid, Key, Op, Operand, Scope, TensorType
from nsreport.graph.weights import StoredWeight
from nsreport.matching.layers import Matching, Pair
from nsreport.report.schema import Flow
from nsreport.runtimes.graphs.decoded import floats
from nsreport.runtimes.graphs.levels import LEVELS, grid_of
from nsreport.runtimes.onnx.graph import operators
from nsreport.runtimes.onnx.graph.constants import Constants
from nsreport.runtimes.onnx.graph.matrices import WeightReader, stored
from nsreport.runtimes.onnx.graph.nodes import attribute, input_at, type_name
from nsreport.runtimes.onnx.graph.operations import DYNAMIC, Grouper, Operation
from nsreport.runtimes.onnx.graph.operators import Triple
from nsreport.runtimes.onnx.sessions import SessionBuilder

# These take integers, and give integers on the same grid.
_KEEP_LEVELS = kinds.RESHAPES | {"select", "max_pool", "interpolate", "pad", "pixel_shuffle", "relu", "clamp"}
# What ONNX Runtime's quantizers append to the name of a node that they replace.
_SUFFIX = re.compile(r"_(quant|Q\d+|Bnb4)$")
# A session cannot hand the other types to NumPy, so their values are read once they are dequantized.
_FETCHABLE = ("int8", "uint8", "int16", "uint16")


class FileGraph:
    def __init__(self, builder: SessionBuilder) -> None:
        self.builder, self.constants = builder, Constants(builder)
        static = set(map(id, self.constants.nodes))
        nodes = [node for node in builder.nodes if id(node) not in static]
        self.operations = [Operation(each.name, "input", [], [each.name]) for each in builder.inputs]
        self.operations += Grouper(builder, self.constants, nodes).operations()
        self.written: dict[str, Grid] = {}
        self.read: dict[str, Grid] = {}
        """Integers stand for what their readers take them for. Only a broken file's writer disagrees."""
        self._read_with: dict[str, Triple] = {}
        self._stored_types = {
            each.name: type_name(each.type.tensor_type.elem_type) for each in builder.inputs
        }
        self.unfetchable: set[str] = set()
        self._find_grids(nodes)

    @property
    def tensors(self) -> list[str]:
        """All that a session can hand over."""
        made = (name for each in self.operations if each.node for name in each.outputs)
        return [name for name in made if name not in self.unfetchable]

    def inputs_of(self, op: Op) -> Sequence[str]:
        return self.operations[op.key.call].inputs

    def outputs_of(self, op: Op) -> Sequence[str]:
        return self.operations[op.key.call].outputs

    def constants_of(self, op: Op) -> list[StoredWeight]:
        operation = self.operations[op.key.call]
        return [self.constant(operation, name) for name in self.constant_inputs(operation)]

    def as_tensor(self, name: str, array: Any) -> Tensor:
        grid = self.read.get(name)
        if grid is None or grid.scale is None:
            return torch.from_numpy(array)
        # The twin keeps some signed tensors unsigned.
        zero_point = grid.zero_point + 128 * (grid.dtype == "int8" and array.dtype == np.uint8)
        return torch.from_numpy(array).to(torch.float32, copy=True).sub_(zero_point).mul_(grid.scale)

    def flow_of(self, matching: Matching, ops: Sequence[Op]) -> Flow:
        tests: tuple[tuple[Flow, bool], ...] = (
            ("float", not any(pair.quantized for pair in matching.pairs)),
            ("onnx-static", any(op.grid and op.grid != DYNAMIC for op in ops if op.kind != "embedding")),
            ("onnx-dynamic", any(op.input_grid or op.grid for op in ops)),
            ("onnx-blocks", any(op.quantized_weights for op in ops)),
        )
        return next((flow for flow, holds in tests if holds), "onnx-float16")

    def node_names(self, pair: Pair) -> list[str]:
        """As they were before quantizing, which is how `nodes_to_exclude` takes them."""
        nodes = (self.operations[op.key.call].node for op in pair.candidate.ops)
        return list(
            dict.fromkeys(_SUFFIX.sub("", node.name) for node in nodes if node is not None and node.name)
        )

    def plain(self, arrays: Mapping[str, Any]) -> tuple[Graph, dict[int, list[StoredWeight]]]:
        """The graph and each op's weights. `arrays` has every tensor on some batch, for the types."""
        producers = {name: index for index, each in enumerate(self.operations) for name in each.outputs}
        types = {name: self._type(name, arrays.get(name)) for name in producers}
        reader = WeightReader(self.builder, self.constants)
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
        returned = frozenset(producers[name] for name in self.builder.outputs if name in producers)
        return Graph(tuple(ops), returned, tuple(op.key for op in ops)), weights

    def channel_factors(self, graph: Graph) -> dict[int, Tensor]:
        """What each op that weights could take in multiplies the channels by."""
        factors = {}
        for op, operation in zip(graph.ops, self.operations, strict=True):
            node, names = operation.node, self.constant_inputs(operation)
            if node is not None and op.kind == "batch_norm" and len(names) == 4:
                gain, variance = (self.constant(operation, names[at]).tensor.float() for at in (0, 3))
                factors[op.index] = gain / (variance + attribute(node, "epsilon", 1e-5)).sqrt()
            elif op.kind in ("mul", "div") and len(names) == 1 and op.result.real and not op.has_weights:
                factor = self.constant(operation, names[0]).tensor.flatten().float()
                factors[op.index] = factor if op.kind == "mul" else 1 / factor
        return factors

    def constant_inputs(self, operation: Operation) -> list[str]:
        """Those that stand for real numbers or may do so: no scales, no zero points."""
        node = operation.node
        triples = [] if node is None else operators.coded_inputs(node)
        names = [triple[0] for triple in triples] or ([] if node is None else list(node.input))
        return [name for name in names if name in self.constants]

    def constant(self, operation: Operation, name: str) -> StoredWeight:
        assert operation.node is not None
        triple = next((each for each in operators.coded_inputs(operation.node) if each[0] == name), None)
        decoded = self.constants.dequantized(*triple, 0) if triple else self.constants.decoded(name)
        return stored(self.constants.origin(name), decoded)

    def _find_grids(self, nodes: Sequence[NodeProto]) -> None:
        for node in nodes:
            self._note_stored_type(node)
            if (triple := operators.coded_output(node)) and (grid := self._grid(node, triple)):
                self.written[triple[0]] = grid
            elif operators.kind_of(node) in _KEEP_LEVELS and input_at(node, 0) in self.written:
                self.written |= dict.fromkeys(node.output[: _kept(node)], self.written[node.input[0]])
        spelt_out = {id(each.node): each.coded_inputs for each in self.operations}
        for node in reversed(nodes):
            triples = operators.coded_inputs(node) or spelt_out.get(id(node), [])
            later = self._read_with.get(node.output[0])
            if later and not triples and operators.kind_of(node) in _KEEP_LEVELS:
                triples = [(node.input[0], *later[1:])]
            for triple in triples:
                if triple[0] not in self.constants and (grid := self._grid(node, triple)):
                    self.read[triple[0]], self._read_with[triple[0]] = grid, triple
        # Levels with a scale for each channel are read once they are dequantized.
        self.read = {name: grid for name, grid in (self.written | self.read).items() if not grid.per_channel}

    def _note_stored_type(self, node: NodeProto) -> None:
        """A node that reads levels without a zero point takes them as the type that they were written in."""
        triple, dtype = operators.coded_output(node), self._stored_types.get(input_at(node, 0))
        if triple and (not triple[2] or triple[2] in self.constants):
            dtype = self.constants.stored_type(node, triple[2]) or dtype
        elif node.op_type == "Cast":
            dtype = type_name(attribute(node, "to"))
        elif operators.kind_of(node) not in _KEEP_LEVELS:
            return
        if dtype:
            names = node.output[: _kept(node)]
            self._stored_types |= dict.fromkeys(names, dtype)
            self.unfetchable.update(names if dtype in LEVELS and dtype not in _FETCHABLE else ())

    def _grid(self, node: NodeProto, triple: Triple) -> Grid | None:
        name, scale, zero_point = triple
        if not all(each in self.constants for each in (scale, zero_point) if each):
            return None
        dtype = self.constants.stored_type(node, zero_point) or self._stored_types.get(name, "uint8")
        if dtype not in LEVELS:
            return None
        step, zero = (floats(self.constants.array(each) if each else 0) for each in (scale, zero_point))
        return grid_of(dtype, LEVELS[dtype], step, zero, attribute(node, "axis", 1))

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
            grid = DYNAMIC
        elif kind == "quantize" and grid and self._arrives_on(earlier, operands[0].producer) == grid:
            kind, grid = "identity", None  # after a reshape, quantizers repeat the step that came before it
        constants = self.constant_inputs(operation) if kind not in kinds.GLUE else []
        is_coded = node is not None and any(
            self.constants.is_coded(name) or operators.coded_inputs(node) for name in constants
        )
        halved = any(weight.is_halved for weight in weights)
        settings = {} if node is None else operators.settings_of(node)
        return Op(
            index=index,
            key=Key(operation.name, kind, index),
            kinds=(kind,),
            function="input" if node is None else node.op_type,
            scope=Scope(operation.name, "" if node is None else node.op_type, leaf=True),
            visit=index,
            source=None,
            arguments={"bias": operation.bias or None, **settings},
            operands=operands,
            declared="",
            results=results,
            grid=grid,
            input_grid=operation.input_grid,
            has_weights=bool(weights),
            quantized_weights=is_coded or any(w.coding and w.coding.is_narrow for w in weights),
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

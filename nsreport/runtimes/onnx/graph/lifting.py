"""Reads an ONNX file's operations, with the grids of its integer tensors."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from onnx import NodeProto
from torch import Tensor

from nsreport.graph import kinds
from nsreport.graph.ops import Grid, Op, TensorType
from nsreport.graph.weights import StoredWeight
from nsreport.matching.layers import Pair
from nsreport.report.schema import Flow
from nsreport.runtimes.graphs.decoded import floats
from nsreport.runtimes.graphs.levels import LEVELS, grid_of
from nsreport.runtimes.graphs.lifting import LiftedGraph
from nsreport.runtimes.onnx.graph import operators
from nsreport.runtimes.onnx.graph.constants import Constants
from nsreport.runtimes.onnx.graph.matrices import WeightReader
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


class FileGraph(LiftedGraph):
    flows: Mapping[str, Flow] = {
        "static": "onnx-static",
        "dynamic": "onnx-dynamic",
        "weights": "onnx-blocks",
        "float16": "onnx-float16",
    }

    def __init__(self, builder: SessionBuilder) -> None:
        self.builder, self.constants = builder, Constants(builder)
        static = set(map(id, self.constants.nodes))
        nodes = [node for node in builder.nodes if id(node) not in static]
        self.operations = [Operation(each.name, "input", "input", [], [each.name]) for each in builder.inputs]
        self.operations += Grouper(builder, self.constants, nodes).operations()
        self.nodes, self.returned = self.operations, builder.outputs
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

    def constants_of(self, op: Op) -> list[StoredWeight]:
        node, constants = self.operations[op.key.call].node, self.constants
        triples = {} if node is None else {each[0]: each for each in operators.coded_inputs(node)}
        decoded = (
            (name, constants.dequantized(*triples[name], 0) if triples else constants.decoded(name))
            for name in self._constant_inputs(op)
        )
        return [each.named(constants.origin(name)) for name, each in decoded]

    def as_tensor(self, name: str, array: Any) -> Tensor:
        grid = self.read.get(name)
        if grid is None or grid.scale is None:
            return torch.from_numpy(array)
        # The twin keeps some signed tensors unsigned.
        zero_point = grid.zero_point + 128 * (grid.dtype == "int8" and array.dtype == np.uint8)
        return torch.from_numpy(array).to(torch.float32, copy=True).sub_(zero_point).mul_(grid.scale)

    def node_names(self, pair: Pair) -> list[str]:
        """As they were before quantizing, which is how `nodes_to_exclude` takes them."""
        nodes = (self.operations[op.key.call].node for op in pair.candidate.ops)
        return list(
            dict.fromkeys(_SUFFIX.sub("", node.name) for node in nodes if node is not None and node.name)
        )

    def type_of(self, name: str, array: Any) -> TensorType:
        """Integers on a grid count as real, so that QDQ and QOperator files read alike."""
        found = super().type_of(name, array)
        return replace(found, dtype="float32") if name in self.read and found.dtype != "opaque" else found

    def matrices_of(self, op: Op) -> list[StoredWeight]:
        operation, reader = self.operations[op.key.call], WeightReader(self.builder, self.constants)
        node, found = operation.node, None
        if node is None or not (constants := self._constant_inputs(op)):
            return []
        if op.kind in kinds.RECURRENT:
            return reader.recurrent(node)
        if op.kind in ("conv", "matmul"):
            found = reader.product(node, operation.weight_scale)
        elif node.op_type in ("Gather", "GatherBlockQuantized"):
            found = reader.table(node, *self._read_with.get(node.output[0], ("", "", ""))[1:])
        elif op.kind in kinds.NORMS and node.input[1] in constants:
            found = self.constants_of(op)[constants.index(node.input[1])]
        return [] if found is None else [found]

    def with_rounding(self, op: Op, earlier: Sequence[Op]) -> Op:
        operation, kind = self.operations[op.key.call], op.kind
        if (node := operation.node) is None:
            return op
        if kind == "matmul" and attribute(node, "alpha", 1) != 1:
            kind = "scaled_matmul"
        has_grid = kind == "quantize" or kind not in kinds.GLUE
        grid = self.written.get(operation.outputs[0]) if has_grid else None
        if node.op_type == "DynamicQuantizeLinear":
            grid = DYNAMIC
        elif kind == "quantize" and grid and _arrives_on(earlier, op.operands[0].producer) == grid:
            kind, grid = "identity", None  # after a reshape, quantizers repeat the step that came before it
        constants = self._constant_inputs(op) if kind not in kinds.GLUE else []
        is_coded = any(self.constants.is_coded(name) or operators.coded_inputs(node) for name in constants)
        return replace(
            op,
            kinds=(kind,),
            arguments={"bias": operation.bias or None, **operators.settings_of(node)},
            grid=grid,
            input_grid=operation.input_grid,
            quantized_weights=op.quantized_weights or is_coded,
        )

    def channel_terms(self, op: Op) -> tuple[Tensor | None, Tensor | None]:
        operation = self.operations[op.key.call]
        if (node := operation.node) and op.kind == "batch_norm" and len(self._constant_inputs(op)) == 4:
            gain, shift, mean, variance = (each.tensor.float() for each in self.constants_of(op))
            factor = gain / (variance + attribute(node, "epsilon", 1e-5)).sqrt()
            return factor, shift - mean * factor
        if node and op.kind in ("conv", "linear", "layer_norm"):
            name = input_at(node, 2) if op.kind == "layer_norm" else operation.bias
            return None, WeightReader(self.builder, self.constants).bias(node, name)
        return super().channel_terms(op)

    def _constant_inputs(self, op: Op) -> list[str]:
        """Those that stand for real numbers or may do so: no scales, no zero points."""
        node = self.operations[op.key.call].node
        names = [] if node is None else [triple[0] for triple in operators.coded_inputs(node)] or node.input
        return [name for name in names if name in self.constants]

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


def _arrives_on(ops: Sequence[Op], index: int) -> Grid | None:
    op = ops[index]
    while not op.grid and op.kind in kinds.GLUE and op.operands:
        op = ops[op.operands[0].producer]
    return op.grid


def _kept(node: NodeProto) -> int:
    """How many of its outputs hold values: a pool's second holds indices."""
    return len(node.output) if node.op_type == "Split" else 1

"""Turns a file's nodes into the same plain graph that tracing gives."""

import re
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from torch import Tensor

from nsreport.graph import kinds
from nsreport.graph.ops import Graph, Key, Op, Operand, Scope, TensorType
from nsreport.graph.trace import Trace
from nsreport.graph.weights import StoredWeight
from nsreport.matching.layers import Pair
from nsreport.report.schema import Flow
from nsreport.runtimes.graphs.session import Session

_WITH_WEIGHTS = {"matmul": "linear", "select": "embedding"}


@dataclass(frozen=True)
class Node:
    name: str
    function: str
    kind: str
    inputs: list[str]
    """The tensors that are not constant."""
    outputs: list[str]


class LiftedGraph(ABC):
    """An op's `key.call` is the index of its node."""

    flows: Mapping[str, Flow]
    """By what is rounded: `static` or `dynamic` activations, only `weights`, or all to `float16`."""
    nodes: Sequence[Node]
    returned: Sequence[str]

    @abstractmethod
    def constants_of(self, op: Op) -> list[StoredWeight]:
        """Its constant inputs that stand for real numbers."""

    @abstractmethod
    def matrices_of(self, op: Op) -> list[StoredWeight]:
        """The weights of a product, a table, a norm or a recurrent layer, as PyTorch lays them out."""

    @abstractmethod
    def with_rounding(self, op: Op, earlier: Sequence[Op]) -> Op:
        """With its grids and its arguments, and with whether its other constants are quantized."""

    @abstractmethod
    def as_tensor(self, name: str, array: Any) -> Tensor:
        """The real numbers that a run's array of this tensor stands for."""

    @abstractmethod
    def probe(self) -> Session:
        """It gives every tensor, as the file defines it."""

    @abstractmethod
    def twin(self, names: Sequence[str]) -> Session:
        """It gives the model's outputs and these tensors."""

    @abstractmethod
    def digest(self) -> bytes:
        """Of all that says what the model computes."""

    def channel_terms(self, op: Op) -> tuple[Tensor | None, Tensor | None]:
        """What the op multiplies its channels by, and what it adds to them. None is unknown."""
        is_simple = op.kind in ("mul", "div", "add") and not op.has_weights
        if not is_simple or len(constants := self.constants_of(op)) != 1:
            return None, None
        values = constants[0].tensor.float()
        return (None, values) if op.kind == "add" else (values if op.kind == "mul" else 1 / values, None)

    def type_of(self, name: str, array: Any) -> TensorType:
        is_tensor = isinstance(array, np.ndarray)
        return TensorType(array.dtype.name, array.shape) if is_tensor else TensorType("opaque", ())

    def inputs_of(self, op: Op) -> Sequence[str]:
        return self.nodes[op.key.call].inputs

    def outputs_of(self, op: Op) -> Sequence[str]:
        return self.nodes[op.key.call].outputs

    def node_names(self, pair: Pair) -> list[str]:
        return list(dict.fromkeys(op.scope.path for op in pair.candidate.ops if op.kind != "input"))

    def trace(self, arrays: Mapping[str, Any]) -> Trace:
        """`arrays` are the probe's."""
        producers = {name: index for index, node in enumerate(self.nodes) for name in node.outputs}
        types = {name: self.type_of(name, arrays.get(name)) for name in producers}
        ops: list[Op] = []
        weights, factors, offsets = {}, {}, {}
        for index, node in enumerate(self.nodes):
            op = Op(
                index=index,
                key=Key(node.name, node.kind, index),
                kinds=(node.kind,),
                function=node.function,
                scope=Scope(node.name, "" if node.kind == "input" else node.function, leaf=True),
                visit=index,
                source=None,
                arguments={"bias": None},
                operands=tuple(
                    Operand("input", at, 0, at, producers[k], types[k]) for at, k in enumerate(node.inputs)
                ),
                declared="",
                results=tuple(types[name] for name in node.outputs),
            )
            if op.results[0].real and (found := self._weights_of(op)):
                weights[index], op = found, _with_weights(op, found)
            op = self.with_rounding(op, ops)
            ops.append(replace(op, key=op.key._replace(kind=op.kind)))
            factor, offset = self.channel_terms(op) if op.result.real else (None, None)
            if factor is not None:
                factors[index] = factor.flatten()
            if offset is not None and offset.squeeze().ndim < 2:
                offsets[index] = offset.flatten()
        returned = frozenset(producers[name] for name in self.returned if name in producers)
        graph = Graph(tuple(ops), returned, tuple(op.key for op in ops))
        return Trace(graph, None, weights, factors, offsets=offsets)

    def _weights_of(self, op: Op) -> list[StoredWeight]:
        if op.kind not in kinds.AFFINE:
            return self.matrices_of(op)
        # A constant with two axes is a table, as of positions.
        return [each for each in self.constants_of(op)[:1] if each.tensor.squeeze().ndim >= 2]


def kind_in(table: Mapping[str, str], name: str) -> str:
    """`table` lists each kind's operators. Any other has its own name in snake case."""
    listed = (kind for kind, names in table.items() if f" {name} " in f" {names} ")
    return next(listed, None) or re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower()


def _with_weights(op: Op, weights: Sequence[StoredWeight]) -> Op:
    return replace(
        op,
        kinds=(_WITH_WEIGHTS.get(op.kind, op.kind),),
        has_weights=True,
        quantized_weights=any(each.coding and each.coding.is_narrow for each in weights),
        halved_weights=any(each.is_halved for each in weights),
    )

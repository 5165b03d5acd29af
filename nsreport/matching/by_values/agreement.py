"""How well the reference's values agree with the file's tensors, in dB."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from torch import Tensor

from nsreport.graph.differences import compare
from nsreport.graph.ops import Op, Operand
from nsreport.graph.tensors import real_tensors, real_values
from nsreport.matching.by_values.frontier import Frontier
from nsreport.matching.by_values.named_graph import NamedGraph

# The same arithmetic in another order, and the least that rounding inside a layer may leave.
SAME_DB, NEAR_DB = 50, 12

OperandPair = tuple[tuple[Op, Operand], tuple[Op, Operand]]


class Agreement:
    def __init__(self, sides: tuple[Frontier, Frontier], file: NamedGraph, arrays: Mapping[str, Any]) -> None:
        self._reference, self._candidate = sides
        self._file, self._arrays = file, arrays
        self._operands: dict[tuple[int, int], Tensor] = {}

    def remember(self, op: Op, arguments: Sequence[Tensor]) -> None:
        """Copies the op's operands, which it may overwrite."""
        for operand in self._reference.live_operands(op):
            for tensor in real_tensors(arguments[operand.position : operand.position + 1]):
                self._operands[op.index, operand.position] = tensor.detach().clone()

    def forget_settled(self) -> None:
        reference = self._reference
        self._operands = {
            key: each for key, each in self._operands.items() if reference.is_open(reference.ops[key[0]])
        }

    def input_db(self, op: Op, other: Op) -> float:
        for operand, other_operand in zip(
            self._reference.live_operands(op), self._candidate.live_operands(other), strict=False
        ):
            return self._operand_db(op, operand, other, other_operand)
        return -math.inf

    def result_db(self, values: Tensor, other: Op, maskable: bool = False) -> float:
        """An integer kernel's result is held against the values on its grid, however bad that grid is."""
        if (grid := other.grid) and (step := grid.scale):
            values = (real_values(values) / step).round_().mul_(step).clamp_(*grid.range)
        return self._db(values, self._file.outputs_of(other)[0], maskable)

    def operands(self, reference: Sequence[Op], candidate: Sequence[Op]) -> tuple[OperandPair, ...]:
        """Those of a layer's inputs that come from one layer, and hold the same values in the same order."""
        found: dict[int, OperandPair] = {}
        others = _outer_operands(self._candidate, candidate)
        for op, operand, source in _outer_operands(self._reference, reference):
            values = self._operands.get((op.index, operand.position))
            alike = [(other, each) for other, each, layer in others if layer == source and each.type.real]
            if values is None or not alike:
                continue
            scores = [self._operand_db(op, operand, *each) for each in alike]
            best = alike[scores.index(max(scores))]
            # A bad grid on the way in must not hide the input. Only a product may read it transposed.
            is_only = len(alike) == 1 and best[1].type.shape == values.shape and op.kind != "matmul"
            if max(scores) >= NEAR_DB or (is_only and source is not None):
                found.setdefault(operand.producer, ((op, operand), best))
        return tuple(found.values())

    def _operand_db(self, op: Op, operand: Operand, other: Op, other_operand: Operand) -> float:
        name = self._file.inputs_of(other)[other_operand.position]
        return self._db(self._operands.get((op.index, operand.position)), name)

    def _db(self, values: Tensor | None, name: str, maskable: bool = False) -> float:
        array = self._arrays.get(name)
        if values is None or not hasattr(array, "dtype") or not values.numel():
            return -math.inf
        sums = compare(values, self._file.as_tensor(name, array), maskable)
        if not sums.signal or sums.non_finite:  # zeros agree with any other zeros
            return -math.inf
        return 10 * math.log10(sums.signal / sums.error) if sums.error else math.inf


def _outer_operands(side: Frontier, ops: Sequence[Op]) -> list[tuple[Op, Operand, int | None]]:
    """With the layer that each comes from."""
    inner = {op.index for op in ops}
    return [
        (op, operand, side.layer_of.get(source.index))
        for op in ops
        for operand in side.live_operands(op)
        if (source := side.wiring.source(operand)).index not in inner
    ]

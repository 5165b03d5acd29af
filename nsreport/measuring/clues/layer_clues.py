"""All that is read of a layer once, beside its weights."""

from collections.abc import Iterator
from functools import cached_property

from nsreport.graph import kinds
from nsreport.graph.ops import Op
from nsreport.matching.description import Description
from nsreport.matching.layers import Pair
from nsreport.measuring.clues.op_constants import differing_constants
from nsreport.report.schema import BiasEvidence, LayerEvidence


class LayerClues:
    def __init__(self, description: Description) -> None:
        self._description = description

    def of(self, pair: Pair, bias: BiasEvidence | None) -> LayerEvidence | None:
        """None if there is nothing to say."""
        is_matrix = pair.kind in kinds.MATRIX and bool(pair.reference.ops)
        evidence = LayerEvidence(
            constants=differing_constants(pair, self._description),
            bias=bias,
            is_folded=any(op.kind != "relu" for op in (*pair.reference.folded, *pair.candidate.folded)),
            is_head=is_matrix and pair.base.index not in self._before_a_matrix,
            idle_quantizer=next(self._idle_quantizers(pair), None),
        )
        return None if evidence == LayerEvidence() else evidence

    @cached_property
    def _before_a_matrix(self) -> set[int]:
        found: set[int] = set()
        for op in reversed(self._description.traces[0].graph.ops):
            if op.kind in kinds.MATRIX or op.index in found:
                found.update(operand.producer for operand in op.operands)
        return found

    def _idle_quantizers(self, pair: Pair) -> Iterator[str]:
        """Those inside the layer's module, on its result, or on a model's input that it reads."""
        idle, ops = self._description.traces[1].idle_quantizers, pair.candidate.ops
        if not idle or not ops:
            return
        wiring = self._description.matching.wirings[1]
        beside: list[Op] = list(wiring.consumers(ops[-1]))
        for operand in ops[0].real_operands:
            way = list(wiring.upstream(operand.producer))
            beside += way if way[-1].kind == "input" else []
        yield from (idle[op.scope.path] for op in beside if op.scope.path in idle and op.kind in kinds.GLUE)
        scope = ops[0].scope
        if (scope.leaf and ops[0].kind != "relu") or ops[0].kind in kinds.WEIGHTED:
            yield from (why for path, why in idle.items() if f"{path}.".startswith(f"{scope.path}."))

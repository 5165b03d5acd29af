"""Finds the file's counterpart of an op that has no weights to go by."""

from collections.abc import Container, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from nsreport.graph import kinds
from nsreport.graph.ops import Op, same_shape
from nsreport.matching.by_values.agreement import NEAR_DB, SAME_DB, Agreement
from nsreport.matching.by_values.frontier import Frontier
from nsreport.matching.links import PairedBy

_SAME_KIND_BONUS_DB = 6
# Rounding once more costs this much at most.
_ONE_MORE_STEP_DB = 3


@dataclass(frozen=True)
class Found:
    ops: list[Op]
    end: Op
    paired_by: PairedBy


class ValueSearch:
    def __init__(self, sides: tuple[Frontier, Frontier], agreement: Agreement) -> None:
        self._reference, self._candidate = sides
        self._agreement = agreement

    def find(self, op: Op, reference: Sequence[Op], values: Tensor, barriers: Container[int]) -> Found | None:
        """`reference` has the reference's open ops up to `op`, which gave these values."""
        sources, candidate = self._reference.sources(op), self._candidate
        if not sources:
            return None
        agreements: dict[int, float] = {}
        ranked, same_kind = [], []
        for other in candidate.after(max(sources), barriers):
            ops = candidate.up_to(other) if _may_end_at(other, values) else []
            if not ops:
                continue
            is_same_kind = other.kind == op.kind and op.computes and other.result.shape == values.shape
            is_alone, has_same_sources = len(reference) == len(ops) == 1, candidate.sources(other) == sources
            if is_same_kind and has_same_sources and (is_alone or len(sources) > 1):
                same_kind.append(Found(ops, other, "dataflow"))
            is_rounded = candidate.rounds(ops) or self._reference.rounds(reference) or _is_half(values, ops)
            # An op that did not pair earlier may have left the two with other sources for good.
            least_db = NEAR_DB if is_rounded and (has_same_sources or is_same_kind) else SAME_DB
            agreement_db = self._agreement.result_db(
                values, other, op.index in self._reference.wiring.maskable
            )
            if agreement_db >= least_db:
                agreements[other.index] = min(agreement_db, SAME_DB)
                rank = agreements[other.index] + _SAME_KIND_BONUS_DB * (is_same_kind and is_alone)
                ranked.append((rank, other.result.shape == values.shape, -other.index))
        if ranked:
            end = self._last_step(op, candidate.ops[-max(ranked)[2]], agreements)
            return Found(candidate.up_to(end), end, "values")
        if same_kind and self._may_be_folded(op, same_kind[0].end):
            return None
        # The first op of its kind on the same operands, and yet other results: a fault.
        return same_kind[0] if same_kind and all(same_kind[0].end in k.ops for k in same_kind) else None

    def _may_be_folded(self, op: Op, other: Op) -> bool:
        """Whether the file's op may have the next constant too, as where two factors have become one."""
        step = self._reference.wiring.sole_reader(op, ("identity", "dropout"))
        is_repeated = op.kind in kinds.AFFINE and step and step.kind == op.kind and len(step.operands) == 1
        return bool(is_repeated) and all(
            each.kind != op.kind for each in self._candidate.wiring.readers(other)
        )

    def _last_step(self, op: Op, end: Op, agreements: dict[int, float]) -> Op:
        """A norm that is spelt out ends with its shift, even if that is too small to show in the values."""
        least_db = agreements[end.index] - _ONE_MORE_STEP_DB
        reference_next = {
            k.kind for k in self._reference.wiring.readers(op) if len(self._reference.live_operands(k)) == 1
        }
        while end.kind != op.kind and (step := self._candidate.wiring.sole_reader(end, kinds.TRANSPARENT)):
            is_part = (
                step.kind in kinds.AFFINE and len(step.operands) == 1 and step.kind not in reference_next
            )
            if not is_part or agreements.get(step.index, least_db - 1) < least_db:
                break
            end = step
        return end


def _may_end_at(other: Op, values: Tensor) -> bool:
    is_real = other.results[0].real and other.kind not in kinds.TRANSPARENT
    return is_real and same_shape(values.shape, other.results[0].shape)


def _is_half(values: Tensor, ops: Sequence[Op]) -> bool:
    return values.dtype in (torch.float16, torch.bfloat16) or any(op.result.dtype == "float16" for op in ops)

"""Finds the file's counterpart of a layer with weights, and what the file has folded into it."""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from nsreport.graph import kinds
from nsreport.graph.ops import Op
from nsreport.graph.trace import Trace
from nsreport.graph.weights import StoredWeight, WeightRows
from nsreport.matching.by_values.frontier import Frontier

# Weights rounded to two bits are more alike than this, and unrelated ones far less.
_ALIKE = 0.8
_SAMPLED_ROWS = 128
# Shorter vectors are alike by chance.
_TELLING_LENGTH = 16
_FOLDABLE = kinds.AFFINE | {"batch_norm"}

Size = tuple[str, int, int]


class WeightedLayers:
    def __init__(self, traces: tuple[Trace, Trace], sides: tuple[Frontier, Frontier]) -> None:
        self._traces, self._sides = traces, sides
        self._by_size: tuple[defaultdict[Size, list[Op]], ...] = (defaultdict(list), defaultdict(list))
        self._sizes: dict[int, Size] = {}
        self._rows: tuple[dict[int, Tensor], ...] = ({}, {})
        for side, traced in enumerate(traces):
            for op in traced.graph.ops:
                if op.kind in kinds.WEIGHTED and traced.weights.get(op.index):
                    weight = traced.weights[op.index][0]
                    size = (op.kind, *weight.matrix_shape)
                    self._by_size[side][size].append(op)
                    self._rows[side][op.index] = sampled_rows(weight)
                    if side == 0:
                        self._sizes[op.index] = size
        self.waiting = {op.index for size in self._by_size[0] for op in self._by_size[1][size]}
        """The file's ops that a layer of the reference may still claim. No other layer reaches past them."""
        self._unvisited = set(self._sizes)

    def __contains__(self, op: Op) -> bool:
        return op.index in self._sizes

    def claim(self, op: Op, input_db: Callable[[Op], float]) -> Op | str:
        """The counterpart, or why there is none. Dataflow says where it must be, and weights say which."""
        reference, candidate = self._sides
        self._unvisited.discard(op.index)
        size = self._sizes[op.index]
        pool = [other for other in self._by_size[1][size] if other.index in self.waiting]
        if not pool:
            return f"the file has no {op.kind} with weights of this shape"
        sources = reference.sources(op)
        near = [
            other
            for other in pool
            if not candidate.waits_for(other, self.waiting) and candidate.sources(other) == sources
        ]
        found: Op | str | None = self._most_alike(op, near, input_db)
        if found is None:
            found = self._by_place(op, near, pool, self._most_alike(op, pool, input_db))
        if isinstance(found, Op):
            self.waiting.discard(found.index)
        return found

    def folded_after(self, op: Op, counterpart: Op, end: Op) -> list[Op]:
        """The ops after the reference's that the file has in its weights. `end` is the file's last op."""
        reference, candidate = self._sides
        run: list[Op] = []
        while op.kind in ("conv", "linear") and (reader := reference.wiring.sole_reader((run or [op])[-1])):
            if reader.kind not in _FOLDABLE or len(reader.operands) != 1 or not reader.computes:
                break
            run.append(reader)
        if not run:
            return []
        readers = [k for k in candidate.wiring.readers(end) if k.kind in _FOLDABLE]
        follow = {reader.kind for reader in readers if len(candidate.live_operands(reader)) == 1}
        # By the graph alone, all is folded up to the first op that the file has too.
        by_graph = next((n for n, each in enumerate(run) if _alike_kinds(each.kind) & follow), len(run))
        fits = self._fits_db(op, counterpart, run)
        best = max(range(len(fits)), key=lambda count: (round(fits[count], 1), -abs(count - by_graph)))
        return run[: best if fits[best] > max(fits[by_graph] + 3, 6) else by_graph]

    def _most_alike(self, op: Op, others: Sequence[Op], input_db: Callable[[Op], float]) -> Op | None:
        likeness = {other.index: self._likeness(op, other) for other in others}
        best = max(likeness.values(), default=0)
        # A module that is called twice has the same weights in two places.
        tied = [other for other in others if likeness[other.index] >= max(best - 1e-4, _ALIKE)]
        return max(tied, key=input_db) if len(tied) > 1 else next(iter(tied), None)

    def _by_place(self, op: Op, near: list[Op], pool: list[Op], far: Op | None) -> Op | str:
        """Where nothing in the layer's place has its weights."""
        reference = self._sides[0]
        later = [each for each in self._by_size[0][self._sizes[op.index]] if each.index in self._unvisited]
        owners = {k.index: [each for each in later if self._likeness(each, k) >= _ALIKE] for k in near}
        siblings = [
            each
            for each in later
            if reference.sources(each) == reference.sources(op)
            and not any(k in self for k in reference.before(each))
        ]
        near = [other for other in near if not any(each in siblings for each in owners[other.index])]
        if far is not None:
            swapped = [other for other in near if owners[other.index]]
            return swapped[0] if len(swapped) == 1 else far

        def is_needed(other: Op) -> bool:
            rest = [each for each in pool if each is not other]
            return any(all(self._likeness(k, each) < _ALIKE for each in rest) for k in owners[other.index])

        near = [other for other in near if not is_needed(other)]
        near = [k for k in near if all(each.kind not in kinds.MATRIX for each in self._sides[1].before(k))]
        rivals = [k for k in siblings if all(self._likeness(k, each) < _ALIKE for each in pool)]
        if len(near) == 1 and not rivals:
            return near[0]
        if len(named := [other for other in near if self._is_named_after(other, op)]) == 1:
            return named[0]
        if near:
            return "no node has its weights, and the nodes in its place cannot be told apart"
        return f"the file has no {op.kind} with these weights, and none in this place"

    def _is_named_after(self, other: Op, op: Op) -> bool:
        last = re.escape(op.scope.path.rpartition(".")[2])
        names = f"{other.scope.path} {self._traces[1].weights[other.index][0].name}"
        return bool(last and re.search(rf"(^|[/. ]){last}[/.]", names))

    def _likeness(self, op: Op, other: Op) -> float:
        """A folded norm scales each row by any factor, and a moved scale each column."""
        reference, candidate = self._rows[0][op.index], self._rows[1][other.index]
        by_row = _mean_cosine(reference, candidate) if reference.shape[1] > 1 else 0
        return max(
            by_row,
            _mean_cosine(reference.T, candidate.T) if len(reference) >= _TELLING_LENGTH or not by_row else 0,
        )

    def _fits_db(self, op: Op, counterpart: Op, run: Sequence[Op]) -> list[float]:
        """How near the weights are with none of the run folded, with its first op, and so on."""
        reference, candidate = self._rows[0][op.index], self._rows[1][counterpart.index]
        channels = self._sizes[op.index][1]
        fits = [weights_db(reference, candidate)]
        for each in run:
            factor = self._traces[0].factors.get(each.index)
            if factor is not None and factor.numel() in (1, channels):
                reference = (
                    reference * factor.reshape(-1, 1).expand(channels, 1)[:: -(-channels // _SAMPLED_ROWS)]
                )
            fits.append(weights_db(reference, candidate))
        return fits


def recurrent_run(side: Frontier, first: Op, weights: Sequence[StoredWeight], traced: Trace) -> list[Op]:
    """PyTorch's one op is a node for each of its layers. Empty if the file has other layers."""
    run, found = [first], list(traced.weights[first.index])
    while len(found) < len(weights):
        readers = side.wiring.readers(run[-1])
        stacked = [reader for reader in readers if reader.kind == first.kind and reader.has_weights]
        if len(stacked) != 1:
            return []
        run += stacked
        found += traced.weights[stacked[0].index]
    return run if [each.count for each in found] == [each.count for each in weights] else []


def sampled_rows(weight: StoredWeight) -> Tensor:
    values = weight.values()
    return values[:: -(-len(values) // _SAMPLED_ROWS)].float().clone()


def are_alike(reference: StoredWeight, candidate: StoredWeight) -> bool:
    rows = [WeightRows(each).applied(slice(_TELLING_LENGTH)).float() for each in (reference, candidate)]
    return max(_mean_cosine(*rows), _mean_cosine(rows[0].T, rows[1].T)) >= _ALIKE


def _mean_cosine(reference: Tensor, candidate: Tensor) -> float:
    """Of the rows, without its sign. Rows that rounding has emptied do not count."""
    along = (reference * candidate).sum(1).abs() / reference.norm(dim=1).clamp_min(1e-30)
    mean = float(along.sum() / candidate.norm(dim=1).sum().clamp_min(1e-30))
    return mean if math.isfinite(mean) else 0


def _alike_kinds(kind: str) -> set[str]:
    return next((set(group) for group in (("add", "sub"), ("mul", "div")) if kind in group), {kind})


def weights_db(reference: Tensor, candidate: Tensor) -> float:
    ratio = reference.square().sum() / (candidate - reference).square().sum().clamp_min(1e-30)
    return float(torch.nan_to_num(10 * ratio.log10(), -100).clamp(-100, 100))

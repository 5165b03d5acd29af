"""Pairs ops by scope and call number, and by position between such anchors."""

import math
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Sequence
from difflib import SequenceMatcher

from nsreport.graph.ops import Op

_DEEPEST_WRAPPER = 4


def signature(op: Op) -> tuple[str, int, tuple[int, ...]]:
    return op.kind, math.prod(op.result.shape), op.result.shape[-1:]


class ScopeMatcher:
    """Compares module paths without the prefix that a wrapper gives to one side."""

    def __init__(self, reference: Sequence[Op], candidate: Sequence[Op]) -> None:
        def shared(prefixes: tuple[str, str]) -> int:
            left, right = (
                {(op.scope.path.removeprefix(prefix), op.kind) for op in ops}
                for prefix, ops in zip(prefixes, (reference, candidate), strict=True)
            )
            return len(left & right)

        options = [(left, right) for left in _prefixes(reference) for right in _prefixes(candidate)]
        self.prefixes = max(options, key=shared)

    def path(self, op: Op, side: int) -> str:
        return f"{op.scope.path}.".removeprefix(self.prefixes[side])

    def candidate_path(self, reference_path: str) -> str:
        return self.prefixes[1] + reference_path.removeprefix(self.prefixes[0])

    def reference_path(self, candidate_path: str) -> str:
        return self.prefixes[0] + candidate_path.removeprefix(self.prefixes[1])

    def pair(self, reference: Sequence[Op], candidate: Sequence[Op]) -> list[tuple[Op, Op]]:
        """Ops with the same scope, kind and call number, where both sides make as many calls."""
        groups: defaultdict[tuple[str, str], tuple[list[Op], list[Op]]] = defaultdict(lambda: ([], []))
        for side, ops in enumerate((reference, candidate)):
            for op in ops:
                groups[self.path(op, side), op.kind][side].append(op)
        return [
            pair
            for left, right in groups.values()
            if len(left) == len(right)
            for pair in zip(left, right, strict=True)
        ]


def _prefixes(ops: Sequence[Op]) -> list[str]:
    parts = ops[len(ops) // 2].scope.path.split(".")[:-1] if ops else []
    return ["".join(f"{part}." for part in parts[:n]) for n in range(min(len(parts), _DEEPEST_WRAPPER) + 1)]


def pair_by_position(
    reference: Sequence[Op], candidate: Sequence[Op], anchors: Iterable[tuple[int, int]]
) -> list[tuple[Op, Op]]:
    """Aligns (kind, shape) within each gap between anchors, which are pairs of op indices."""
    ordered: list[tuple[int, int]] = []
    for anchor in sorted(anchors):
        if not ordered or anchor[1] > ordered[-1][1]:
            ordered.append(anchor)
    gaps: defaultdict[int, tuple[list[Op], list[Op]]] = defaultdict(lambda: ([], []))
    for side, ops in enumerate((reference, candidate)):
        edges = [anchor[side] for anchor in ordered]
        for op in ops:
            gaps[bisect_left(edges, op.index)][side].append(op)
    pairs: list[tuple[Op, Op]] = []
    for left, right in gaps.values():
        in_reference, in_candidate = list(map(signature, left)), list(map(signature, right))
        if in_reference == in_candidate:
            pairs += zip(left, right, strict=True)
            continue
        for i, j, size in SequenceMatcher(
            None, in_reference, in_candidate, autojunk=False
        ).get_matching_blocks():
            # With a different number of like ops on each side, position cannot tell which is which.
            block = zip(left[i : i + size], right[j : j + size], strict=True)
            pairs += [
                (a, b)
                for a, b in block
                if in_reference.count(signature(a)) == in_candidate.count(signature(a))
            ]
    return pairs

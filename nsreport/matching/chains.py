"""Where a pair of layers ends: at the longest pattern that either side fused."""

from collections.abc import Container
from dataclasses import dataclass

from nsreport.graph import kinds
from nsreport.graph.ops import Grid, Op
from nsreport.matching.patterns import Patterns
from nsreport.matching.wiring import Wiring


@dataclass(frozen=True)
class Chain:
    """One side of a pair."""

    ops: tuple[Op, ...]  # the base first; empty where this side has no op, and is the identity
    values: tuple[Op, ...]  # the ops that give the layer's output, all the same numbers
    steps: tuple[Op, ...] = ()  # the quantize steps that the layer owns
    folded: tuple[Op, ...] = ()  # ops that the other side has in its weights

    @property
    def grid(self) -> Grid | None:
        return next((op.grid for op in (*self.steps, *self.ops[-1:]) if op.grid), None)


def chain_of(wiring: Wiring, ops: tuple[Op, ...], folded: tuple[Op, ...] = ()) -> Chain:
    steps = wiring.quantize_steps(ops[-1]) if _owns_steps(wiring, ops) else []
    values = wiring.real_results(steps)
    return Chain(ops, tuple(values), tuple(steps), folded) if values else Chain(ops, ops[-1:], (), folded)


def _owns_steps(wiring: Wiring, ops: tuple[Op, ...]) -> bool:
    return not wiring.has_integer_kernels and not ops[0].input_grid and wiring.is_quantized(ops[0])


class FusableRun:
    """The kinds that could be fused from a base op on: its own, then those of its sole readers."""

    def __init__(self, wiring: Wiring, base: Op, patterns: Patterns, taken: Container[int]) -> None:
        self.wiring = wiring
        atoms: list[tuple[str, Op, Op | None]] = [(kind, base, base) for kind in base.kinds]
        while len(atoms) < patterns.longest:
            reader = wiring.sole_reader(atoms[-1][1])
            if reader is None or not reader.computes or reader.index in taken:
                break
            feeding = next(o for o in reader.operands if wiring.source(o, ("identity",)) is atoms[-1][1])
            atoms += [(kind, reader, wiring.ops[feeding.producer]) for kind in reader.kinds]
        self.atoms = [(kind, op) for kind, op, _ in atoms[: max(patterns.match(atoms), len(base.kinds))]]

    def kind_at(self, position: int) -> str | None:
        return self.atoms[position][0] if position < len(self.atoms) else None

    def ops_before(self, position: int) -> tuple[Op, ...]:
        return tuple({op.index: op for _, op in self.atoms[:position]}.values())

    def is_boundary(self, position: int) -> bool:
        return position == len(self.atoms) or self.atoms[position][1] is not self.atoms[position - 1][1]

    def is_quantized_at(self, position: int) -> bool:
        """Whether the ops up to here stand for one kernel, since only their last result is quantized."""
        ops = self.ops_before(position)
        return _owns_steps(self.wiring, ops) and bool(self.wiring.quantize_steps(ops[-1]))

    def absorbs(self, position: int, op: Op) -> bool:
        """Whether the other side's `op` has no counterpart after here, and is in the weights or range."""
        if len(op.real_operands) != 1 or not self.is_boundary(position):
            return False
        later = [o for _, o in self.atoms[position:]] + self.wiring.readers(self.atoms[position - 1][1])
        if any(other.kind == op.kind and len(other.real_operands) == 1 for other in later):
            return False
        if op.kind == "relu":
            grid = chain_of(self.wiring, self.ops_before(position)).grid
            return grid is not None and grid.range[0] == 0
        return self.atoms[0][0] in ("conv", "linear") and (op.kind == "batch_norm" or op.kind in kinds.AFFINE)


def fuse(reference: FusableRun, candidate: FusableRun) -> tuple[Chain, Chain] | None:
    """The two chains that end on the same value; None if one side fuses an op that the other lacks."""
    runs, at = (reference, candidate), [1, 1]
    folded: tuple[list[Op], list[Op]] = ([], [])
    end: tuple[Chain, Chain] | None = None
    must_extend = True
    while True:
        if all(run.is_boundary(position) for run, position in zip(runs, at, strict=True)) and (
            must_extend or any(run.is_quantized_at(p) for run, p in zip(runs, at, strict=True))
        ):
            left, right = (
                chain_of(run.wiring, run.ops_before(p), tuple(ops))
                for run, p, ops in zip(runs, at, folded, strict=True)
            )
            end, must_extend = (left, right), False
        ahead = [run.atoms[p][1] if p < len(run.atoms) else None for run, p in zip(runs, at, strict=True)]
        absorbed = [
            side
            for side, op in enumerate(ahead)
            if op and runs[side].is_boundary(at[side]) and _is_absorbed(op, runs[1 - side], at[1 - side])
        ]
        if absorbed:
            side = absorbed[0]
            folded[side].append(runs[side].atoms[at[side]][1])
            at[side] += 1
            must_extend = True
        elif ahead[0] and _is_alike(reference.kind_at(at[0]), candidate.kind_at(at[1]), must_extend):
            # A second operand starts a new layer, unless one kernel does both.
            if not must_extend and len(ahead[0].real_operands) > 1:
                return end
            at = [at[0] + 1, at[1] + 1]
        else:
            return end


def _is_alike(reference: str | None, candidate: str | None, is_fused: bool) -> bool:
    """A ReLU6 is often swapped for a ReLU so that it fuses. The layer still pairs, and shows the error."""
    return reference == candidate or (is_fused and {reference, candidate} <= {"relu", "relu6", "hardtanh"})


def _is_absorbed(op: Op, other: FusableRun, position: int) -> bool:
    if other.is_boundary(position):
        return other.absorbs(position, op)
    # Inside a fused kernel, such as conv2d_relu, only what scales the weights can hide.
    is_affine = op.kind == "batch_norm" or op.kind in kinds.AFFINE
    return is_affine and len(op.real_operands) == 1 and other.atoms[0][0] in ("conv", "linear")

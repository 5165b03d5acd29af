"""Where a pair ends: after its quantize step, and after a ReLU that the step has made needless."""

from collections.abc import Sequence

from nsreport.graph import kinds
from nsreport.graph.ops import Grid, Op
from nsreport.matching.by_values.frontier import Frontier
from nsreport.matching.chains import Chain

CLAMPS = ("relu", "relu6", "hardtanh", "clamp")


def chains_to(
    sides: tuple[Frontier, Frontier], ops: tuple[list[Op], list[Op]], ends: tuple[Op, Op]
) -> tuple[Chain, Chain]:
    """`ends` give the same values, and may be reshapes after the ops."""
    reference, candidate = sides
    is_rounded = candidate.rounds(ops[1])
    chain = _chain(candidate, ops[1], ends[1], is_rounded)
    clamp = reference.wiring.sole_reader(ends[0]) if all(end.computes for end in ends) else None
    if clamp and clamp.kind in CLAMPS and len(clamp.operands) == 1 and ends[0].kind not in kinds.RECURRENT:
        clamps = [reader for reader in candidate.wiring.readers(ends[1]) if reader.kind in CLAMPS]
        longer = chain
        if clamps and clamps[0] is candidate.wiring.sole_reader(ends[1], kinds.TRANSPARENT):
            longer = _chain(candidate, [*ops[1], clamps[0]], clamps[0], is_rounded)
        # With a symmetric range the ReLU stays, and the step before it is calibrated for the values after it.
        stays = longer is not chain and chain.grid in (None, longer.grid)
        if longer.grid and (stays or (not clamps and _stands_for(longer.grid, clamp))):
            return _chain(reference, [*ops[0], clamp], clamp, False), longer
    return _chain(reference, ops[0], ends[0], False), chain


def _stands_for(grid: Grid, clamp: Op) -> bool:
    """Only a range that starts at zero does the work of a ReLU."""
    return grid.range[0] >= 0 or clamp.arguments.get("min_val", clamp.arguments.get("min", 0)) != 0


def _chain(side: Frontier, ops: Sequence[Op], end: Op, is_rounded: bool) -> Chain:
    """It owns the quantize step after it if it is quantized itself, as every runtime's layers do."""
    wiring = side.wiring
    if not end.computes and end.kind != "input":
        steps = [op for op in wiring.upstream(end.index) if op.kind == "quantize"]
        return Chain(tuple(ops), (end,), tuple(steps[-1:]))
    is_quantized = is_rounded or ops[0].kind == "input" or any(map(wiring.is_quantized, ops))
    owns_steps = is_quantized and not ops[0].input_grid and not end.grid and not wiring.has_integer_kernels
    steps = wiring.quantize_steps(end) if owns_steps else []
    values = wiring.real_results(steps)
    return Chain(tuple(ops), tuple(values), tuple(steps)) if values else Chain(tuple(ops), (end,))

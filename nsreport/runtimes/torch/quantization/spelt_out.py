"""Fake quantization that is spelt out in plain ops, as that of a KV cache is."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from torch import Tensor

from nsreport.graph.ops import Grid, Op, Operand
from nsreport.runtimes.torch.quantization.readers.reader import float_grid, static_scale

_ON_THE_WAY = ("identity", "round", "clamp", "add", "sub", "div")


def take_step(
    operands: Sequence[Operand], scale: Tensor, ops: list[Op], offsets: Mapping[int, Tensor]
) -> Grid | None:
    """The grid that a product by `scale` ends, if any. The ops on the way to it then become glue."""
    way: list[Op] = []
    while (
        len(operands) == 1
        and ops[operands[0].producer].kind in _ON_THE_WAY
        and "div" not in (k.kind for k in way)
    ):
        way.append(ops[operands[0].producer])
        operands = way[-1].operands
    by_kind = {"cast" if op.result.dtype.startswith("float8") else op.kind: op for op in way}
    if grid := "div" in by_kind and _grid(by_kind, scale, offsets):
        for op in way:
            ops[op.index] = replace(op, kinds=("identity",))
    return grid or None


def _grid(way: Mapping[str, Op], scale: Tensor, offsets: Mapping[int, Tensor]) -> Grid | None:
    scale = scale[:1] if (scale == scale[0]).all() else scale
    if "cast" in way:
        return float_grid(way["cast"].result.dtype, **static_scale(scale))
    ends = [way["clamp"].arguments.get(end) for end in ("min", "max")] if "clamp" in way else []
    levels = [round(end) for end in ends if isinstance(end, (int, float)) and abs(end) < 2**16]
    if "round" not in way or len(levels) < 2:
        return None
    zero_point = offsets.get(way["add"].index) if "add" in way else None
    fields = static_scale(scale, None if zero_point is None else zero_point[0])
    return Grid(
        f"{'u' * (levels[0] >= 0)}int{(levels[1] - levels[0]).bit_length()}", levels[0], levels[1], **fields
    )

"""The grid of a file's quantize step, from its constants."""

import torch
from torch import Tensor

from nsreport.graph.ops import Channels, Grid

LEVELS = {
    **{f"int{bits}": (-(2 ** (bits - 1)), 2 ** (bits - 1) - 1) for bits in (2, 4, 8, 16)},
    **{f"uint{bits}": (0, 2**bits - 1) for bits in (2, 4, 8, 16)},
    **dict.fromkeys(("float4_e2m1", "float4_e2m1fn"), (-6, 6)),
    **dict.fromkeys(("float8_e5m2", "float8_e5m2fnuz"), (-57344, 57344)),
    "float8_e4m3fn": (-448, 448),
    "float8_e4m3fnuz": (-240, 240),
}


def grid_of(
    dtype: str, levels: tuple[int, int], scale: Tensor, zero_point: Tensor, axis: int | None = None
) -> Grid:
    """Without an `axis`, the scales are shaped to broadcast over the values."""
    scale, zero_point = torch.broadcast_tensors(scale.nan_to_num(0, 0, 0), zero_point)
    scales, zero_points = (tuple(each.flatten().tolist()) for each in (scale, zero_point))
    if len(set(scales)) == len(set(zero_points)) == 1:
        return Grid(dtype, *levels, scales[0], int(zero_points[0]))
    axes = [at - scale.ndim for at, size in enumerate(scale.shape) if size > 1]
    channels = None if axes[1:] else Channels(axes[0] if axis is None else axis, scales, zero_points)
    return Grid(dtype, *levels, per_channel=True, channels=channels)

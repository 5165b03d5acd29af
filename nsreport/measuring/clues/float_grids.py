"""How values sit on a float8 grid. Its steps grow with the values, so only its range can be wrong."""

import torch
from torch import Tensor

from nsreport.graph.differences import energy
from nsreport.graph.ops import Grid
from nsreport.report.schema import GridEvidence
from nsreport.report.sums import coarse

_LEVELS = 256


def float_grid_evidence(values: Tensor, grid: Grid) -> GridEvidence | None:
    dtype, peak = getattr(torch, grid.dtype, None), float(values.abs().max())
    if dtype is None or not peak:
        return None

    def rounding_error(inside: Tensor, scale: float) -> float:
        return energy((inside / scale).to(dtype).float().mul_(scale).sub_(inside))

    fitted = rounding_error(values, peak / grid.quant_max)
    inside = values.clamp(*grid.range) if grid.scale else values
    return GridEvidence(
        signal=coarse(energy(values)),
        rounding_error=coarse(rounding_error(inside, grid.scale) if grid.scale else fitted),
        clipping_error=coarse(energy(values - inside)),
        fitted_error=coarse(fitted),
        values=values.numel(),
        clipped_values=int((values != inside).sum()),
        levels=_LEVELS,
        available_levels=_LEVELS,
        batches=1,
    )

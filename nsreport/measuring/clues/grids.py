"""Puts values on an activation's grid, and sees how they sit there."""

import math

import torch
from torch import Tensor

from nsreport.graph.differences import energy, in_memory_order
from nsreport.graph.ops import Grid
from nsreport.graph.tensors import tiled
from nsreport.report.schema import GridEvidence
from nsreport.report.sums import coarse

_MOST_VALUES = 1 << 15


def on_grid(values: Tensor, grid: Grid) -> tuple[Tensor, Tensor]:
    """Clipped to the range, and rounded too. A scale that a kernel chooses is only imitated."""
    factor = _pre_scale(values, grid)
    values = values if factor is None else values * factor
    inside = _clipped(values, grid)
    rounded = _rounded(inside, grid, _step(values, grid))
    return (inside, rounded) if factor is None else (inside / factor, rounded / factor)


def grid_evidence(values: Tensor, grid: Grid) -> GridEvidence | None:
    factor = _pre_scale(values, grid)
    values = values if factor is None else values * factor
    is_known = grid.is_simple and (not grid.channels or _of_channels(values, grid))
    if not is_known or not any(bounds := range_of(values) or (0, 0)):
        return None
    clipping, clipped = 0.0, 0
    inside = values
    if grid.channels or (grid.scale and (bounds[0] < grid.range[0] or bounds[1] > grid.range[1])):
        inside = _clipped(values, grid)
        beyond = values - inside
        clipping, clipped = energy(beyond), int(beyond.count_nonzero())
    # Rounding is alike everywhere, so some thousands of the values tell it.
    step, fitted_step = _step(values, grid), _fitted_step(bounds, grid)
    if isinstance(step, Tensor):
        step = _thinned(step.expand_as(values), values)
    sample, inside = _thinned(values, values), _thinned(inside, values)
    each = values.numel() / len(sample)
    levels = (inside / step)[inside != 0]
    tail, available = len(levels) // 200, 256 if grid.is_float else grid.quant_max - grid.quant_min + 1
    ends = [
        0,
        *(round(float(levels.kthvalue(k).values)) for k in (tail + 1, len(levels) - tail) if len(levels)),
    ]
    counts = levels.round().unique(return_counts=True)[1].sort(descending=True).values
    return GridEvidence(
        signal=coarse(energy(values)),
        rounding_error=coarse(each * energy(_rounded(inside, grid, step) - inside)),
        clipping_error=coarse(clipping),
        fitted_error=coarse(each * energy(_rounded(sample, grid, fitted_step) - sample)),
        values=values.numel(),
        clipped_values=clipped,
        levels=available if grid.is_float else max(ends) - min(ends) + 1,
        busy_levels=available if grid.is_float else int((counts.cumsum(0) < 0.9 * len(levels)).sum()) + 1,
        available_levels=available,
        batches=1,
    )


def range_of(values: Tensor) -> tuple[float, float] | None:
    if not values.numel():
        return None
    low, high = map(float, in_memory_order(values, values).aminmax())
    return (low, high) if math.isfinite(high - low) and max(-low, high) < 1e15 else None


def _pre_scale(values: Tensor, grid: Grid) -> Tensor | None:
    factor = torch.tensor(grid.pre_scale).reshape(grid.pre_scale_shape) if grid.pre_scale else None
    return None if factor is None else tiled(factor, values.shape)


def _of_channels(values: Tensor, grid: Grid) -> list[Tensor]:
    """Their scales and their zero points. Nothing if a reshape on the way has moved the channels."""
    if grid.channels is None or not -values.ndim <= (axis := grid.channels.axis) < values.ndim:
        return []
    shape = [-1] + [1] * (values.ndim - 1 - axis % values.ndim)
    is_fitting = values.shape[axis] == len(grid.channels.scales)
    return [torch.tensor(each).reshape(shape) for each in grid.channels[1:] if is_fitting]


def _clipped(values: Tensor, grid: Grid) -> Tensor:
    if channels := _of_channels(values, grid):
        scales, zero_points = channels
        return values.clamp((grid.quant_min - zero_points) * scales, (grid.quant_max - zero_points) * scales)
    # A mask's constant can put the range past the largest float.
    return values if grid.scale is None else values.clamp(max(grid.range[0], -1e38), min(grid.range[1], 1e38))


def _step(values: Tensor, grid: Grid) -> Tensor | float:
    if channels := _of_channels(values, grid):
        return channels[0].clamp_min(1e-30)
    if grid.per_token:
        return values.abs().amax(-1, keepdim=True).clamp_min(1e-30) / ((grid.quant_max - grid.quant_min) / 2)
    return grid.scale or _fitted_step(range_of(values) or (0, 0), grid)


def _fitted_step(bounds: tuple[float, float], grid: Grid) -> float:
    low, high = bounds
    span = 2 * max(-low, high) if grid.is_float else max(high, 0) - min(low, 0)
    return max(span / (grid.quant_max - grid.quant_min), 1e-30)


def _rounded(values: Tensor, grid: Grid, step: Tensor | float) -> Tensor:
    in_steps, small_float = values / step, grid.is_float and getattr(torch, grid.dtype, None)
    return (in_steps.to(small_float).float() if small_float else in_steps.round_()).mul_(step)


def _thinned(values: Tensor, like: Tensor) -> Tensor:
    """At most some thousands of the values. The stride is prime, so as not to follow an axis."""
    flat = in_memory_order(values, like).reshape(-1)
    stride = len(flat) // _MOST_VALUES + 1
    while stride > 1 and (stride < 11 or any(stride % n == 0 for n in range(2, math.isqrt(stride) + 1))):
        stride += 1
    return flat[::stride]

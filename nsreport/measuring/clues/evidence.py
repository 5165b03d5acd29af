"""What the causes need to know of a layer's values: histograms, and how they sit on their grid."""

import math
from collections import defaultdict
from collections.abc import Sequence

import torch
from torch import Tensor

from nsreport.graph import differences
from nsreport.graph.calls import Call
from nsreport.graph.masks import left_out
from nsreport.graph.ops import Grid, Key
from nsreport.graph.tensors import real_values, tiled
from nsreport.matching.layers import Pair
from nsreport.measuring.clues.float_grids import float_grid_evidence
from nsreport.measuring.layers.loggers import Probe
from nsreport.measuring.layers.plan import Plan
from nsreport.measuring.layers.store import LoggedTensor, Store
from nsreport.report.schema import GridEvidence, Histogram, Sampled, Sums
from nsreport.report.schema.layers import HISTOGRAM_BINS
from nsreport.report.sums import add, coarse

_MOST_VALUES = 1 << 15


class Gatherer(Probe):
    """Gathers the evidence of one batch, and keeps each layer's local error for the blame."""

    def __init__(self, plan: Plan, store: Store, keep_errors: bool) -> None:
        self.sampled: defaultdict[str, Sampled] = defaultdict(Sampled)
        self.errors: dict[str, list[LoggedTensor]] = {}
        self._store, self._keep_errors = store, keep_errors
        pairs = [pair for pair in plan.matching.pairs if pair.reference.ops and pair.candidate.ops]
        self.kernels: dict[Key, Pair] = {pair.candidate.ops[0].key: pair for pair in pairs}
        self._bias_faults, self._maskable = plan.bias_faults, plan.matching.wirings[0].maskable
        self._quantizing = {pair.grid_operand[0].key: pair for pair in pairs if pair.grid_operand}

    def kernel_error(self, key: Key, energy: float) -> None:
        self._add(self.kernels[key], Sampled(kernel_error=coarse(energy)))

    def reference_op(self, call: Call) -> None:
        pair = self._quantizing.get(call.key)
        if pair and pair.input_grid and pair.grid_operand:
            values = real_values(call.tensors()[pair.grid_operand[1].position].detach())
            grid, is_maskable = pair.input_grid, pair.grid_operand[1].producer in self._maskable
            masked = left_out(values, values, True) if is_maskable else None
            self._add(pair, Sampled(input=_unmasked_evidence(values, masked, grid)))

    def layer(self, pair: Pair, ours: Sequence[Tensor], theirs: Sequence[Tensor], local: Sums) -> None:
        values, masked = real_values(ours[0]), None
        if pair.maskable:
            masked = left_out(values, real_values(theirs[0]).reshape(values.shape), True)
        if fault := self._bias_faults.get(pair.name):
            self._add(pair, fault.sampled(pair, values, real_values(theirs[0]).reshape(values.shape)))
        grid = pair.candidate.grid
        self._add(
            pair,
            Sampled(
                local_signal=local.signal,
                local_error=local.error,
                output=_unmasked_evidence(values, masked, grid) if grid else None,
                histogram=histogram(values if masked is None else values[~masked]),
            ),
        )
        if self._keep_errors and (local.error or len(ours) > 1):
            errors = (differences.error_of(o, t, pair.maskable) for o, t in zip(ours, theirs, strict=True))
            self.errors[pair.name] = [self._store.hold(error, copy=False) for error in errors]

    def _add(self, pair: Pair, sampled: Sampled) -> None:
        self.sampled[pair.name] = add(self.sampled[pair.name], sampled)


def _unmasked_evidence(values: Tensor, masked: Tensor | None, grid: Grid) -> GridEvidence | None:
    if masked is None or not masked.any():
        return grid_evidence(values, grid)
    evidence = grid_evidence(values[~masked], grid)
    return evidence and evidence.replace(masked_values=int(masked.sum()))


def _busy_levels(in_steps: Tensor) -> int:
    """The fewest levels that hold nine in ten of the values. Unlike a span, it passes over gaps."""
    if not len(in_steps):
        return 0
    levels = in_steps.round().nan_to_num_().clamp_(-(1 << 16), 1 << 16).long()
    counts = torch.bincount(levels - levels.min()).sort(descending=True).values
    return int((counts.cumsum(0) < 0.9 * len(levels)).sum()) + 1


def _range_of(values: Tensor) -> tuple[float, float] | None:
    if not values.numel():
        return None
    low, high = map(float, differences.in_memory_order(values, values).aminmax())
    return (low, high) if math.isfinite(high - low) and max(-low, high) < 1e15 else None


def _thinned(values: Tensor) -> Tensor:
    """At most some thousands of the values. The stride is prime, so as not to follow an axis."""
    flat = differences.in_memory_order(values, values).reshape(-1)
    stride = len(flat) // _MOST_VALUES + 1
    while stride > 1 and (stride < 11 or any(stride % n == 0 for n in range(2, math.isqrt(stride) + 1))):
        stride += 1
    return flat[::stride]


def histogram(values: Tensor) -> Histogram | None:
    """Bins are powers of two wide and start from zero, so that any two histograms merge."""
    bounds = _range_of(values)
    if bounds is None:
        return None
    low, high = bounds
    span = max(high - low, max(-low, high) * 2**-12, 2**-40)
    exponent = math.ceil(math.log2(span / (HISTOGRAM_BINS - 1)))
    first, last = math.floor(low / 2**exponent), math.floor(high / 2**exponent)
    flat = differences.in_memory_order(values, values).reshape(-1)
    counts = torch.zeros(last - first + 1, dtype=torch.int64)
    for chunk in flat.split(1 << 18):
        bins = chunk.mul(2.0**-exponent).floor_().sub_(first).to(torch.uint8)
        counts += torch.bincount(bins, minlength=len(counts))
    # Inside `torch.func.grad`, torch 2.5 refuses `tolist`.
    return Histogram(exponent=exponent, first=first, counts=[int(count) for count in counts])


def grid_evidence(values: Tensor, grid: Grid) -> GridEvidence | None:
    if grid.pre_scale:
        values = values * tiled(torch.tensor(grid.pre_scale).reshape(grid.pre_scale_shape), values.shape)
    bounds = _range_of(values)
    if bounds is None or not grid.is_simple:
        return None
    if grid.is_float:
        return float_grid_evidence(values, grid)
    low, high = min(bounds[0], 0), max(bounds[1], 0)
    available = grid.quant_max - grid.quant_min
    fitted_step = (high - low) / available
    if not fitted_step:
        return None
    step: Tensor | float = grid.scale or fitted_step
    if grid.per_token:
        step = values.abs().amax(-1, keepdim=True).clamp_min(1e-30) / (available / 2)
    grid_low, grid_high = grid.range if grid.scale else (low, high)
    inside, clipping, clipped = values, 0.0, 0
    if low < grid_low or high > grid_high:
        inside = values.clamp(grid_low, grid_high)
        beyond = values - inside
        clipping, clipped = differences.energy(beyond), int(beyond.count_nonzero())
    in_steps = inside / step
    sample = _thinned(in_steps)
    non_zero = sample[sample != 0]
    tail = len(non_zero) // 200
    ends = [float(non_zero.kthvalue(k).values) for k in (tail + 1, len(non_zero) - tail) if len(non_zero)]
    return GridEvidence(
        signal=coarse(differences.energy(values)),
        rounding_error=coarse(differences.energy(in_steps.round().sub_(in_steps).mul_(step))),
        clipping_error=coarse(clipping),
        fitted_error=coarse(values.numel() * len(non_zero) / len(sample) * fitted_step**2 / 12),
        values=values.numel(),
        clipped_values=clipped,
        levels=round(max([0, *ends])) - round(min([0, *ends])) + 1,
        busy_levels=_busy_levels(non_zero),
        available_levels=available + 1,
        batches=1,
    )

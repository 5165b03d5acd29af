"""An output's sums for each sample and for each slice of its other axes, from which its parts are found."""

from dataclasses import dataclass, field

import torch
import torch.nn.functional as F
from torch import Tensor

from nsreport.report.schema import AxisSums, BatchSums

# The slices of a longer axis are pooled by size, which keeps a vocabulary's sums small.
_MOST_SLICES = 1024
# One pool for each doubling of the power, around 1.
_POOLS = 128
# Leaves room to add the fourth powers of many batches.
_LARGEST = 1e300

Pools = dict[int, Tensor | None]


@dataclass
class Layout:
    """What the first batch decides about an output's sums, so that every batch and shard sums alike."""

    pools: Pools = field(default_factory=dict)
    """For each long axis, the pool of each slice."""
    origin: Tensor | None = None
    """The first sample's sketch."""


def axis_sums(axis: int, moments: Tensor, pools: Pools) -> AxisSums:
    """`moments` has a row for the counts, the signal, the error and the fourth powers."""
    length = moments.shape[1]
    if axis not in pools:
        pools[axis] = _pools_by_size(moments) if length > _MOST_SLICES else None
    if (by_size := pools[axis]) is None:
        places, stride = torch.arange(length).clamp_max(_MOST_SLICES - 1), 1
    else:  # slices that the first batch lacked have no size, as those that were zero
        places, stride = F.pad(by_size, (0, length - len(by_size))), 0
    pooled = moments.new_zeros(4, min(length, _MOST_SLICES) if stride else _POOLS)
    pooled = pooled.index_add_(1, places, moments).clamp_max(_LARGEST)
    # As `coarse` does, so that the order of the batches cannot matter.
    mantissa, exponent = torch.frexp(pooled[1:])
    signal, error, fourth = torch.ldexp((mantissa * 2**28).round() / 2**28, exponent).tolist()
    counts = pooled[0].long().tolist()
    return AxisSums(axis=axis, stride=stride, count=counts, signal=signal, error=error, fourth=fourth)


def _pools_by_size(moments: Tensor) -> Tensor:
    power = (moments[1] / moments[0].clamp_min(1)).clamp_max(_LARGEST)
    return (torch.frexp(power).exponent.long() + _POOLS // 2).clamp(1, _POOLS - 1) * (power > 0)


def sample_sums(batch: int, moments: Tensor, per_sample: bool, broken: Tensor) -> BatchSums:
    signal, error, fourth = (
        [float(f"{value:.7g}") for value in row] for row in moments[1:].clamp_max(_LARGEST).tolist()
    )
    counts = moments[0].long().tolist()
    return BatchSums(
        batch=batch,
        signal=signal,
        error=error,
        per_sample=per_sample,
        count=counts,
        fourth=fourth,
        non_finite=broken.nonzero().flatten().tolist(),
    )

"""An output's sums for each sample and for each slice of its other axes, from which its parts are found."""

import torch
from torch import Tensor

from nsreport.report.schema import AxisSums, BatchSums

# A longer axis is pooled in runs of neighbours, which keeps a vocabulary's sums small.
_MOST_SLICES = 1024
# Leaves room to add the fourth powers of many batches.
_LARGEST = 1e300


def axis_sums(axis: int, moments: Tensor, strides: dict[int, int]) -> AxisSums:
    """`moments` has a row for the counts, the signal, the error and the fourth powers."""
    length = moments.shape[1]
    stride = strides.setdefault(axis, -(-length // _MOST_SLICES))
    runs = (torch.arange(length) // stride).clamp_max(_MOST_SLICES - 1)
    pooled = moments.new_zeros(4, int(runs[-1]) + 1).index_add_(1, runs, moments).clamp_max(_LARGEST)
    # As `coarse` does, so that the order of the batches cannot matter.
    mantissa, exponent = torch.frexp(pooled[1:])
    signal, error, fourth = torch.ldexp((mantissa * 2**28).round() / 2**28, exponent).tolist()
    counts = pooled[0].long().tolist()
    return AxisSums(axis=axis, stride=stride, count=counts, signal=signal, error=error, fourth=fourth)


def sample_sums(batch: int, moments: Tensor, per_sample: bool) -> BatchSums:
    signal, error, fourth = (
        [float(f"{value:.7g}") for value in row] for row in moments[1:].clamp_max(_LARGEST).tolist()
    )
    counts = moments[0].long().tolist()
    return BatchSums(
        batch=batch, signal=signal, error=error, per_sample=per_sample, count=counts, fourth=fourth
    )

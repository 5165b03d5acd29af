"""Where a layer's output keeps the samples. Its shape cannot tell: it may be [T, B, H] or [B * T, H]."""

from dataclasses import dataclass

import torch
from torch import Tensor

from nsreport.graph.differences import in_memory_order

# From this many values a sample, a dot product for each beats one product of the whole.
_LONG = 1 << 13


@dataclass(frozen=True)
class SampleAxis:
    axis: int
    is_interleaved: bool
    """The samples take turns along the axis, as in [T * B]. Otherwise each has one run of it."""

    def fits(self, values: Tensor, samples: int) -> bool:
        return self.axis < values.ndim and values.shape[self.axis] % samples == 0 and values.numel() > 0

    def split(self, values: Tensor, samples: int) -> Tensor:
        """A view with the samples first."""
        sizes = (-1, samples) if self.is_interleaved else (samples, -1)
        return torch.unflatten(values, self.axis, sizes).movedim(self.axis + self.is_interleaved, 0)


def find_sample_axis(gradient: Tensor, sample: int, samples: int) -> SampleAxis | None:
    """`gradient` is that of one sample's outputs. None if it reaches beyond any one sample's place."""
    reached = int(gradient.count_nonzero())
    for axis in range(gradient.ndim):
        for each in (SampleAxis(axis, False), SampleAxis(axis, True)):
            if (
                each.fits(gradient, samples)
                and each.split(gradient, samples)[sample].count_nonzero() == reached
            ):
                return each
    return None


def products_by_sample(gradient: Tensor, error: Tensor, axis: SampleAxis | None, samples: int) -> Tensor:
    """<gradient, error> for each sample, or one value without an axis."""
    gradient = gradient.to(error.dtype)
    if axis is None or not axis.fits(error, samples):
        return _dot(gradient, error)[None].double()
    gradient, error = axis.split(gradient, samples), axis.split(error, samples)
    if error.numel() < _LONG * samples:
        return (gradient * error).reshape(samples, -1).sum(1).double()
    return torch.stack(list(map(_dot, gradient, error))).double()


def _dot(gradient: Tensor, error: Tensor) -> Tensor:
    left, right = (in_memory_order(values, error).reshape(-1) for values in (gradient, error))
    return torch.dot(left, right)

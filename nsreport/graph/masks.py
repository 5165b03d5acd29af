"""Additive masks: the large negative constants that hide a position from a softmax."""

import torch
from torch import Tensor

from nsreport.graph.scales import MASK_BELOW

# A mask lies this many times further from zero than the values that it spares.
_GAP = 10
NEAREST_MASK = 1000
"""Not even a rounded mask is nearer to zero."""


def left_out(reference: Tensor, candidate: Tensor, maskable: bool) -> Tensor:
    """The positions that do not count: masked ones, and infinities that both sides have."""
    huge = torch.finfo(torch.float32).max / 4
    ignored = (reference.abs() > huge) & (candidate * reference.sign() >= torch.finfo(torch.float16).max)
    masked = reference <= MASK_BELOW
    if maskable and masked.any():
        spared = float(reference.masked_fill(masked, 0).abs().max())
        nearest = float(reference[masked].max())
        if -nearest > _GAP * spared and (not masked.all() or nearest < -huge):
            return ignored | masked
    return ignored


def is_mask_constant(values: Tensor) -> Tensor:
    """Near a power of ten, or near the end of float16: what people write as a mask."""
    power = (-values).clamp_min(1).log10()
    return ((power - power.round()).abs() < 0.005) | ((values + torch.finfo(torch.float16).max).abs() < 100)

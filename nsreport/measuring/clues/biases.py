"""Compares a pair's biases, and finds the part of its error that they make."""

from dataclasses import dataclass

import torch
from torch import Tensor

from nsreport.graph import kinds
from nsreport.graph.differences import energy
from nsreport.graph.trace import Trace
from nsreport.matching.chains import Chain
from nsreport.matching.description import Description
from nsreport.matching.layers import Pair
from nsreport.report.schema import BiasEvidence, Sampled
from nsreport.report.sums import coarse, significant, sqnr_db

_INT32_MAX = 2**31 - 1
# Folding in another order, or in half precision, stays above this.
_SAME_DB = 60
_CHANNELS_FIRST = ("conv", "batch_norm", "group_norm", "instance_norm")


@dataclass(frozen=True)
class BiasFault:
    """Biases that differ, or that do not fit an integer kernel's accumulator."""

    evidence: BiasEvidence
    reference: Tensor
    error: Tensor
    overflows: Tensor

    def sampled(self, pair: Pair, ours: Tensor, theirs: Tensor) -> Sampled:
        """Only the values can tell: a kernel may add its bias in float, and a corrected one cancels error."""
        shape = _along_channels(pair, ours, len(self.error))
        if shape is None or not ours.numel():
            return Sampled()
        error, shift = (theirs - ours).nan_to_num_(0, 0, 0), self.error.reshape(shape)
        # Where an activation or the range cuts a value off, any part of the shift may come through.
        is_cut = (ours == 0) | (theirs == theirs.min()) | (theirs == theirs.max())
        passed = torch.where(is_cut, error.clamp(shift.clamp_max(0), shift.clamp_min(0)), shift)
        grid = pair.candidate.grid
        tolerance = (self.reference.abs() / 20).clamp_min(grid.scale or 0 if grid else 0).reshape(shape)
        is_wrong = self.overflows.reshape(shape) & (error.abs() > tolerance)
        return Sampled(
            bias_error=coarse(energy(error) - energy(error - passed)),
            overflow_error=coarse(energy(error * is_wrong)),
        )


def bias_faults(description: Description) -> dict[str, BiasFault]:
    found = ((pair.name, bias_fault(pair, description)) for pair in description.matching.pairs)
    return {name: fault for name, fault in found if fault}


def bias_fault(pair: Pair, description: Description) -> BiasFault | None:
    ours, theirs = map(_bias_of, (pair.reference, pair.candidate), description.traces)
    if ours is None or theirs is None or len({1, len(ours), len(theirs)}) > 2:
        return None
    if pair.kind == "add" and len(ours) == len(theirs) == 1:  # a constant, such as an eps
        return None
    ours, theirs = (bias.float() for bias in torch.broadcast_tensors(ours, theirs))
    error = theirs - ours
    if not error.isfinite().all():
        return None
    figure = sqnr_db(energy(ours.double()), energy(error.double()))
    evidence = BiasEvidence(sqnr_db=figure, is_lost=bool(ours.any() and not theirs.any()))
    overflows = torch.zeros_like(ours, dtype=torch.bool)
    if scales := _scales(pair, description, len(ours)):
        needed = ours.abs().double() / (scales[0] * _INT32_MAX)
        overflows = (needed > scales[1]) & (scales[1] > 0)
        if overflows.any():
            evidence = evidence.replace(
                overflowing_channels=int(overflows.sum()), least_weight_scale=significant(float(needed.max()))
            )
    return BiasFault(evidence, ours, error, overflows) if figure < _SAME_DB or overflows.any() else None


def _bias_of(chain: Chain, traced: Trace) -> Tensor | None:
    """What the layer adds to each channel before its activation."""
    bias = traced.offsets.get(chain.ops[0].index) if chain.ops else None
    for op in chain.ops[1:]:
        factor, offset = traced.factors.get(op.index), traced.offsets.get(op.index)
        if bias is None or (factor is None and offset is None):
            break
        if len({1, *(len(each) for each in (bias, factor, offset) if each is not None)}) > 2:
            return None
        bias = bias * (1 if factor is None else factor) + (0 if offset is None else offset)
    return bias


def _scales(pair: Pair, description: Description, channels: int) -> tuple[float, Tensor] | None:
    """The input's static scale, and the weight's for each channel."""
    base = pair.candidate.ops[0]
    weights = description.traces[1].weights.get(base.index, ())
    if pair.kind not in ("conv", "linear") or len(weights) != 1 or not base.real_operands:
        return None
    grid = pair.input_grid or description.matching.wirings[1].arriving_grid(base.real_operands[0])
    coding = weights[0].coding
    if grid is None or not grid.scale or coding is None or coding.scale is None:
        return None
    scale = coding.scale.abs().flatten()
    return (grid.scale, scale) if len(scale) in (1, channels) else None


def _along_channels(pair: Pair, values: Tensor, channels: int) -> list[int] | None:
    """The shape in which a bias broadcasts over the layer's output."""
    if pair.kind in kinds.RECURRENT or not values.ndim:
        return None
    last = values.ndim - 1
    for axis in (min(1, last), 0) if pair.kind in _CHANNELS_FIRST else (last, min(1, last)):
        if channels in (1, values.shape[axis]):
            return [channels] + [1] * (last - axis)
    return None

"""Compares a pair's biases."""

import math

import torch
from torch import Tensor

from nsreport.graph.differences import energy
from nsreport.graph.trace import Trace
from nsreport.matching.chains import Chain
from nsreport.matching.description import Description
from nsreport.matching.layers import Pair
from nsreport.report.schema import BiasEvidence
from nsreport.report.sums import significant, sqnr_db

_INT32_MAX = 2**31 - 1
# Folding in another order, or in half precision, stays above this.
_SAME_DB = 60


def compare_biases(pair: Pair, description: Description) -> tuple[BiasEvidence | None, Tensor | None]:
    """The evidence unless they agree and fit; and what their difference adds to the first op's result."""
    reference, candidate = map(_bias_of, (pair.reference, pair.candidate), description.traces)
    if reference is None or candidate is None or len({1, len(reference), len(candidate)}) > 2:
        return None, None
    reference, candidate = (bias.float() for bias in torch.broadcast_tensors(reference, candidate))
    error = candidate - reference
    # One number that is added is a constant, such as an eps.
    if not error.isfinite().all() or (pair.kind == "add" and len(reference) == 1):
        return None, None
    figure = sqnr_db(energy(reference.double()), energy(error.double()))
    evidence = BiasEvidence(sqnr_db=figure, is_lost=bool(reference.any() and not candidate.any()))
    if scales := _scales(pair, description, len(reference)):
        needed = reference.abs().double() / (scales[0] * _INT32_MAX)
        if overflows := int(((needed > scales[1]) & (scales[1] > 0)).sum()):
            least = significant(float(needed.max()))
            evidence = evidence.replace(overflowing_channels=overflows, least_weight_scale=least)
    if figure >= _SAME_DB:
        return evidence if evidence.overflowing_channels else None, None
    factors = (description.traces[0].factors.get(op.index) for op in pair.reference.ops[1:])
    gain = math.prod(each for each in factors if each is not None and len(each) in (1, len(error)))
    return evidence, (error / gain).nan_to_num(0, 0, 0)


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

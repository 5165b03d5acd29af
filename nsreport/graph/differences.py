"""The sums of squares behind every SQNR."""

import math

import torch
from torch import Tensor

from nsreport.graph.masks import left_out
from nsreport.graph.ops import same_shape
from nsreport.graph.scales import MASK_BELOW
from nsreport.graph.tensors import is_sparse, real_values
from nsreport.report.schema import Sums
from nsreport.report.sums import coarse

INCOMPARABLE = Sums(incomparable=1)

# A run this long stays in cache, and its float32 dot product keeps six digits.
_CHUNK = 1 << 18
# Outside these, float32 squares overflow or vanish.
_SAFE_ENERGY = (1e-24, 1e30)


def comparable(reference: Tensor, candidate: Tensor) -> bool:
    is_nested = reference.is_nested or candidate.is_nested
    return not is_nested and same_shape(reference.shape, candidate.shape)


def energy(values: Tensor) -> float:
    """The sum of squares, with no float64 copy."""
    flat = in_memory_order(values, values).reshape(-1)
    return sum(float(torch.dot(chunk, chunk)) for chunk in flat.split(_CHUNK))


def in_memory_order(values: Tensor, like: Tensor) -> Tensor:
    """With its axes ordered so that `like` would be contiguous."""
    if like.is_contiguous():
        return values
    return values.permute(sorted(range(like.ndim), key=lambda axis: -like.stride()[axis]))


def laid_out_like(reference: Tensor, candidate: Tensor) -> Tensor:
    """The candidate's real values, in the reference's shape and memory order. It may be no copy."""
    if candidate.shape != reference.shape:
        candidate = candidate.reshape(reference.shape)
    if candidate.is_quantized and reference.is_contiguous():
        candidate = candidate.contiguous()  # moving bytes is cheaper than moving floats
    return real_values(candidate)


def compare(reference: Tensor, candidate: Tensor, maskable: bool = False) -> Sums:
    """`maskable` if the reference may hold an additive mask, whose positions then do not count."""
    if not comparable(reference, candidate):
        return INCOMPARABLE
    reference, candidate = reference.detach(), candidate.detach()
    in_reference = real_values(reference)
    candidate = real_values(candidate) if is_sparse(candidate) or candidate.is_complex() else candidate
    signal, error = _energies(in_reference, candidate)
    low, high = _SAFE_ENERGY
    if low < signal < high and error < high and not (maskable and signal >= MASK_BELOW**2):
        return Sums(signal=coarse(signal), error=coarse(error), count=in_reference.numel())
    return _compare_carefully(in_reference, laid_out_like(in_reference, candidate), maskable)


def _energies(reference: Tensor, candidate: Tensor) -> tuple[float, float]:
    """The candidate becomes real numbers a chunk at a time, which then never leaves the cache."""
    if candidate.shape != reference.shape or (
        candidate.is_quantized and candidate.qscheme() != torch.per_tensor_affine
    ):
        candidate = laid_out_like(reference, candidate)
    in_reference, in_candidate = (
        in_memory_order(values, reference).reshape(-1) for values in (reference, candidate)
    )
    signal = error = 0.0
    for start in range(0, in_reference.numel(), _CHUNK):
        left, stored = in_reference[start : start + _CHUNK], in_candidate[start : start + _CHUNK]
        right = real_values(stored)
        difference = right.sub_(left) if right is not stored and right.dtype == left.dtype else right - left
        signal += float(torch.dot(left, left))
        error += float(torch.dot(difference, difference))
    return signal, error


def _compare_carefully(reference: Tensor, candidate: Tensor, maskable: bool) -> Sums:
    counted = ~left_out(reference, candidate, maskable).reshape(-1)
    signal = error = 0.0
    non_finite = incomparable = 0
    flat = (reference.reshape(-1), candidate.reshape(-1), counted)
    for in_reference, in_candidate, keep in zip(*(values.split(_CHUNK) for values in flat), strict=True):
        is_sound, is_finite = in_reference.isfinite(), in_candidate.isfinite()
        incomparable |= bool((keep & ~is_sound).any())
        non_finite += int((keep & is_sound & ~is_finite).sum())
        keep = keep & is_sound & is_finite
        in_reference, in_candidate = (
            torch.where(keep, values, 0).double() for values in (in_reference, in_candidate)
        )
        signal += float(in_reference.square().sum())
        error += float((in_candidate - in_reference).square().sum())
    if not math.isfinite(signal + error):
        return INCOMPARABLE
    return Sums(
        signal=coarse(signal),
        error=coarse(error),
        count=reference.numel(),
        non_finite=non_finite,
        incomparable=incomparable,
    )


def error_of(reference: Tensor, candidate: Tensor, maskable: bool) -> Tensor:
    """Candidate minus reference, zero where that does not count or is not finite."""
    reference = real_values(reference.detach())
    # Half precision is widened as it is copied.
    if candidate.dtype not in (torch.float16, torch.bfloat16) or candidate.shape != reference.shape:
        candidate = laid_out_like(reference, candidate)
    error = torch.empty_like(reference, dtype=torch.result_type(reference, candidate))
    error.copy_(candidate).sub_(reference)
    if maskable or not math.isfinite(energy(error)):
        error.masked_fill_(left_out(reference, real_values(candidate), maskable) | ~error.isfinite(), 0)
    return error

"""Compares a pair's weights, once, after folding norms as the other side did."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce

import torch
from torch import Tensor

from nsreport.matching.chains import Chain
from nsreport.matching.layers import Pair
from nsreport.report.schema import Quantization, Weight
from nsreport.report.sums import IDENTICAL_DB, sqnr_db
from nsreport.runtimes.interface import Runner, Trace
from nsreport.runtimes.weights import StoredWeight

_SHOWN_CHANNELS = 64
# A channel that uses a sixteenth of the range has lost four bits.
_STARVED = 16

# For each side, what its weights are multiplied by, per channel.
Folds = tuple[Tensor | None, Tensor | None]


@dataclass(frozen=True)
class Weighed:
    figures: list[Weight]
    setting: Quantization | None
    reference: Sequence[StoredWeight]
    candidate: Sequence[StoredWeight]
    candidate_bytes: int


def weights_of(chain: Chain, traced: Trace) -> list[StoredWeight]:
    return [w for op in chain.ops if op not in chain.folded for w in traced.weights.get(op.index, ())]


def weigh(pair: Pair, traces: tuple[Trace, Trace], candidate: Runner) -> Weighed:
    ours, theirs, matched, stored_bytes = _match(pair, traces, candidate)
    compared = [
        _compare(left.name or f"{pair.name}.weight{number or ''}", left, right, folds)
        for number, (left, right, folds) in enumerate(matched)
    ]
    setting = next((setting for _, setting in compared if setting), None)
    return Weighed([figure for figure, _ in compared], setting, ours, theirs, stored_bytes)


def paired_weights(pair: Pair, traces: tuple[Trace, Trace], candidate: Runner) -> list[list[Tensor]]:
    """Both sides' real values, as they are compared, in the shape of the reference's."""
    return [
        [
            left.as_stored(_folded(weight.values(), fold)).clone()
            for weight, fold in zip((left, right), folds, strict=True)
        ]
        for left, right, folds in _match(pair, traces, candidate)[2]
    ]


def _match(
    pair: Pair, traces: tuple[Trace, Trace], candidate: Runner
) -> tuple[list[StoredWeight], list[StoredWeight], list[tuple[StoredWeight, StoredWeight, Folds]], int]:
    """Each side's weights, those that pair, and the bytes that the candidate stores."""
    ours, theirs = weights_of(pair.reference, traces[0]), weights_of(pair.candidate, traces[1])
    theirs, stored_bytes = candidate.applied_weights(pair, ours, theirs)
    ours = _split_to_fit(ours, theirs)
    if not ours or [weight.count for weight in ours] != [weight.count for weight in theirs]:
        return ours, theirs, [], stored_bytes
    folds = [(_fold(pair.reference, traces[0]), _fold(pair.candidate, traces[1]))]
    folds += [(None, None)] * (len(ours) - 1)
    return ours, theirs, list(zip(ours, theirs, folds, strict=True)), stored_bytes


def _split_to_fit(ours: list[StoredWeight], theirs: list[StoredWeight]) -> list[StoredWeight]:
    """Attention keeps query, key and value in one matrix, and its quantized form in three."""
    if len(theirs) != len(ours) + 2 or not ours or ours[0].count != sum(w.count for w in theirs[:3]):
        return ours
    parts = zip("qkv", ours[0].tensor.chunk(3), strict=True)
    return [*(replace(ours[0], name=f"{ours[0].name}.{n}", tensor=part) for n, part in parts), *ours[1:]]


def _fold(chain: Chain, traced: Trace) -> Tensor | None:
    factors = [traced.factors[op.index] for op in chain.folded if op.index in traced.factors]
    return reduce(torch.mul, factors).reshape(-1, 1) if factors else None


def _folded(values: Tensor, factor: Tensor | None) -> Tensor:
    return values if factor is None or len(factor) not in (1, len(values)) else values * factor


def _compare(
    name: str, ours: StoredWeight, theirs: StoredWeight, folds: Folds
) -> tuple[Weight, Quantization | None]:
    reference, stored = _folded(ours.values(), folds[0]), theirs.values()
    stored = stored.reshape(reference.shape)
    candidate = _folded(stored, folds[1])
    shape = list(ours.tensor.shape)
    levels = _levels(theirs, stored)
    setting = _describe(theirs, levels)
    if torch.equal(reference, candidate):
        same = Weight(name=name, sqnr_db=IDENTICAL_DB, worst_channel_sqnr_db=IDENTICAL_DB, shape=shape)
        return same, setting
    error = (candidate - reference).abs_()
    signals, errors = _row_energies(reference), _row_energies(error)
    if not math.isfinite(sum(signals) + sum(errors)):
        return Weight(name=name, sqnr_db=None, worst_channel_sqnr_db=None, shape=shape), setting
    channels = list(map(sqnr_db, signals, errors))
    run = -(-len(channels) // _SHOWN_CHANNELS)
    figure = Weight(
        name=name,
        sqnr_db=sqnr_db(sum(signals), sum(errors)),
        worst_channel_sqnr_db=min(channels),
        shape=shape,
        channel_sqnr_db=[round(min(channels[i : i + run]), 1) for i in range(0, len(channels), run)],
    )
    extra: dict[str, object] = {}
    steps = [_step(ours, reference, folds[0]), _step(theirs, candidate, folds[1])]
    if steps[0] is not None and steps[1] is not None:
        beyond = _beyond_rounding(reference, candidate, error, steps[0] + steps[1], levels)
        extra["beyond_rounding"] = round(beyond / sum(errors), 4) if beyond else 0.0
    if setting and setting.granularity == "per-tensor" and len(channels) > 1:
        extra |= _per_channel_alternative(reference, signals, setting.bits or 8)
    return figure.replace(**extra), setting


def _beyond_rounding(
    reference: Tensor, candidate: Tensor, error: Tensor, step: Tensor, levels: Tensor | None
) -> float:
    """The energy of the errors that are larger than a step, and not from clipping."""
    if (error.amax(1, keepdim=True) <= step.amin(1, keepdim=True)).all():
        return 0
    explained = error <= step
    if levels is not None:
        at_an_end = (levels == levels.min()) | (levels == levels.max())
        explained |= at_an_end & (reference.abs() > candidate.abs())
    return sum(_row_energies(error.masked_fill(explained, 0)))


def _row_energies(values: Tensor) -> list[float]:
    norms = torch.linalg.vector_norm(values, dim=1)
    if not 1e-12 < norms.max() < 1e15:  # float32 squares would vanish or overflow
        norms = torch.linalg.vector_norm(values, dim=1, dtype=torch.float64)
    energies: list[float] = norms.double().square().tolist()
    return energies


def _peaks(values: Tensor) -> Tensor:
    return torch.maximum(values.amax(1, keepdim=True), -values.amin(1, keepdim=True))


def _step(weight: StoredWeight, values: Tensor, fold: Tensor | None) -> Tensor | None:
    """The distance between neighbouring values that the weight can take."""
    coding = weight.coding
    if coding is None:
        return _peaks(values) * 1e-5  # folding in another order
    if coding.scale is not None:
        return _folded(weight.per_element(coding.scale).expand(len(values), -1), fold).abs()
    if coding.dtype in ("float16", "bfloat16"):
        limits = torch.finfo(getattr(torch, coding.dtype))
        return (values.abs() + limits.smallest_normal) * limits.eps
    return None


def _levels(weight: StoredWeight, values: Tensor) -> Tensor | None:
    """The stored integers."""
    coding = weight.coding
    if coding is None or coding.scale is None:
        return None
    levels = (values / weight.per_element(coding.scale)).nan_to_num_(0, 0, 0)
    if coding.zero_point is not None and coding.zero_point.any():
        levels += weight.per_element(coding.zero_point)
    return levels.round_()


def _describe(weight: StoredWeight, levels: Tensor | None) -> Quantization | None:
    coding = weight.coding
    if coding is None:
        return None
    granularity = coding.granularity(tuple(weight.tensor.shape))
    if coding.scale is None or levels is None:
        return Quantization(dtype=coding.dtype, granularity=granularity, bits=coding.bits)
    zero_point = coding.zero_point if coding.zero_point is not None else torch.zeros(1)
    is_symmetric = not zero_point.any()
    span = 2 * int(_peaks(levels).max()) - 1 if is_symmetric else int(levels.max() - levels.min())
    return Quantization(
        dtype=coding.dtype,
        granularity=granularity,
        bits=min(max(span, 1).bit_length(), coding.bits),
        symmetric=is_symmetric,
        group_size=weight.count // coding.scale.numel() if granularity == "per-group" else None,
        scale=float(coding.scale.abs().nan_to_num().max()),
        zero_point=int(zero_point) if zero_point.numel() == 1 else None,
    )


def _per_channel_alternative(reference: Tensor, signals: list[float], bits: int) -> dict[str, object]:
    peaks = _peaks(reference)
    scales = (peaks / (2 ** max(bits - 1, 1) - 1)).clamp_min(torch.finfo(torch.float32).tiny)
    errors = _row_energies((reference / scales).round_().mul_(scales).sub_(reference))
    return {
        "starved_channels": int(((peaks > 0) & (peaks * _STARVED < peaks.max())).sum()),
        "per_channel_worst_sqnr_db": min(map(sqnr_db, signals, errors)),
    }

"""The layers whose output may be the reference's times a factor for each channel."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from nsreport.graph import kinds
from nsreport.graph.trace import Trace
from nsreport.graph.weights import StoredWeight
from nsreport.matching.chains import Chain
from nsreport.matching.layers import Pair
from nsreport.measuring.layers.moved_scales.fits import Fit
from nsreport.measuring.weights.errors import is_only_rounded, is_same_weight
from nsreport.measuring.weights.pairs import pair_weights
from nsreport.runtimes.interface import Runner

# A norm's gain that differs by less has been rounded, to bfloat16 at worst, and not moved.
_SAME_GAIN = 0.01
# Every matrix of every model is screened, so that takes fewer rows.
_SCREENED_ROWS, _FITTED_ROWS = 48, 256


@dataclass(frozen=True, eq=False)
class Producer:
    pair: Pair
    axis: int
    """Of its output, counted from the end."""
    factor: Tensor | None = None
    """That of a norm or a product with a constant. A matrix's depends on what its input brings."""
    is_by_channel: bool = True
    """False if all of a matrix's rows have one factor, which may belong to its inputs."""

    @property
    def channels(self) -> int:
        return self.pair.reference.values[0].result.shape[self.axis]


class Matrices:
    """Fits the weights of linears and convolutions. Nothing is kept, since they may be large."""

    def __init__(self, traces: tuple[Trace, Trace], candidate: Runner) -> None:
        self.traces, self._candidate = traces, candidate

    def weights(self, pair: Pair) -> tuple[StoredWeight, StoredWeight] | None:
        if not pair.reference.ops or not pair.candidate.ops or not pair.base.has_weights:
            return None
        matched = pair_weights(pair, self.traces, self._candidate).matched
        return matched[0] if len(matched) == 1 else None

    def fit(self, pair: Pair, *, is_screening: bool = False) -> Fit | None:
        """None for other layers, and for a weight that is the same in both models.

        Screening also passes over one that is only rounded, which is far quicker to tell than a fit.
        """
        weights = self.weights(pair) if is_matrix(pair) else None
        if weights is None or is_same_weight(*weights):
            return None
        most_rows = _SCREENED_ROWS if is_screening else _FITTED_ROWS
        if is_screening and is_only_rounded(*weights, most_rows):
            return None
        return Fit(*weights, *inputs_and_groups(pair, weights[0]), most_rows)


def is_matrix(pair: Pair) -> bool:
    return pair.kind in ("linear", "conv") and bool(pair.reference.ops and pair.base.real_operands)


def channel_axis(pair: Pair, weight_axes: int) -> int:
    return 1 - weight_axes if pair.kind == "conv" else -1


def inputs_and_groups(pair: Pair, weight: StoredWeight) -> tuple[int, int]:
    if pair.kind == "linear":
        return weight.matrix_shape[1], 1
    inputs = pair.base.real_operands[0].type.shape[channel_axis(pair, len(weight.shape))]
    return inputs, inputs * math.prod(weight.shape[2:]) // weight.matrix_shape[1]


def as_producer(pair: Pair, matrices: Matrices) -> Producer | None:
    shape = pair.reference.values[0].result.shape
    if is_matrix(pair):
        fit = matrices.fit(pair, is_screening=True)
        if fit is None or not fit.is_related or fit.is_as_good_as_any(fit.error(fit.ones, 1)):
            return None
        is_by_channel = not fit.is_as_good_as_any(fit.error(fit.fitted_columns(), 1))
        return Producer(pair, channel_axis(pair, len(shape)) if len(shape) > 2 else -1, None, is_by_channel)
    factor = _gain_ratio(pair, matrices)
    if factor is None or not shape or (factor - 1).abs().max() < _SAME_GAIN:
        return None
    is_channels_first = pair.kind in kinds.NORMS - {"layer_norm", "rms_norm"} or (
        len(shape) > 3 and pair.kind in kinds.AFFINE
    )
    axes = [-1, 1 - len(shape)] if len(shape) > 1 else [-1]
    axis = next(
        (a for a in (axes[::-1] if is_channels_first else axes) if len(factor) in (1, shape[a])), None
    )
    return None if axis is None else Producer(pair, axis, factor.expand(shape[axis]))


def _gain_ratio(pair: Pair, matrices: Matrices) -> Tensor | None:
    if pair.kind in kinds.NORMS - {"prelu"} and (weights := matrices.weights(pair)):
        reference, candidate = (weight.values().flatten() for weight in weights)
    elif pair.kind in ("mul", "div") and pair.candidate.ops:
        gains = map(_constant_gain, (pair.reference, pair.candidate), matrices.traces)
        reference, candidate = gains  # type: ignore[assignment]
        if reference is None or candidate is None or len({len(reference), len(candidate)} - {1}) > 1:
            return None
    else:
        return None
    return usable(candidate.double() / reference.double())


def _constant_gain(chain: Chain, traced: Trace) -> Tensor | None:
    return traced.factors.get(chain.ops[0].index) if chain.ops else torch.ones(1)


def usable(factor: Tensor) -> Tensor:
    """With 1 for a channel that is dead on either side, whose factor cannot be told."""
    return torch.where(factor.isfinite() & (factor != 0), factor, 1)

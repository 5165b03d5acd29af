"""Compares a pair's weights, once, after folding norms as the other side did."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from torch import Tensor

from nsreport.graph.trace import Trace
from nsreport.graph.weights import StoredWeight
from nsreport.matching.chains import Chain
from nsreport.matching.layers import Pair
from nsreport.measuring.clues.weight_faults import with_evidence
from nsreport.measuring.weights.errors import compare_weights
from nsreport.report.schema import Quantization, Weight
from nsreport.report.sums import EXACT_DB
from nsreport.runtimes.interface import Runner


@dataclass(frozen=True)
class WeightPairs:
    """Each side's weights as the layer applies them."""

    reference: Sequence[StoredWeight]
    candidate: Sequence[StoredWeight]
    candidate_bytes: int

    @property
    def matched(self) -> list[tuple[StoredWeight, StoredWeight]]:
        shapes = [[weight.matrix_shape for weight in side] for side in (self.reference, self.candidate)]
        return list(zip(self.reference, self.candidate, strict=True)) if shapes[0] == shapes[1] else []


@dataclass(frozen=True)
class Weighed(WeightPairs):
    figures: list[Weight]
    setting: Quantization | None

    @property
    def differing(self) -> list[tuple[StoredWeight, StoredWeight]]:
        figures = (figure.sqnr_db or 0 for figure in self.figures)
        return [both for both, figure in zip(self.matched, figures, strict=True) if figure < EXACT_DB]


def weights_of(chain: Chain, traced: Trace) -> list[StoredWeight]:
    return [w for op in chain.ops if op not in chain.folded for w in traced.weights.get(op.index, ())]


def pair_weights(pair: Pair, traces: tuple[Trace, Trace], candidate: Runner) -> WeightPairs:
    in_reference, in_candidate = weights_of(pair.reference, traces[0]), weights_of(pair.candidate, traces[1])
    in_candidate, stored_bytes = candidate.applied_weights(pair, in_reference, in_candidate)
    in_reference = _split_to_fit(in_reference, in_candidate)
    if in_candidate and (factors := traces[1].rescaled.get(pair.candidate.ops[0].index)):
        in_candidate = [_rescaled(in_candidate[0], *factors), *in_candidate[1:]]
    return WeightPairs(
        _folded(in_reference, pair.reference, traces[0]),
        _folded(in_candidate, pair.candidate, traces[1]),
        stored_bytes,
    )


def weigh(pair: Pair, traces: tuple[Trace, Trace], candidate: Runner) -> Weighed:
    weights = pair_weights(pair, traces, candidate)
    compared = [
        compare_weights(in_reference.name or f"{pair.name}.weight{number or ''}", in_reference, in_candidate)
        for number, (in_reference, in_candidate) in enumerate(weights.matched)
    ]
    setting = next((setting for _, setting in compared if setting), None)
    figures = [
        with_evidence(figure, *both) for (figure, _), both in zip(compared, weights.matched, strict=True)
    ]
    return Weighed(weights.reference, weights.candidate, weights.candidate_bytes, figures, setting)


def paired_weights(pair: Pair, traces: tuple[Trace, Trace], candidate: Runner) -> list[list[Tensor]]:
    """Both sides' real values, as they are compared, in the shape of the reference's."""
    return [
        [in_reference.as_stored(weight.values()).clone() for weight in (in_reference, in_candidate)]
        for in_reference, in_candidate in pair_weights(pair, traces, candidate).matched
    ]


def _split_to_fit(reference: list[StoredWeight], candidate: list[StoredWeight]) -> list[StoredWeight]:
    """Attention keeps query, key and value in one matrix, and its quantized form in three."""
    if (
        len(candidate) != len(reference) + 2
        or not reference
        or reference[0].count != sum(w.count for w in candidate[:3])
    ):
        return reference
    parts = zip("qkv", reference[0].tensor.chunk(3), strict=True)
    return [
        *(replace(reference[0], name=f"{reference[0].name}.{n}", tensor=part) for n, part in parts),
        *reference[1:],
    ]


def _rescaled(weight: StoredWeight, outputs: Tensor | None, columns: Tensor | None) -> StoredWeight:
    if len(weight.shape) == 1 and outputs is not None:  # a norm's gain is one row
        return weight.times(columns=outputs.reshape(1, -1))
    return weight.times(outputs, columns)


def folded_factor(chain: Chain, traced: Trace) -> Tensor | float:
    return math.prod(traced.factors[op.index] for op in chain.folded if op.index in traced.factors)


def _folded(weights: list[StoredWeight], chain: Chain, traced: Trace) -> list[StoredWeight]:
    factor = folded_factor(chain, traced)
    if not weights or not isinstance(factor, Tensor) or len(factor) not in (1, weights[0].matrix_shape[0]):
        return weights
    return [weights[0].times(rows=factor), *weights[1:]]

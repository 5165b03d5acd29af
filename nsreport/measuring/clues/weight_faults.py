"""The shape of a weight's error: a factor for each channel, or channels whose scale is at a floor."""

from collections.abc import Iterator

import torch
from torch import Tensor

from nsreport.graph.scales import is_set_by_hand
from nsreport.graph.weights import StoredWeight, WeightRows
from nsreport.report.schema import Weight, WeightEvidence
from nsreport.report.sums import IDENTICAL_DB, significant

# A channel that uses a quarter of its range has lost two bits.
_UNUSED = 4
# Of the candidate's energy, what the factors may leave unexplained.
_RESIDUAL = 0.1
_FEWEST_IN_A_CHANNEL = 3
# Where the step is unknown, a weight above this is taken to be only rounded.
_ROUNDED_DB = 10


def with_evidence(figure: Weight, original: StoredWeight, stored: StoredWeight) -> Weight:
    """A sound weight is not read again."""
    if figure.sqnr_db == IDENTICAL_DB:
        return figure
    if figure.sqnr_db is None:
        evidence = _broken_scales(original, stored)
    else:
        evidence = _floor(original, stored)
        is_off = (
            figure.sqnr_db < _ROUNDED_DB if figure.beyond_rounding is None else figure.beyond_rounding > 0.5
        )
        if is_off and original.matrix_shape[1] >= _FEWEST_IN_A_CHANNEL:
            evidence = evidence.replace(**_factors(original, stored))
    return figure if evidence == WeightEvidence() else figure.replace(evidence=evidence)


def _rows(original: StoredWeight, stored: StoredWeight) -> Iterator[tuple[slice, Tensor, Tensor]]:
    left, right = WeightRows(original), WeightRows(stored)
    return ((rows, left.applied(rows).double(), right.applied(rows).double()) for rows in left.chunks())


def _factors(original: StoredWeight, stored: StoredWeight) -> dict[str, object]:
    sums = [torch.stack([r * r, r * c, c * c]).sum(2) for _, r, c in _rows(original, stored)]
    signals, products, energies = torch.cat(sums, 1)
    factors = (products / signals).nan_to_num(1, 1, 1)
    explained = float(((factors - 1).square() * signals).sum())
    residual = max(float((energies - factors * products).sum()), 0)
    if not explained > residual or not residual < _RESIDUAL * float(energies.sum()):
        return {}
    return {
        "factor_part": round(explained / (explained + residual), 4),
        "factors": (significant(float(factors.min())), significant(float(factors.max()))),
    }


def _broken_scales(original: StoredWeight, stored: StoredWeight) -> WeightEvidence:
    """A scale that is no number, or zeros that were divided by their scale of zero."""
    scale = stored.coding.scale if stored.coding else None
    channels, is_nan = 0, scale is not None and not scale.isfinite().all()
    for _, reference, candidate in _rows(original, stored):
        is_broken = ~candidate.isfinite()
        if not is_nan and not (reference.isfinite().all() and (reference[is_broken].abs() <= 1e-4).all()):
            return WeightEvidence()
        channels += int(is_broken.any(1).sum())
    return (
        WeightEvidence(floor=0, floored_channels=channels, floored_part=1) if channels else WeightEvidence()
    )


def _floor(original: StoredWeight, stored: StoredWeight) -> WeightEvidence:
    coding = stored.coding
    if coding is None or coding.scale is None:
        return WeightEvidence()
    scale = coding.scale.abs()
    floor = float(scale.min())
    if floor and not (coding.is_uniform and ((scale == floor).sum() > 1 or is_set_by_hand(floor))):
        return WeightEvidence()
    channels, floored_error, total = 0, 0.0, 0.0
    for rows, reference, candidate in _rows(original, stored):
        at_floor, errors = stored.per_element(scale, rows) == floor, (candidate - reference).square_()
        peaks = (reference.abs() * at_floor).amax(1)
        floored = peaks > 0
        if floor:
            floored &= peaks * _UNUSED < floor * 2 ** ((coding.bits or 8) - 1)
        channels += int(floored.sum())
        floored_error += float((errors * at_floor)[floored].sum())
        total += float(errors.sum())
    if not floored_error:
        return WeightEvidence()
    return WeightEvidence(
        floor=floor, floored_channels=channels, floored_part=round(floored_error / total, 4)
    )

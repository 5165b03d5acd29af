"""Adding the report's mergeable sums, and the figures made from them. Imports no torch."""

import math
from collections.abc import Sequence
from itertools import zip_longest

from nsreport.report.kl_bins import add_bins
from nsreport.report.schema import (
    MOST_DIFFERENCES,
    MOST_FLIPS,
    MOST_POSITIONS,
    AxisSums,
    Histogram,
    Layer,
    Record,
    Score,
    Sums,
)
from nsreport.report.schema.records import R

IDENTICAL_DB = 200.0
# Past this only float rounding is left, and a difference there is no drop.
EXACT_DB = 100.0
# A refactoring that only reorders float32 arithmetic stays above this.
_SAME_REFERENCE_DB = 80
HISTOGRAM_BINS = 64

_LARGEST_WINS = {"max_error", "max_kl", "available_levels", "steps"}
_EARLIEST_KEPT = {"flips": MOST_FLIPS, "first": MOST_DIFFERENCES}


def sqnr_db(signal: float, error: float) -> float:
    if error <= 0:
        return IDENTICAL_DB
    if signal <= 0:
        return -IDENTICAL_DB
    return round(max(-IDENTICAL_DB, min(IDENTICAL_DB, 10 * (math.log10(signal) - math.log10(error)))), 4)


def figure_db(sums: Sums) -> float | None:
    """Null where it cannot be told."""
    if sums.non_finite or sums.incomparable or not sums.count:
        return None
    return sqnr_db(sums.signal, sums.error)


def drop_db(before_db: float, after_db: float) -> float:
    return round(min(before_db, EXACT_DB) - min(after_db, EXACT_DB), 4)


def local_noise(layer: Layer) -> float:
    """The power of a layer's own error, relative to its output's. It stands in where there are no shares."""
    return 0 if layer.local_sqnr_db is None else 10 ** (-layer.local_sqnr_db / 10)


def noise_parts(layers: Sequence[Layer]) -> dict[str, float]:
    """Each layer's part of all local noise."""
    total = sum(map(local_noise, layers)) or 1
    return {layer.name: local_noise(layer) / total for layer in layers}


def significant(value: float) -> float:
    return float(f"{value:.6g}")


def coarse(value: float) -> float:
    """Rounded to 28 bits, so that adding such values in float64 is exact and their order cannot matter."""
    mantissa, exponent = math.frexp(value)
    return math.ldexp(round(mantissa * 2**28), exponent - 28)


def add(left: R, right: R) -> R:
    """Numbers add, lists join, and anything else is the left's."""
    if isinstance(left, Histogram) and isinstance(right, Histogram):
        return _add_histograms(left, right)  # type: ignore[return-value]
    merged = {}
    for name, ours in left.__dict__.items():
        theirs = right.__dict__[name]
        if ours is None or theirs is None:
            merged[name] = theirs if ours is None else ours
        elif isinstance(ours, Record):
            merged[name] = add(ours, theirs)
        elif name in _LARGEST_WINS:
            merged[name] = max(ours, theirs)
        elif name == "worst_cosine":
            merged[name] = min(ours, theirs)
        elif name == "axes":
            merged[name] = _add_axes(ours, theirs)
        elif name == "kl_bins":
            merged[name] = add_bins(ours, theirs)
        elif name == "worst_positions":
            ranked = sorted(ours + theirs, key=lambda each: (-each.kl, each.batch, each.index, each.position))
            merged[name] = ranked[:MOST_POSITIONS]
        elif name in _EARLIEST_KEPT:
            merged[name] = sorted(ours + theirs, key=lambda each: each.batch)[: _EARLIEST_KEPT[name]]
        elif isinstance(ours, (int, float, list)) and not isinstance(ours, bool):
            merged[name] = ours + theirs
    return left.model_copy(update=merged)  # sums of valid sums, for every layer and batch


def scaled(record: R, weight: float) -> R:
    """With its sums of real numbers multiplied. Counts stay as counted, and so do sums of levels."""
    if weight == 1:
        return record
    changed: dict[str, object] = {}
    for name, value in record.__dict__.items():
        if isinstance(value, Record):
            changed[name] = scaled(value, weight)
        elif isinstance(value, float) and name not in _LARGEST_WINS and not name.endswith("levels"):
            changed[name] = coarse(value * weight)
    return record.model_copy(update=changed)


def add_optional(left: R | None, right: R | None) -> R | None:
    return left or right if left is None or right is None else add(left, right)


def add_scores(left: Sequence[Score], right: Sequence[Score]) -> list[Score]:
    """Joins means of batches, by name."""
    joined = {score.name: score for score in left}
    for score in right:
        totals = add_optional(joined[score.name].totals, score.totals) if score.name in joined else None
        joined[score.name] = score.with_totals(totals) if totals else score
    return list(joined.values())


def _add_axes(left: Sequence[AxisSums], right: Sequence[AxisSums]) -> list[AxisSums]:
    """An axis may be longer in one batch than in another."""
    joined = {each.axis: each for each in left}
    for each in right:
        if (ours := joined.setdefault(each.axis, each)) is not each:
            joined[each.axis] = ours.replace(
                **{
                    name: list(map(sum, zip_longest(getattr(ours, name), getattr(each, name), fillvalue=0)))
                    for name in ("count", "signal", "error", "fourth")
                }
            )
    return sorted(joined.values(), key=lambda each: each.axis)


def _add_histograms(left: Histogram, right: Histogram) -> Histogram:
    exponent = max(left.exponent, right.exponent)
    while True:
        bins = [
            ((part.first + i) >> (exponent - part.exponent), count)
            for part in (left, right)
            for i, count in enumerate(part.counts)
        ]
        first, last = min(bins)[0], max(bins)[0]
        if last - first < HISTOGRAM_BINS:
            break
        exponent += 1
    counts = [0] * (last - first + 1)
    for position, count in bins:
        counts[position - first] += count
    return Histogram(exponent=exponent, first=first, counts=counts)


def is_same_reference(drift: Sums) -> bool:
    """`drift` compares the outputs of two commits' references."""
    return drift == Sums() or (figure_db(drift) or 0) >= _SAME_REFERENCE_DB

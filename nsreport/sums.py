"""Adding the report's mergeable sums, and the figures made from them. Imports no torch."""

import math
from typing import TypeVar

from nsreport.schema import Histogram, Record, Sums

IDENTICAL_DB = 200.0
HISTOGRAM_BINS = 64

R = TypeVar("R", bound=Record)
_LARGEST_WINS = {"max_error", "available_levels", "steps"}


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
        elif isinstance(ours, (int, float, list)) and not isinstance(ours, bool):
            merged[name] = ours + theirs
    return left.model_copy(update=merged)


def add_optional(left: R | None, right: R | None) -> R | None:
    return left or right if left is None or right is None else add(left, right)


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

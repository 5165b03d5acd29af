"""Rows counted by their KL in logarithmic bins, which shards can add and percentiles are read from."""

import math
from bisect import bisect_right
from collections import Counter
from collections.abc import Sequence
from itertools import accumulate

# A bin's middle is within 2.2% of every value in it.
BINS_PER_DOUBLING = 16
# All under about 1e-15 is the rounding of equal rows, and counts as 0.
ZERO_BIN = -50 * BINS_PER_DOUBLING

Bins = Sequence[tuple[int, int]]
"""Each bin that has rows, in order, with their number. Bin i starts at 2 ** (i / BINS_PER_DOUBLING)."""


def add_bins(left: Bins, right: Bins) -> list[tuple[int, int]]:
    return sorted((Counter(dict(left)) + Counter(dict(right))).items())


def percentile(bins: Bins, largest: float, percent: float) -> float:
    """Interpolates between neighbouring rows, as NumPy does by default."""
    ends = list(accumulate(count for _, count in bins))

    def value_of(rank: int) -> float:
        number = bins[bisect_right(ends, rank)][0]
        if number <= ZERO_BIN:
            return 0
        is_last = rank == ends[-1] - 1
        return largest if is_last else min(math.pow(2, (number + 0.5) / BINS_PER_DOUBLING), largest)

    rank = percent / 100 * (ends[-1] - 1)
    below, above = value_of(math.floor(rank)), value_of(math.ceil(rank))
    return below + (above - below) * (rank % 1)

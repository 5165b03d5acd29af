"""Whether counts differ by more than chance. Every p-value is two-sided."""

import math
from collections.abc import Callable, Sequence

import numpy

from nsreport.report.schema import BatchAnswers

SIGNIFICANT = 0.01
# With fewer samples, a test over them could miss a loss that every one of them shows.
_ENOUGH_SAMPLES = 32
# Past so many samples that changed, a binomial of the same variance stands in for counting.
_MOST_COUNTED_CHANGES = 256
_MOST_SIZES = 100


def binomial_tail(count: int, total: int, probability: float) -> float:
    """The chance of so few successes or fewer. It is 1 for as many as expected, or more."""
    if count >= total * probability:
        return 1.0
    log_term = (
        _log_choices(total, count)
        + count * math.log(probability)
        + (total - count) * math.log1p(-probability)
    )
    return _tail(log_term, count, lambda k: k * (1 - probability) / ((total - k + 1) * probability))


def sign_test(worse: int, better: int) -> float:
    """On predictions that went wrong and right, this is McNemar's test."""
    return _two_sided(binomial_tail(min(worse, better), worse + better, 0.5))


def fisher_test(total: int, wrong_before: int, wrong_after: int) -> float:
    """For two models' answers to the same questions, where it is not known which of them went wrong."""
    fewer, more = sorted(min(wrong, total) for wrong in (wrong_before, wrong_after))
    both = fewer + more
    log_term = _log_choices(total, fewer) + _log_choices(total, more) - _log_choices(2 * total, both)
    return _two_sided(
        _tail(log_term, fewer, lambda k: k * (total - both + k) / ((total - k + 1) * (both - k + 1)))
    )


def paired_test(
    total: int, wrong: tuple[int, int], batches: tuple[Sequence[BatchAnswers], Sequence[BatchAnswers]]
) -> float:
    """Whether two models have unlike numbers of wrong answers. A sample's answers go wrong together."""
    before, after = ([count for batch in side for count in batch.wrong] for side in batches)
    by_answer = fisher_test(total, *wrong)
    if len(before) != len(after) or not before:
        return by_answer
    by_sample = _sign_flip_test([b - a for a, b in zip(before, after, strict=True) if a != b])
    is_one_each = len(after) >= total
    return by_sample if is_one_each or len(after) >= _ENOUGH_SAMPLES else min(by_sample, by_answer)


def _sign_flip_test(changes: Sequence[int]) -> float:
    """The chance of so large a sum, if each change could as well have gone the other way."""
    if len(changes) > _MOST_COUNTED_CHANGES:
        # So many independent answers would vary as much as the samples do.
        independent = sum(map(abs, changes)) / sum(change**2 for change in changes)
        worse, better = (round(independent * sum(max(sign * c, 0) for c in changes)) for sign in (1, -1))
        return sign_test(worse, better)
    # Coarser sizes bound the work. The test stays exact, since they do not depend on the signs.
    unit = math.ceil(max(map(abs, changes), default=1) / _MOST_SIZES)
    rises, falls = ([math.ceil(sign * c / unit) for c in changes if sign * c > 0] for sign in (1, -1))
    chance_of_sum = numpy.zeros(min(sum(rises), sum(falls)) + 1)
    chance_of_sum[0] = 1
    for size in rises + falls:
        chance_of_sum[size:] += chance_of_sum[:-size].copy()
        chance_of_sum /= 2
    return _two_sided(float(chance_of_sum.sum()))


def _log_choices(total: int, count: int) -> float:
    return math.lgamma(total + 1) - math.lgamma(count + 1) - math.lgamma(total - count + 1)


def _tail(log_term: float, count: int, ratio: Callable[[int], float]) -> float:
    """Sums from `count` down. `ratio` gives the next term over this one."""
    term, tail = math.exp(log_term), 0.0
    for each in range(count, -1, -1):
        tail += term
        term *= ratio(each)
        if term <= tail * 1e-9:
            break
    return tail


def _two_sided(tail: float) -> float:
    return float(f"{min(2 * tail, 1):.4g}")

"""The percentiles of KL and the perplexities, made from an output's sums."""

import math

from nsreport.report.schema import Interval, OutputSums, Perplexity, TokenSums
from nsreport.report.schema.kl_bins import percentile
from nsreport.report.sums import significant

_PERCENTILES = (50, 90, 99, 100)
# Under this, the losses' spread says too little of their mean's.
_FEWEST_FOR_AN_INTERVAL = 30
_LARGEST_EXPONENT = 700


def kl_percentiles(sums: OutputSums) -> dict[str, float]:
    percents = _PERCENTILES if sums.kl_bins else ()
    return {str(each): significant(percentile(sums.kl_bins, sums.max_kl, each)) for each in percents}


def perplexity(sums: TokenSums | None) -> Perplexity | None:
    if sums is None or not sums.count:
        return None
    reference, candidate = sums.reference_loss / sums.count, sums.candidate_loss / sums.count
    interval = None
    if sums.count >= _FEWEST_FOR_AN_INTERVAL:
        variance = max(sums.squared_difference / sums.count - (candidate - reference) ** 2, 0)
        reach = 1.96 * math.sqrt(variance / (sums.count - 1))
        interval = Interval(low=_exp(candidate - reference - reach), high=_exp(candidate - reference + reach))
    return Perplexity(
        reference=_exp(reference), candidate=_exp(candidate), tokens=sums.count, ratio_interval=interval
    )


def _exp(value: float) -> float:
    return significant(math.exp(min(value, _LARGEST_EXPONENT)))

"""Whether two counts differ by more than chance."""

import math

SIGNIFICANT = 0.01


def sign_test(worse: int, better: int) -> float:
    """The exact two-sided p-value. On predictions that went wrong and right, this is McNemar's test."""
    total, fewer = worse + better, min(worse, better)
    if fewer == total - fewer:
        return 1.0
    log_choices = math.lgamma(total + 1) - math.lgamma(fewer + 1) - math.lgamma(total - fewer + 1)
    term, tail = math.exp(log_choices - total * math.log(2)), 0.0
    for count in range(fewer, -1, -1):
        tail += term
        term *= count / (total - count + 1)
        if term <= tail * 1e-9:
            break
    return float(f"{min(2 * tail, 1):.4g}")

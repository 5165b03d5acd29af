"""What a scale's digits say about where it came from."""

import math

# Above this lie the fixed ranges of a sigmoid and a tanh, which are powers of two as well.
_LARGEST_FLOOR = 2**-9


def is_set_by_hand(scale: float) -> bool:
    """Whether a small scale is a number that someone typed, as an `eps` is: 2**-12, 1e-5 or 6.1e-5."""
    if not 0 < scale <= _LARGEST_FLOOR:
        return False
    return math.frexp(scale)[0] == 0.5 or math.isclose(scale, float(f"{scale:.1e}"), rel_tol=1e-7)


MASK_BELOW = -5000.0
"""People write an additive mask as -10000 or lower."""

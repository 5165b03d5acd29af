"""The test over samples finds what they can show, and chance trips it no more often than its level."""

import random
from itertools import product

import pytest
from pytest import approx

from nsreport.judging.chance import SIGNIFICANT, paired_test
from nsreport.report.schema import BatchAnswers

SAMPLES = 32


def p_value(changes):
    """Of samples whose wrong answers changed by so many. The rest of the samples did not change."""
    changes = [*changes, *[0] * (SAMPLES - len(changes))]
    size = 2 * max(map(abs, changes)) + 2
    sides = [size // 2] * len(changes), [size // 2 + change for change in changes]
    batches = [[BatchAnswers(batch=0, total=[size] * len(side), wrong=side)] for side in sides]
    return paired_test(size * len(changes), tuple(map(sum, sides)), batches)


@pytest.mark.parametrize("seed", range(8))
def test_the_p_value_is_the_share_of_all_sign_flips_that_sum_as_far(seed):
    draw = random.Random(seed)
    changes = [draw.randint(-4, 9) for _ in range(12)]
    sums = [sum(flipped) for flipped in product(*((change, -change) for change in changes))]
    assert p_value(changes) == approx(sum(abs(s) >= abs(sum(changes)) for s in sums) / len(sums), rel=1e-3)


@pytest.mark.parametrize("scale", [1, 100_000])
def test_a_loss_in_ten_samples_is_shown_however_uneven_it_is(scale):
    assert p_value([scale * size for size in (1, 1, 1, 2, 2, 3, 3, 5, 9, 30)]) == approx(2 / 2**10, rel=1e-3)


def test_no_change_and_a_change_in_one_sample_show_nothing():
    assert p_value([]) == p_value([50_000]) == 1


@pytest.mark.parametrize("samples", [SAMPLES, 400])
def test_equally_good_models_differ_no_more_often_than_the_level(samples):
    draw, pairs = random.Random(0), 500
    alarms = sum(
        p_value([round(draw.gauss(0, 5) * draw.expovariate(1)) for _ in range(samples)]) < SIGNIFICANT
        for _ in range(pairs)
    )
    # The level's own count, and three standard deviations of it.
    assert alarms <= pairs * SIGNIFICANT + 3 * (pairs * SIGNIFICANT) ** 0.5

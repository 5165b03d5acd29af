"""Seeded bootstrap intervals over samples."""

import random
from collections.abc import Callable, Sequence
from functools import lru_cache
from itertools import pairwise
from operator import itemgetter

from nsreport.report.schema import Interval, MeasuredOutput
from nsreport.report.sums import drop_db, sqnr_db

_RESAMPLES = 1000
# More samples are pooled into this many groups, which bounds the time.
_MOST_GROUPS = 512


def interval_of(output: MeasuredOutput, seed: int) -> Interval | None:
    return _bootstrap(_columns(output), sqnr_db, seed)


def drop_interval(previous: MeasuredOutput, current: MeasuredOutput, seed: int) -> Interval | None:
    """Paired: each resample takes the same samples from both."""
    columns = [*_columns(previous), *_columns(current)]
    if len({len(column) for column in columns}) != 1:
        return None
    return _bootstrap(columns, lambda a, b, c, d: drop_db(sqnr_db(a, b), sqnr_db(c, d)), seed)


def _columns(output: MeasuredOutput) -> list[list[float]]:
    batches = output.sums.batches
    return [[x for batch in batches for x in batch.signal], [x for batch in batches for x in batch.error]]


def _bootstrap(columns: Sequence[list[float]], statistic: Callable[..., float], seed: int) -> Interval | None:
    count = len(columns[0])
    if count < 2:
        return None
    if count > _MOST_GROUPS:
        edges = [i * count // _MOST_GROUPS for i in range(_MOST_GROUPS + 1)]
        columns = [[sum(column[a:b]) for a, b in pairwise(edges)] for column in columns]
        count = _MOST_GROUPS
    values = sorted(statistic(*(sum(draw(column)) for column in columns)) for draw in _draws(count, seed))
    tail = _RESAMPLES // 40
    return Interval(low=round(values[tail], 4), high=round(values[-1 - tail], 4))


@lru_cache(maxsize=2)
def _draws(count: int, seed: int) -> list[Callable[[list[float]], Sequence[float]]]:
    """Every output of a model takes the same ones."""
    generator = random.Random(seed)
    return [itemgetter(*generator.choices(range(count), k=count)) for _ in range(_RESAMPLES)]

"""`--latency`: plain calls of each model on one batch, in interleaved rounds."""

import math
from collections.abc import Sequence
from statistics import median

from nsreport.inputs.batch import Batch
from nsreport.progress import Progress
from nsreport.report.schema import Interval, Latency
from nsreport.report.sums import significant
from nsreport.runtimes.interface import Runner

# TorchScript and oneDNN settle on their kernels in the first two calls.
_WARM_UP_CALLS = 2
# With fewer, even the fastest and the slowest round are no 95% interval of the median.
_LEAST_ROUNDS = 6
_MOST_ROUNDS = 25
_ROUNDS_SECONDS = 10
# A shorter call is repeated within its round.
_SHORTEST_SECONDS = 0.005
_MOST_CALLS = 50


def time_calls(
    reference: Runner, others: Sequence[Runner], batch: Batch, progress: Progress
) -> list[Latency]:
    """One for each of `others`."""
    runners = [reference, *others]
    progress("Timing", 0, 0)
    warm = [min(runner.time_plain(batch) for _ in range(_WARM_UP_CALLS)) for runner in runners]
    calls = min(math.ceil(_SHORTEST_SECONDS / min(warm)), math.ceil(1 / max(warm) / 10), _MOST_CALLS)
    rounds = min(max(int(_ROUNDS_SECONDS / (calls * sum(warm))), _LEAST_ROUNDS), _MOST_ROUNDS)
    seconds: list[list[float]] = [[] for _ in runners]
    for done in range(rounds):
        progress("Timing", done, rounds)
        # Every second round goes backwards, so that no model always finds the caches as another left them.
        for runner, times in list(zip(runners, seconds, strict=True))[:: -1 if done % 2 else 1]:
            times.append(median(runner.time_plain(batch) for _ in range(calls)))
    return [summarize(seconds[0], times, batch.size) for times in seconds[1:]]


def summarize(reference: Sequence[float], candidate: Sequence[float], samples: int) -> Latency:
    """From each round's seconds."""
    ratios = sorted(
        of_candidate / of_reference for of_reference, of_candidate in zip(reference, candidate, strict=True)
    )
    count, trimmed = len(ratios), 0
    while sum(math.comb(count, below) for below in range(trimmed + 2)) <= 0.025 * 2**count:
        trimmed += 1
    return Latency(
        reference_seconds=significant(median(reference)),
        candidate_seconds=significant(median(candidate)),
        ratio=significant(median(ratios)),
        interval=Interval(low=significant(ratios[trimmed]), high=significant(ratios[-1 - trimmed])),
        rounds=count,
        samples=samples,
    )

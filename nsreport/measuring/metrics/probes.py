"""Two experiments on a metric: which way is worse, and whether it is a mean over samples."""

import math
import statistics
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import torch

from nsreport.errors import SpecError
from nsreport.measuring.metrics.metric import Figures, Metric
from nsreport.measuring.metrics.scored import Scored, gathered, shuffled

_SHUFFLES = 8
# In deviations of the shuffles. A reference that only guesses stays within it, and so tells no direction.
_BEYOND_CHANCE = 5


def measured_directions(metric: Metric, parts: Sequence[Scored]) -> dict[str | None, bool]:
    """Whether higher is better, for each figure that shuffling the labels clearly moves."""
    parts, generator = [whole] if (whole := gathered(parts)) else parts, torch.Generator().manual_seed(0)
    # The reference is perfect on its own answers, even where it only guesses the labels.
    on_answers = [replace(part, labels=part.answers, are_next_tokens=False) for part in parts]
    found: dict[str | None, bool] = {}
    for probe in (parts, on_answers):
        with suppress(SpecError):
            right = metric.on(probe, 0)
            wrong = [metric.on([shuffled(part, generator) for part in probe], 0) for _ in range(_SHUFFLES)]
            for key, value in right.items():
                values = [each.get(key, math.nan) for each in wrong]
                if all(map(math.isfinite, values)) and not math.isclose(value, values[0], rel_tol=1e-4):
                    gain = value - statistics.mean(values)
                    if abs(gain) > _BEYOND_CHANCE * statistics.stdev(values):
                        found.setdefault(key, gain > 0)
            if right.keys() <= found.keys():
                break
    return found


def is_mean(metric: Metric, parts: Sequence[Scored]) -> bool:
    """Whether the mean of the pieces is the figure of the whole, wherever both can be had."""
    generator = torch.Generator().manual_seed(0)
    # A healthy model may score 1 on every piece, which shuffled labels will not.
    for probe in (parts, [shuffled(part, generator) for part in parts]):
        splits = [(gathered(probe), list(probe))] if len(probe) > 1 else []
        for part in (part for part in probe if part.size > 1):
            halves = torch.arange(part.size).tensor_split(2)
            splits.append((part, list(filter(None, (gathered([part], half) for half in halves)))))
        for whole, pieces in splits:
            with suppress(SpecError):  # it may read what only a whole batch has
                if (
                    whole
                    and pieces
                    and not all(_agree(metric.on([whole], k), metric.on(pieces, k)) for k in (0, 1))
                ):
                    return False
    return True


def _agree(whole: Figures, mean: Figures) -> bool:
    return all(
        math.isclose(value, mean.get(key, math.nan), rel_tol=1e-3, abs_tol=1e-7)
        for key, value in whole.items()
    )

"""Which batches the local pass and the blame take, and what each of them stands for.

The even spread is known in advance, so it is measured while its tensors are at hand. It is a spread over all
the batches, so shards together take what one run would. The batches with the most error are known only at the
end, and are run again.
"""

import math
import statistics
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence

from nsreport.config.options import MeasuringOptions
from nsreport.report.schema import BatchWeight, OutputSums, Sampling
from nsreport.report.sums import significant

_DEFAULT_LOCAL_BATCHES = 8
_MOST_BLAMED_BATCHES = 4
_BLAMED_SAMPLES = 32
# A batch stands out if it has this many times the usual error.
_OUTSTANDING = 2
# Less of an output's error than this costs under half a dB, which is not worth a second visit.
_NOTABLE_EXCESS = 0.1
_MOST_ADDED = 3


def evenly(indices: Sequence[int], wanted: int) -> list[int]:
    wanted = min(wanted, len(indices))
    return [indices[(2 * i + 1) * len(indices) // (2 * wanted)] for i in range(wanted)]


class Spread:
    """The batches that are taken whatever their error. The blame's are among the local pass's."""

    def __init__(self, count: int, batch_size: int, options: MeasuringOptions) -> None:
        self.count = count
        self.is_final = options.local_batches == "all"
        asked = options.local_batches or _DEFAULT_LOCAL_BATCHES
        local, blamed = count if asked == "all" else asked, options.blame_batches
        if blamed is None:
            blamed = min(math.ceil(_BLAMED_SAMPLES / max(batch_size, 1)), _MOST_BLAMED_BATCHES, local)
        spread = evenly(range(count), max(local, blamed))
        self.local, self.blamed = frozenset(spread), frozenset(evenly(spread, blamed))
        self.is_by_error = False

    def choose(self, local: Collection[int], blamed: Collection[int]) -> None:
        """The batches that explain a change, in place of the even spread."""
        self.local, self.blamed, self.is_by_error = frozenset(local), frozenset(blamed), True


class BatchErrors:
    """How much of each output's error each batch has: in all, and relative to its own signal."""

    def __init__(self) -> None:
        self._errors: defaultdict[tuple[str, bool], dict[int, float]] = defaultdict(dict)
        self._broken: list[int] = []

    def add(self, index: int, output: str, sums: OutputSums) -> None:
        if sums.raw.non_finite:
            self._broken.append(index)
        of_labels = [(sums.answers.wrong, sums.answers.total)] if sums.answers else []
        for error, signal in [(sum(each.error), sum(each.signal)) for each in sums.batches] or of_labels:
            self._errors[output, False][index] = error
            self._errors[output, True][index] = min(error / signal, 1) if signal else 0

    def outstanding(self) -> dict[int, float]:
        """The batches that stand out, worst first, each with its largest part of an output's error."""
        parts = dict.fromkeys(self._broken, 1.0)
        for errors in self._errors.values():
            usual, total = statistics.median_low(errors.values()), sum(errors.values())
            high = {index: error for index, error in errors.items() if error > _OUTSTANDING * usual}
            if sum(high.values()) - usual * len(high) > _NOTABLE_EXCESS * total:
                parts |= {index: max(error / total, parts.get(index, 0)) for index, error in high.items()}
        return dict(sorted(parts.items(), key=lambda item: (-item[1], item[0])))


def choose_sample(
    spread: Spread, indices: range, outstanding: Mapping[int, float], other_paths: Sequence[int]
) -> Sampling:
    """Of a shard's `indices`. `other_paths` are batches with layers that the spread never runs."""
    if spread.is_final:
        outstanding, other_paths = {}, ()
    added = {*list(outstanding)[:_MOST_ADDED], *other_paths[:_MOST_ADDED]}
    local, blamed = (
        _weights(each, spread.count, indices, outstanding, added) for each in (spread.local, spread.blamed)
    )
    batches = sorted(added.union(index for index in spread.local if index in indices))
    weights = [BatchWeight(batch=i, local=local.get(i, 1), blame=blamed.get(i, 1)) for i in batches]
    visited = spread.blamed or spread.local
    return Sampling(
        batches=batches,
        added=sorted(added - visited),
        weights=[each for each in weights if (each.local, each.blame) != (1, 1)],
    )


def _weights(
    spread: Collection[int], count: int, indices: range, outstanding: Mapping[int, float], added: set[int]
) -> dict[int, float]:
    """The outstanding batches stand for their kind, and the spread for the rest. Alone, it would have 1."""
    if len(spread) in (0, count) or not added:
        return {}
    unit, own = len(spread) / count, [index for index in spread if index in indices]
    taken = [index for index in outstanding if index in added or index in spread]
    weights = dict.fromkeys(added.difference(spread), unit)
    if taken:
        weights |= dict.fromkeys(taken, unit * sum(outstanding.values()) / sum(outstanding[i] for i in taken))
    if usual := [index for index in own if index not in outstanding]:
        weights |= dict.fromkeys(usual, len(own) / len(usual) * (1 - len(outstanding) / len(indices)))
    return {index: significant(weight) for index, weight in weights.items()}

"""One option for each item, with the least harm for each total size: the multiple-choice knapsack."""

from collections.abc import Sequence

import numpy as np

# Up to this many totals the answer is exact. Past it, near neighbours are dropped.
_MOST_TOTALS = 16_384


class Frontier:
    """Every choice that no other beats on both totals, from the smallest to the least harmful."""

    def __init__(self, items: Sequence[Sequence[tuple[int, float]]]) -> None:
        """Each item lists its options as (size, harm)."""
        sizes, harms = np.zeros(1, np.int64), np.zeros(1)
        self._steps = []
        for options in items:
            sizes = np.add.outer(sizes, [size for size, _ in options]).ravel()
            harms = np.add.outer(harms, [harm for _, harm in options]).ravel()
            order = np.lexsort((harms, sizes))
            least_before = np.minimum.accumulate(np.concatenate([[np.inf], harms[order][:-1]]))
            kept = order[harms[order] < least_before]
            if len(kept) > _MOST_TOTALS:
                wanted = np.linspace(sizes[kept[0]], sizes[kept[-1]], _MOST_TOTALS)
                kept = kept[np.unique(np.searchsorted(sizes[kept], wanted, "right") - 1)]
            sizes, harms = sizes[kept], harms[kept]
            self._steps.append((kept.astype(np.int32), len(options)))
        self.sizes: list[int] = sizes.tolist()
        self.harms: list[float] = harms.tolist()

    def options_of(self, point: int) -> list[int]:
        """The option that each item takes at this index of `sizes` and `harms`."""
        chosen = []
        for kept, count in reversed(self._steps):
            point, option = divmod(int(kept[point]), count)
            chosen.append(option)
        return chosen[::-1]

"""How much an output varies between samples, in sums of a bounded size that shards can add."""

from functools import lru_cache

import torch
from torch import Tensor

from nsreport.report.schema import Variation
from nsreport.report.sums import coarse

# A larger sample is folded onto this many values with random signs, which keeps distances to about 0.4 dB.
_WIDTH = 256


class Sketches:
    """One for each unit of a batch: a sample, or a position where the samples' lengths differ."""

    def __init__(self, units: int, size: int) -> None:
        self._size, self._width, self._taken = size, min(size, _WIDTH), 0
        self._sketches = torch.zeros(units, self._width, dtype=torch.float64)
        self._counted = torch.zeros(units, dtype=torch.bool)

    def add(self, values: Tensor, counted: Tensor | None) -> None:
        """The next values in order, with zeros where they do not count."""
        places = torch.arange(self._taken, self._taken + values.numel())
        units, inside = places // self._size, places % self._size
        signs = _signs(1 << (self._size - 1).bit_length())[inside]
        self._sketches.view(-1).index_add_(
            0, units * self._width + inside % self._width, values.flatten().double() * signs
        )
        self._counted[units if counted is None else units[counted.flatten()]] = True
        self._taken += values.numel()

    def first(self) -> Tensor:
        return self._sketches[self._counted][:1].sum(0)

    def around(self, origin: Tensor) -> Variation:
        """Subtracting one sample first keeps a large common mean from swamping the sums."""
        sketches = self._sketches[self._counted]
        width = max(self._width, len(origin))
        sketches, origin = (torch.nn.functional.pad(t, (0, width - t.shape[-1])) for t in (sketches, origin))
        offsets = (sketches - origin).clamp(-1e140, 1e140)
        return Variation(
            count=len(offsets),
            sum=list(map(coarse, offsets.sum(0).tolist())),
            squares=coarse(float(offsets.square().sum())),
        )


@lru_cache(maxsize=4)
def _signs(count: int) -> Tensor:
    """A longer row starts with the same signs."""
    return torch.randint(2, (count,), generator=torch.Generator().manual_seed(0), dtype=torch.int8) * 2 - 1

"""A file's constant as real numbers, with how it was stored."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from nsreport.graph.weights import Coding, StoredWeight


@dataclass(frozen=True)
class Decoded:
    """Real values, and how they were stored. A scale has the values' axes, with an entry for each block."""

    values: Tensor
    coding: Coding | None = None

    def named(self, name: str) -> StoredWeight:
        """Weights of one name are taken to share their bytes."""
        return StoredWeight(name, self.values, self.coding)

    def rearranged(self, change: Callable[[Tensor], Tensor]) -> "Decoded":
        """`change` must take the scales as well as it takes the values."""
        result = self.unscaled(change(self.values))
        if not (self.coding and result.coding) or self.coding.scale is None:
            return result
        zero_point = None if self.coding.zero_point is None else change(self.coding.zero_point)
        coding = replace(result.coding, scale=change(self.coding.scale), zero_point=zero_point)
        return Decoded(result.values, coding)

    def unscaled(self, values: Tensor) -> "Decoded":
        """Values made of these, which the scales do not fit. A part of them has a part of their bytes."""
        if self.coding is None:
            return Decoded(values)
        part = min(values.numel() / max(self.values.numel(), 1), 1)
        size = round((self.coding.scale_bytes or 0) * part)
        return Decoded(values, Coding(self.coding.dtype, scale_bytes=size))

    def with_scale_bytes(self, size: int) -> "Decoded":
        return Decoded(self.values, self.coding and replace(self.coding, scale_bytes=size))

    def times(self, factor: float) -> "Decoded":
        coding = self.coding
        if factor == 1:
            return self
        if coding and coding.scale is not None:
            coding = replace(coding, scale=coding.scale * factor)
        return Decoded(self.values * factor, coding)


def floats(array: Any) -> Tensor:
    return torch.from_numpy(np.array(array, dtype=np.float32))


def by_direction(matrices: Sequence[tuple[str, Decoded]], gates: list[int]) -> list[StoredWeight]:
    """For each direction of a recurrent layer, the matrix of the input and then that of the state.

    `gates` has the place of each of PyTorch's among the rows.
    """

    def in_order(direction: int, stacked: Tensor) -> Tensor:
        rows = stacked[direction % len(stacked)]
        return rows if len(rows) == 1 else rows.unflatten(0, (len(gates), -1))[gates].flatten(0, 1)

    return [
        whole.rearranged(partial(in_order, direction)).named(f"{name}.{direction}")
        for direction in range(len(matrices[0][1].values))
        for name, whole in matrices
    ]

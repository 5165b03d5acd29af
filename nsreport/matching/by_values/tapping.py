"""How the values of a pair's end are read from a session's outputs."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from nsreport.matching.by_values.named_graph import NamedGraph


@dataclass(frozen=True)
class Tap:
    tensors: tuple[str, ...]

    def read(self, graph: NamedGraph, arrays: Mapping[str, Any]) -> list[Tensor]:
        return [graph.as_tensor(name, arrays[name]) for name in self.tensors]


@dataclass(frozen=True)
class RecurrentTap(Tap):
    """The last layer's sequence, then every layer's last state, then an LSTM's cells."""

    layers: int
    batch_first: bool

    def read(self, graph: NamedGraph, arrays: Mapping[str, Any]) -> list[Tensor]:
        by_direction, *states = super().read(graph, arrays)
        sequence = by_direction.transpose(1, 2).flatten(2)
        stacks = [torch.cat(states[at : at + self.layers]) for at in range(0, len(states), self.layers)]
        return [sequence.transpose(0, 1) if self.batch_first else sequence, *stacks]

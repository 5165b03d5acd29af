"""Models of sentence-transformers, whose folder says how the tokens' states become one vector."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from nsreport.report.schema import Role
from nsreport.tasks.task import EMBEDDING, Task

POOLING_ATTRIBUTE = "_nsreport_pooling"


def _at(states: Tensor, places: Tensor) -> Tensor:
    return states[torch.arange(len(states)), places.flatten()]


def _mean(states: Tensor, weights: Tensor) -> Tensor:
    return (states * weights).sum(1) / weights.sum(1).clamp_min(1)


# Each takes the states and a column of ones and zeros.
POOLINGS: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "cls": lambda states, mask: _at(states, mask.argmax(1)),
    "max": lambda states, mask: states.masked_fill(mask == 0, -1e9).amax(1),
    "mean": _mean,
    "mean_sqrt_len_tokens": lambda states, mask: _mean(states, mask) * mask.sum(1).sqrt(),
    "weightedmean": lambda states, mask: _mean(states, mask * mask.cumsum(1)),
    "lasttoken": lambda states, mask: _at(states, mask.cumsum(1).argmax(1)),
}


@dataclass(frozen=True)
class Pooling:
    modes: Sequence[str] = ("mean",)
    steps: Sequence[Callable[[Tensor], Tensor]] = ()
    """Such as a dense layer, or the scaling to length 1."""
    longest_text: int | None = None

    def __call__(self, states: Tensor, arguments: Mapping[str, Any]) -> Tensor:
        mask: Any = arguments.get("attention_mask")
        mask = mask != 0 if getattr(mask, "shape", None) == states.shape[:2] else torch.ones(states.shape[:2])
        pooled = torch.cat(
            [POOLINGS[mode](states.float(), mask[..., None].float()) for mode in self.modes], 1
        )
        for step in self.steps:
            pooled = step(pooled)
        return pooled


class Embeddings(Task):
    def fits(self) -> bool:
        return hasattr(self.model, POOLING_ATTRIBUTE)

    def longest_text(self) -> int | None:
        return getattr(self.model, POOLING_ATTRIBUTE).longest_text or super().longest_text()

    def role_of(self, name: str, values: Tensor) -> tuple[Role, int] | None:
        return ("embedding", -1) if name == EMBEDDING else None

    def answers(self, outputs: Mapping[str, Tensor], arguments: Mapping[str, Any]) -> dict[str, Tensor]:
        states, pooling = outputs.get("last_hidden_state"), getattr(self.model, POOLING_ATTRIBUTE)
        return {} if states is None else {EMBEDDING: pooling(states, arguments)}

    def is_inner(self, name: str, outputs: Collection[str]) -> bool:
        return name != EMBEDDING and EMBEDDING in outputs

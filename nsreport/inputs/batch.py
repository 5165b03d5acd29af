"""One batch, in the form that every stage takes."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.utils._pytree import tree_leaves


@dataclass(frozen=True)
class Batch:
    args: tuple[Any, ...] = ()
    kwargs: Mapping[str, Any] = field(default_factory=dict)
    labels: Any = None
    names: tuple[str, ...] = ()
    """Each sample's text or file name, where the inputs have one."""
    notes: tuple[str, ...] = ()
    """What was assumed in reading it."""

    @property
    def size(self) -> int:
        """The length of the first tensor's first axis."""
        leaves = tree_leaves((self.args, dict(self.kwargs)))
        return next((len(leaf) for leaf in leaves if isinstance(leaf, torch.Tensor) and leaf.ndim), 1)

"""One batch, in the form that every stage takes."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from nsreport.graph.nests import tensors_in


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
        return next((len(t) for t in tensors_in((self.args, dict(self.kwargs))) if t.ndim), 1)

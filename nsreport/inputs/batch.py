"""One batch, in the form that every stage takes."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from torch import Tensor

from nsreport.graph.nests import tensors_in


@dataclass(frozen=True)
class Decoding:
    """Asks that the models also go over a batch one token at a time."""

    prompt: int = 1
    """How many of `decoder_input_ids` are given. The models generate what follows."""
    written: Any = None
    """The reference's tokens, once it has generated them."""
    cached_samples: int = 0
    """For a causal model: this many samples go through the candidate's own cache, and nothing is generated.
    """


@dataclass(frozen=True)
class Batch:
    args: tuple[Any, ...] = ()
    kwargs: Mapping[str, Any] = field(default_factory=dict)
    labels: Any = None
    names: tuple[str, ...] = ()
    """Each sample's text or file name, where the inputs have one."""
    notes: tuple[str, ...] = ()
    """What was assumed in reading it."""
    decoding: Decoding | None = None
    is_listed: bool = False
    """The samples are the items of a list, as a detector takes its images."""

    @property
    def tensors(self) -> list[Tensor]:
        return tensors_in((self.args, self.kwargs))

    @property
    def main_argument(self) -> Any:
        """The first that holds a tensor."""
        return next((value for value in (*self.args, *self.kwargs.values()) if tensors_in(value)), None)

    @property
    def size(self) -> int:
        """The number of samples."""
        if self.is_listed:
            return len(self.main_argument or ())
        return next((len(tensor) for tensor in self.tensors if tensor.ndim), 1)

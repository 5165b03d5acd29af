"""What such a runtime gives: a run of its file, and the file's graph."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from nsreport.graph.trace import Trace
from nsreport.matching.by_values.named_graph import NamedGraph
from nsreport.matching.layers import Pair

Arrays = dict[str, Any]


@dataclass(frozen=True)
class Input:
    name: str
    dtype: Any | None
    """NumPy's. None for what is no tensor."""
    shape: tuple[int | str, ...] | None
    """An axis that is not fixed has a name."""


class Session(Protocol):
    inputs: Sequence[Input]
    holds_cache: bool
    """Whether it keeps a decoder's cache inside, and has no inputs for it."""

    def run(self, feed: Mapping[str, Any], continues: bool = False) -> Arrays:
        """Unless it `continues`, a cache inside starts empty."""


class TappableGraph(NamedGraph, Protocol):
    def probe(self) -> Session:
        """It gives every tensor, as the file defines it."""

    def trace(self, arrays: Mapping[str, Any]) -> Trace:
        """`arrays` are the probe's. Each op's `key.call` is its index."""

    def twin(self, names: Sequence[str]) -> Session:
        """It gives the model's outputs and these tensors."""

    def node_names(self, pair: Pair) -> list[str]: ...

    def digest(self) -> bytes:
        """Of all that says what the model computes."""

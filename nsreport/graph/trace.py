"""One model on one batch."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from torch import Tensor

from nsreport.graph.ops import Graph
from nsreport.graph.weights import StoredWeight


@dataclass(frozen=True)
class Trace:
    """The graph, and beside it the tensors that the graph must not hold."""

    graph: Graph
    result: Any
    weights: Mapping[int, Sequence[StoredWeight]]  # by op
    factors: Mapping[int, Tensor] = field(default_factory=dict)  # by op: what folding it multiplies by
    constants: Sequence[Tensor] = ()  # every parameter and buffer that was read
    choices: Sequence[Tensor] = ()  # the indices that routing ops chose
    # By op: its bias, or what else it adds to each channel. Zero is no bias; absent is unknown.
    offsets: Mapping[int, Tensor] = field(default_factory=dict)
    idle_quantizers: Mapping[str, str] = field(default_factory=dict)  # by path: what switches it off
    # By op: the factors of its weight's output channels and columns that another layer undoes.
    rescaled: Mapping[int, tuple[Tensor | None, Tensor | None]] = field(default_factory=dict)
    # By op: a learned vector that it multiplies by, which is the weight of a norm that is spelt out.
    gains: Mapping[int, StoredWeight] = field(default_factory=dict)
    is_widened: bool = False  # it ran in float32, on constants that were rounded to half precision

"""What measuring needs of a runtime: describe, run with taps, and run plain.

The local pass and the blame run only the reference. So a runtime that can show its graph, its weights and
its layers' outputs gets every figure, and one that can only run plain is measured on its outputs.
"""

from abc import ABC, abstractmethod
from collections.abc import Collection, Container, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from torch import Tensor

from nsreport.graph.ops import Graph, Key
from nsreport.inputs.batch import Batch
from nsreport.matching.backend_rules import BackendRules
from nsreport.matching.layers import Matching, Pair
from nsreport.matching.patterns import Patterns
from nsreport.report.schema import Flow
from nsreport.runtimes.weights import StoredWeight

SHIPPED = "shipped model"


class NoLayers(Exception):
    """The candidate's layers cannot be seen or paired. The message is a sentence that says why."""


@dataclass(frozen=True)
class Trace:
    """One model on one batch: the graph, and beside it the tensors that the graph must not hold."""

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


@dataclass(frozen=True)
class Description:
    """A candidate beside its reference. It holds their weights, so drop it soon."""

    traces: tuple[Trace, Trace]
    matching: Matching
    flow: Flow
    opaque: Mapping[str, str] = field(default_factory=dict)
    """The reference's modules that were traced as one op, with that op's kind."""


class Taps(Protocol):
    """Which of the candidate's values a run hands over, by the keys of its graph's ops, and to whom."""

    @property
    def outputs(self) -> Container[Key]: ...
    @property
    def inputs(self) -> Mapping[Key, Collection[int]]: ...
    @property
    def routers(self) -> Container[Key]: ...
    @property
    def kernels(self) -> Container[Key]: ...

    def output(self, key: Key, tensors: Sequence[Tensor]) -> None: ...
    def input(self, key: Key, position: int, tensor: Tensor) -> None: ...
    def choices(self, key: Key, indices: Tensor) -> None: ...
    def kernel_error(self, key: Key, energy: float) -> None: ...


class Runner(ABC):
    """One model in its runtime. Use it as a context manager. Only `run_plain` has to be written."""

    taps_change_results = False
    """Then the plain run is gated, the tapped run is its twin, and the report shows the gap between them."""
    why_unwatched = "The model's runtime cannot be watched."

    def __init__(self, model: object, role: str) -> None:
        self.model, self.role = model, role
        self.notes: dict[str, None] = {}
        self.doubts: dict[str, None] = {}

    def __enter__(self) -> "Runner":
        return self

    def __exit__(self, *error: object) -> None:
        return

    @abstractmethod
    def run_plain(self, batch: Batch, index: int) -> Any:
        """The result as the model's users get it. `index` is the batch's, for messages."""

    def run_reseeded(self, first: Batch) -> Any:
        """The first batch once more, with other random numbers."""
        return self.run_plain(first, 0)

    def describe(
        self, reference: "Runner", batch: Batch, index: int, patterns: Patterns, rules: BackendRules
    ) -> Description:
        raise NoLayers(self.why_unwatched)

    def run_with_taps(self, batch: Batch, index: int, taps: Taps) -> tuple[Any, bool]:
        """The result, and whether the model ran the ops that it was last described with."""
        raise NoLayers(self.why_unwatched)

    def applied_weights(
        self, pair: Pair, reference: Sequence[StoredWeight], traced: Sequence[StoredWeight]
    ) -> tuple[list[StoredWeight], int]:
        """The weights that a layer really applies, and the bytes that it stores."""
        return list(traced), sum(weight.bytes for weight in traced)

    def node_names(self, pair: Pair) -> list[str]:
        """What the runtime's own tools call the layer, where that is not its name in the reference."""
        return []

    # A model with state needs to know where in the inputs it is.

    @property
    def keeps_state(self) -> bool:
        return False

    def start(self, first: Batch) -> Any:
        """The first batch's plain result."""
        return self.run_plain(first, 0)

    def before_batch(self, batches: Sequence[Batch], index: int) -> None:
        return

    def after_batch(self, batches: Sequence[Batch], index: int, is_shard: bool) -> None:
        return

    def finish(self, batches: Sequence[Batch]) -> None:
        return

"""What measuring needs of a runtime: describe, run with taps, and run plain.

The local pass and the blame run only the reference. So a runtime that can show its graph, its weights and
its layers' outputs gets every figure, and one that can only run plain is measured on its outputs.
"""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Container, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Protocol

import torch
from torch import Tensor

from nsreport.graph.calls import Listener, Opaque
from nsreport.graph.nests import tensors_in
from nsreport.graph.ops import Key
from nsreport.graph.trace import Trace
from nsreport.graph.weights import StoredWeight
from nsreport.inputs.batch import Batch
from nsreport.matching.backend_rules import BackendRules
from nsreport.matching.description import Description, NoLayers
from nsreport.matching.layers import Pair
from nsreport.matching.patterns import Patterns

if TYPE_CHECKING:
    from nsreport.runtimes.torch.model import TorchModel

SHIPPED = "shipped model"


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
    may_draw = True
    """Unless its first call is known to have drawn no random numbers."""
    traces_first = False
    """Set it where another run has shown that watching changes nothing.

    The first call is then the trace too.
    """
    why_unwatched = "The model's runtime cannot be watched."

    def __init__(self, model: object, role: str) -> None:
        self.model, self.role = model, role
        self.notes: dict[str, None] = {}
        self.doubts: dict[str, None] = {}
        self.opaque: Opaque = {}

    @property
    def in_torch(self) -> "TorchModel | None":
        """The model, if PyTorch runs it. Only then can gradients be taken."""
        return None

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

    def run_unoptimised(self, batch: Batch, index: int) -> Any | None:
        """The result with the runtime's optimiser off. None if it has none that can be turned off."""
        return None

    @property
    def has_own_cache(self) -> bool:
        """Whether decoding may differ from one pass over the same tokens. Then it is gated too."""
        return False

    def decoder(self, batch: Batch, index: int) -> Callable[[Tensor], Tensor]:
        """A function from new tokens, [samples, count], to the logits after the last, [samples, vocabulary].

        It starts with an empty cache, and its first call gets the prompt. The tokens take the place of the
        batch's `decoder_input_ids`, or else of its `input_ids`; there is no padding. This one keeps no cache.
        """
        key, fed = "decoder_input_ids" if "decoder_input_ids" in batch.kwargs else "input_ids", []

        def feed(tokens: Tensor) -> Tensor:
            fed.append(tokens)
            result = self.run_plain(replace(batch, kwargs={**batch.kwargs, key: torch.cat(fed, 1)}), index)
            return next(each for each in tensors_in(result) if each.ndim == 3)[:, -1]

        return feed

    def time_plain(self, batch: Batch) -> float:
        """The seconds that one call takes."""
        started = time.perf_counter()
        self.run_plain(batch, 0)
        return time.perf_counter() - started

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

    def names_to_exclude(self, nodes: list[str]) -> list[str]:
        """What the runtime's quantizer must be given, to leave these nodes of a float file alone."""
        return nodes

    # A reference hands each op to a listener, which may replace the op's result.

    def trace(self, batch: Batch, index: int, hidden: Opaque, like: Trace | None = None) -> Trace:
        """With `like`, the routing ops make that model's choices, so that both take one path."""
        raise NoLayers("The reference cannot be watched, so the layers have nothing to be compared with.")

    def run(
        self, batch: Batch, index: int, listener: Listener, hidden: Opaque
    ) -> tuple[Any, tuple[Key, ...]]:
        """The result, and the path that the model took."""
        raise NoLayers(self.why_unwatched)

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

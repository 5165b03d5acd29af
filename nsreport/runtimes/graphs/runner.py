"""A file of named tensors. The gate gets its plain run, and the layers come from a twin with taps."""

from abc import abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, Generic, TypeVar

import numpy as np
import torch
from torch import Tensor

from nsreport.errors import InputError, NsreportError, SpecError, first_line
from nsreport.graph.ops import Graph, Key
from nsreport.graph.trace import Trace
from nsreport.inputs.batch import Batch
from nsreport.inputs.cutting import take_rows
from nsreport.inputs.parameters import Parameters
from nsreport.matching.backend_rules import BackendRules
from nsreport.matching.by_values.describing import description_of
from nsreport.matching.by_values.linking import Linker
from nsreport.matching.by_values.splitting import SplitGraph
from nsreport.matching.by_values.tapping import Tap
from nsreport.matching.description import Description, NoLayers
from nsreport.matching.layers import Pair
from nsreport.matching.patterns import Patterns
from nsreport.runtimes.graphs.decoders import Assembly, Decoding, is_cache
from nsreport.runtimes.graphs.feeds import Feed, Feeder
from nsreport.runtimes.graphs.lifting import LiftedGraph
from nsreport.runtimes.graphs.parts import Parts
from nsreport.runtimes.graphs.session import Arrays, Session
from nsreport.runtimes.interface import Runner, Taps
from nsreport.runtimes.rejection import rejection
from nsreport.runtimes.runtime import Exported

File = TypeVar("File")
Lifted = TypeVar("Lifted", bound=LiftedGraph)

# Pairing holds every tensor of the file at once, so it takes only the start of a batch.
_PAIRING_SAMPLES = 4


class GraphRunner(Runner, Generic[File, Lifted]):
    """A runtime gives `open`, `lift` and `plain_words`.

    The model's `content` is the `Parts` of its files.
    """

    taps_change_results = True
    plain_words: Callable[[Exception], str]
    """The runtime's message, without the places in its source."""

    def __init__(self, model: Exported, role: str, parameters: Parameters) -> None:
        super().__init__(model, role)
        self.files: Parts[File] = model.content
        if isinstance(model.source, Path) and model.source.is_file() and not parameters.has_decoder:
            self.files = replace(self.files, encoder=None)  # the reference is the decoder alone
        self._plain = Assembly(self.files.map(self.open))
        self._feeder = Feeder(self._plain.inputs, role, parameters)
        self._lifted: Lifted | None = None
        self._twin: tuple[list[str], Session] | None = None
        self._taps: dict[Key, Tap] = {}
        self._outputs: list[str] = []
        self.graph: Graph
        self.named: SplitGraph

    @abstractmethod
    def open(self, file: File, optimised: bool = True) -> Session:
        """As the model's users get it, unless it is not to be `optimised`."""

    @abstractmethod
    def lift(self, wires: Mapping[str, str], weight_counts: Collection[int]) -> Lifted:
        """The graph of a first step. `wires` rename the decoder's inputs, if there is an encoder.

        `weight_counts` are the sizes of the reference's weights.
        """

    def reviewed(self, described: Description, arrays: Arrays) -> Description:
        """With what only this runtime knows of the pairs. `arrays` are the probe's."""
        return described

    def kernel_inputs(self) -> list[str]:
        """The tensors that `check_kernels` needs beside the layers' outputs."""
        return []

    def check_kernels(self, arrays: Arrays, taps: Taps) -> None:
        return

    def run_plain(self, batch: Batch, index: int) -> Any:
        arrays = self.arrays_of(self._plain, batch, index)
        self._outputs = list(arrays)
        return _result(arrays)

    def run_unoptimised(self, batch: Batch, index: int) -> Any:
        parts = replace(self.files, with_past=None).map(lambda file: self.open(file, optimised=False))
        return _result(self.arrays_of(Assembly(parts), batch, index))

    @property
    def has_own_cache(self) -> bool:
        return self._plain.has_cache

    def decoder(self, batch: Batch, index: int) -> Callable[[Tensor], Tensor]:
        """Without a cache, the encoder still runs only once."""
        key = (
            "decoder_input_ids" if self.files.encoder or "decoder_input_ids" in batch.kwargs else "input_ids"
        )
        own = (key, key.replace("input_ids", "attention_mask"), "position_ids", "cache_position")
        decoding: Decoding | None = None

        def feed(tokens: Tensor) -> Tensor:
            nonlocal decoding
            if decoding is None:
                others = {name: value for name, value in batch.kwargs.items() if name not in own}
                mask = {own[1]: torch.ones_like(tokens)} if key == "input_ids" else {}
                first = self._feeder.feed(
                    replace(batch, kwargs={**others, key: tokens, **mask}), index
                ).arrays
                with self._explaining(first, index):
                    decoding = Decoding(self._plain, first)
            else:
                with self._explaining({key: tokens.numpy()}, index):
                    decoding.step(tokens.numpy())
            logits = decoding.outputs.get("logits", next(iter(decoding.outputs.values())))
            return torch.tensor(logits[:, -1])

        return feed

    def describe(
        self, reference: Runner, batch: Batch, index: int, patterns: Patterns, rules: BackendRules
    ) -> Description:
        traced = reference.trace(batch, index, reference.opaque)
        with _untappable():
            probe = self.lifted(
                {each.count for weights in traced.weights.values() for each in weights}
            ).probe()
        linker = None
        if batch.size > _PAIRING_SAMPLES:
            start = take_rows(batch, slice(_PAIRING_SAMPLES))
            # The file may fix the batch size, or the first axis may not be the samples.
            with suppress(NsreportError, NoLayers):
                linker = self._link(reference, traced, probe, start, index, is_whole=False)
        linker = linker or self._link(reference, traced, probe, batch, index, is_whole=True)
        assert linker is not None
        lifted = self.with_result(self.named.trace, batch, index)
        self.graph = lifted.graph
        self._taps = {self.graph.ops[at].key: tap for at, tap in linker.taps.items()}
        described = description_of(linker, (traced, lifted), self.named, rules)
        return replace(self.reviewed(described, dict(linker.arrays)), opaque=reference.opaque)

    def run_with_taps(self, batch: Batch, index: int, taps: Taps) -> tuple[Any, bool]:
        named, ops = self.named, {op.key: op for op in self.graph.ops}
        outputs = {key: tap for key, tap in self._taps.items() if key in taps.outputs}
        inputs = {
            (key, position): named.inputs_of(ops[key])[position]
            for key, positions in taps.inputs.items()
            for position in positions
        }
        uses = [name for tap in outputs.values() for name in tap.tensors]
        names = sorted({*map(named.in_file, (*uses, *inputs.values())), *self.kernel_inputs()})
        feed = self.feed(batch, index).arrays
        if self._twin is None or self._twin[0] != names:
            self._twin = names, self.lifted().twin([name for name in names if name not in feed])
        arrays = {name: array.copy() for name, array in feed.items()} | self.arrays_of(
            self._twin[1], batch, index
        )
        arrays |= named.parts_in(arrays)
        self.check_kernels(arrays, taps)
        for (key, position), name in inputs.items():
            taps.input(key, position, named.as_tensor(name, arrays[name]))
        result = _result({name: arrays[name] for name in self._outputs})
        for key, tap in outputs.items():
            taps.output(key, tap.read(named, arrays))
            for name in tap.tensors:  # the log has its own copy now
                uses.remove(name)
                if name not in uses:
                    del arrays[name]
        return result, True

    def node_names(self, pair: Pair) -> list[str]:
        return self.lifted().node_names(pair)

    def lifted(self, weight_counts: Collection[int] = ()) -> Lifted:
        if self._lifted is None:
            self._lifted = self.lift(self._plain.wires, weight_counts)
        return self._lifted

    def with_result(self, traced: Trace, batch: Batch, index: int) -> Trace:
        digest = torch.frombuffer(bytearray(self.lifted().digest()), dtype=torch.uint8)
        return replace(traced, result=self.run_plain(batch, index), constants=[digest])

    def feed(self, batch: Batch, index: int) -> Feed:
        feed = self._feeder.feed(batch, index)
        self.notes |= dict.fromkeys(filter(None, [feed.note]))
        return feed

    def arrays_of(self, session: Session | Assembly, batch: Batch, index: int) -> Arrays:
        feed = self.feed(batch, index).arrays
        with self._explaining(feed, index):
            return session.run(feed)

    def _link(
        self, reference: Runner, traced: Trace, probe: Session, batch: Batch, index: int, is_whole: bool
    ) -> Linker | None:
        """None if a part of the batch takes another path through the reference than the whole did."""
        feed = self.feed(batch, index)
        with _untappable():
            arrays = feed.arrays | self.arrays_of(probe, batch, index)
            self.named = SplitGraph(self.lifted(), traced, self.lifted().trace(arrays))
        linker = Linker(
            (traced, self.named.trace), self.named, arrays | self.named.parts_in(arrays), feed.positions
        )
        _, path = reference.run(batch, index, linker, reference.opaque)
        return linker if is_whole or path == traced.graph.path else None

    @contextmanager
    def _explaining(self, feed: Arrays, index: int) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # a runtime's errors share no base class
            types = ", ".join(f"{array.dtype}{list(array.shape)}" for array in feed.values() if array.size)
            advice = (
                "Check the inputs' order and their values. "
                "An export may also have fixed a shape that it declares as dynamic."
            )
            raise rejection(
                error, self.role, index, types, f" {self.plain_words(error)}\n{advice}"
            ) from error


def _result(arrays: Arrays) -> dict[str, Any]:
    """A cache goes under the name by which PyTorch's is known."""
    result: dict[str, Any] = {}
    for name, array in arrays.items():
        is_numbers = isinstance(array, np.ndarray) and array.dtype.kind == "f"
        holder = result.setdefault("past_key_values", {}) if is_cache(name) else result
        holder[name] = torch.tensor(array) if is_numbers else array
    return result


@contextmanager
def _untappable() -> Iterator[None]:
    """The file has run plain by now, so its outputs can be judged whatever else fails."""
    try:
        yield
    except (SpecError, InputError) as error:
        raise NoLayers(f"The file's tensors cannot be tapped. {first_line(error)}") from error

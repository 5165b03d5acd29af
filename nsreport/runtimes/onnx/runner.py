"""An ONNX model. The gate gets a plain session, and the layers come from a twin with taps."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from nsreport.errors import (
    ComparisonError,
    InputError,
    NsreportError,
    SpecError,
    first_line,
    is_out_of_memory,
)
from nsreport.graph.calls import Listener, Opaque
from nsreport.graph.nests import map_tensors
from nsreport.graph.ops import Graph, Key
from nsreport.graph.trace import Trace
from nsreport.inputs.batch import Batch
from nsreport.inputs.parameters import Parameters
from nsreport.matching.backend_rules import BackendRules
from nsreport.matching.by_values.describing import description_of
from nsreport.matching.by_values.linking import Linker
from nsreport.matching.by_values.tapping import Tap
from nsreport.matching.description import Description, NoLayers
from nsreport.matching.layers import Pair
from nsreport.matching.patterns import Patterns
from nsreport.runtimes.interface import Runner, Taps
from nsreport.runtimes.onnx import load_time, overflow
from nsreport.runtimes.onnx.feeds import Feed, Feeder
from nsreport.runtimes.onnx.file import OnnxFile
from nsreport.runtimes.onnx.graph.lifting import FileGraph
from nsreport.runtimes.onnx.graph.node_biases import channel_offsets
from nsreport.runtimes.onnx.graph.unfusing import unfuse
from nsreport.runtimes.onnx.sessions import SessionBuilder, open_session, plain_words
from nsreport.runtimes.onnx.signedness import with_unsigned_activations
from nsreport.runtimes.onnx.stepping import Stepper
from nsreport.runtimes.runtime import Exported

# Pairing holds every tensor of the file at once, so it takes only the start of a batch.
_PAIRING_SAMPLES = 4


class OnnxRunner(Runner):
    taps_change_results = True

    def __init__(self, model: Exported, role: str, parameters: Parameters) -> None:
        super().__init__(model, role)
        self._source: OnnxFile = model.content
        self._session = open_session(self._source)
        self._builder = SessionBuilder(self._source)
        self._feeder = Feeder(self._builder.inputs, role, parameters)
        self._file: FileGraph | None = None
        self._graph: Graph
        self._taps: dict[Key, Tap] = {}
        self._risky: dict[Key, overflow.RiskyKernel] = {}
        self._twin: tuple[list[str], Any] = ([], None)
        self._twin_nodes: list[Any] = []
        self._stepper: Stepper | None = None

    def run_plain(self, batch: Batch, index: int) -> Any:
        return self._result(self._run(self._session, batch, index))

    def run_unoptimised(self, batch: Batch, index: int) -> Any:
        return self._result(self._run(open_session(self._source, optimised=False), batch, index))

    def describe(
        self, reference: Runner, batch: Batch, index: int, patterns: Patterns, rules: BackendRules
    ) -> Description:
        ours = reference.trace(batch, index, reference.opaque)
        file = self._lifted(weight.count for weights in ours.weights.values() for weight in weights)
        with _untappable():
            probe = file.builder.whole(file.tensors, optimised=False)
        found = None
        if batch.size > _PAIRING_SAMPLES:
            # The file may fix the batch size, or the first axis may not be the samples.
            with suppress(NsreportError, NoLayers):
                found = self._link(reference, ours, probe, _start_of(batch), index, is_whole=False)
        found = found or self._link(reference, ours, probe, batch, index, is_whole=True)
        assert found is not None
        linker, theirs = found
        described = description_of(linker, (ours, self._with_result(theirs, batch, index)), file, rules)
        self._graph, wiring = theirs.graph, described.matching.wirings[1]
        pairs = described.matching.pairs
        if late := [k.name for k in pairs if load_time.is_quantized_on_load(k, wiring, file, linker.arrays)]:
            self.notes[load_time.note_on(late)] = None
            pairs = tuple(
                replace(k, quantized=True, float_island=False) if k.name in late else k for k in pairs
            )
        self._taps = {self._graph.ops[at].key: tap for at, tap in linker.taps.items()}
        self._twin_nodes = with_unsigned_activations(file)
        self._risky = {
            pair.candidate.ops[0].key: kernel
            for pair in described.matching.pairs
            if (kernel := overflow.risky_kernel(pair, theirs, wiring, file))
        }
        return replace(described, matching=replace(described.matching, pairs=pairs), opaque=reference.opaque)

    def run_with_taps(self, batch: Batch, index: int, taps: Taps) -> tuple[Any, bool]:
        file = self._lifted()
        outputs = {key: tap for key, tap in self._taps.items() if key in taps.outputs}
        inputs = {
            (key, position): file.operations[key.call].inputs[position]
            for key, positions in taps.inputs.items()
            for position in positions
        }
        names = [*(name for tap in outputs.values() for name in tap.tensors), *inputs.values()]
        names = sorted({*names, *(kernel.input for kernel in self._risky.values())})
        feed = self._feed(batch, index).arrays
        if self._twin[1] is None or self._twin[0] != names:
            self._twin = names, self._twin_with([name for name in names if name not in feed])
        arrays = {name: array.copy() for name, array in feed.items()} | self._run(self._twin[1], batch, index)
        for key, kernel in self._risky.items():
            if key in taps.kernels and (
                energy := overflow.kernel_error(kernel, file, self._twin_nodes, arrays)
            ):
                taps.kernel_error(key, energy)
        for (key, position), name in inputs.items():
            taps.input(key, position, file.as_tensor(name, arrays[name]))
        result = self._result(arrays)
        uses = [name for tap in outputs.values() for name in tap.tensors]
        for key, tap in outputs.items():
            taps.output(key, tap.read(file, arrays))
            for name in tap.tensors:  # the log has its own copy now
                uses.remove(name)
                if name not in uses:
                    del arrays[name]
        return result, True

    def _twin_with(self, taps: list[str]) -> Any:
        file = self._lifted()
        if all(op.result.dtype != "float16" for op in self._graph.ops):
            return file.builder.whole(taps, optimised=True, nodes=self._twin_nodes)
        # The optimiser of ONNX Runtime 1.32 can crash the process on a float16 graph with taps.
        try:
            return file.builder.whole(taps, optimised=False, nodes=self._twin_nodes)
        except SpecError:  # 1.23 mistypes its own casts unless every tensor is tapped, as for the pairing
            return file.builder.whole([*taps, *file.tensors], optimised=False, nodes=self._twin_nodes)

    def node_names(self, pair: Pair) -> list[str]:
        return self._lifted().node_names(pair)

    def names_to_exclude(self, nodes: list[str]) -> list[str]:
        # quantize_dynamic first turns each Gemm into a MatMul of this name.
        products = {node.name for node in self._source.proto.graph.node if node.op_type == "Gemm"}
        return [*nodes, *(f"{node}_MatMul" for node in nodes if node in products)]

    # As the reference of another ONNX file.

    def trace(self, batch: Batch, index: int, hidden: Opaque, like: Trace | None = None) -> Trace:
        file = self._lifted()
        traced = self._traced(
            self._run(file.builder.whole(file.tensors, optimised=False), batch, index, True)
        )
        self._graph = traced.graph
        return self._with_result(traced, batch, index)

    def run(
        self, batch: Batch, index: int, listener: Listener, hidden: Opaque
    ) -> tuple[Any, tuple[Key, ...]]:
        self._stepper = self._stepper or Stepper(self._lifted())
        feed = self._feed(batch, index).arrays
        self._stepper.run(self._graph, feed, listener)
        result = self.run_plain(batch, index)
        listener.returned(result)
        return result, self._graph.path

    def _lifted(self, weight_counts: Iterable[int] = ()) -> FileGraph:
        if self._file is None:
            unfuse(self._builder, set(weight_counts))
            self._file = FileGraph(self._builder)
        return self._file

    def _link(
        self,
        reference: Runner,
        ours: Trace,
        probe: Any,
        batch: Batch,
        index: int,
        is_whole: bool,
    ) -> tuple[Linker, Trace] | None:
        """None if a part of the batch takes another path through the reference than the whole did."""
        with _untappable():
            arrays = self._run(probe, batch, index, True)
            theirs = self._traced(arrays)
        linker = Linker((ours, theirs), self._lifted(), arrays, self._feed(batch, index).positions)
        _, path = reference.run(batch, index, linker, reference.opaque)
        return (linker, theirs) if is_whole or path == ours.graph.path else None

    def _traced(self, arrays: dict[str, Any]) -> Trace:
        graph, weights = self._lifted().plain(arrays)
        factors, offsets = self._lifted().channel_factors(graph), channel_offsets(self._lifted(), graph)
        return Trace(graph, None, weights, factors, offsets=offsets)

    def _with_result(self, traced: Trace, batch: Batch, index: int) -> Trace:
        digest = torch.frombuffer(bytearray(self._source.digest()), dtype=torch.uint8)
        return replace(traced, result=self.run_plain(batch, index), constants=[digest])

    def _feed(self, batch: Batch, index: int) -> Feed:
        feed = self._feeder.feed(batch, index)
        self.notes |= dict.fromkeys(filter(None, [feed.note]))
        return feed

    def _run(self, session: Any, batch: Batch, index: int, with_inputs: bool = False) -> dict[str, Any]:
        feed = self._feed(batch, index).arrays
        with self._explaining(feed, index):
            arrays = dict(
                zip((each.name for each in session.get_outputs()), session.run(None, feed), strict=True)
            )
        return feed | arrays if with_inputs else arrays

    def _result(self, arrays: dict[str, Any]) -> dict[str, Any]:
        """A cache goes under the name by which PyTorch's is known."""
        result: dict[str, Any] = {}
        for name in self._builder.outputs:
            array = arrays[name]
            is_numbers = isinstance(array, np.ndarray) and array.dtype.kind == "f"
            holder = result.setdefault("past_key_values", {}) if name.startswith("present.") else result
            holder[name] = torch.tensor(array) if is_numbers else array
        return result

    @contextmanager
    def _explaining(self, feed: dict[str, Any], index: int) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # its errors share no base class
            types = ", ".join(f"{array.dtype}{list(array.shape)}" for array in feed.values())
            if is_out_of_memory(error) or "bad_alloc" in str(error):
                raise ComparisonError(
                    f"Out of memory while the {self.role} ran batch {index} ({types}). Lower `--batch-size`."
                ) from error
            raise InputError(
                f"The {self.role} fails on batch {index} ({types}): {plain_words(error)}\nCheck the inputs' "
                "order and their values. An export may also have fixed a shape that it declares as dynamic."
            ) from error


@contextmanager
def _untappable() -> Iterator[None]:
    """The file has run plain by now, so its outputs can be judged whatever else fails."""
    try:
        yield
    except (SpecError, InputError) as error:
        raise NoLayers(f"The file's tensors cannot be tapped. {first_line(error)}") from error


def _start_of(batch: Batch) -> Batch:
    size = batch.size
    given = batch.args, dict(batch.kwargs)
    return Batch(*map_tensors(lambda t: t[:_PAIRING_SAMPLES] if t.ndim and len(t) == size else t, given))

"""An ONNX model, as a candidate or as the reference of another."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

from nsreport.errors import InputError
from nsreport.graph.calls import Listener, Opaque
from nsreport.graph.ops import Key
from nsreport.graph.trace import Trace
from nsreport.inputs.batch import Batch
from nsreport.matching.description import Description
from nsreport.runtimes.graphs.feeds import Feed
from nsreport.runtimes.graphs.runner import GraphRunner
from nsreport.runtimes.graphs.session import Arrays, Session
from nsreport.runtimes.interface import Taps
from nsreport.runtimes.onnx import load_time, overflow
from nsreport.runtimes.onnx.file import OnnxFile
from nsreport.runtimes.onnx.graph.first_step import first_step
from nsreport.runtimes.onnx.graph.unfusing import unfuse
from nsreport.runtimes.onnx.sessions import OnnxSession, SessionBuilder, open_session, plain_words
from nsreport.runtimes.onnx.stepping import Stepper
from nsreport.runtimes.onnx.twin import TappedFile


class OnnxRunner(GraphRunner[OnnxFile, TappedFile]):
    plain_words = staticmethod(plain_words)
    _risky: Mapping[Key, overflow.RiskyKernel] = {}
    _stepper: Stepper | None = None

    def open(self, file: OnnxFile, optimised: bool = True) -> Session:
        return OnnxSession(open_session(file, optimised=optimised), file)

    def lift(self, wires: Mapping[str, str], weight_counts: Collection[int]) -> TappedFile:
        builder = SessionBuilder(first_step(self.files.main, self.files.encoder, wires))
        unfuse(builder, weight_counts)
        return TappedFile(builder, list(self.files))

    def feed(self, batch: Batch, index: int) -> Feed:
        feed = super().feed(batch, index)
        mask = feed.arrays.get("attention_mask")
        is_left_padded = mask is not None and mask.ndim == 2 and (mask[:, 1:] > mask[:, :-1]).any()
        if is_left_padded and any(
            k.op_type == "GroupQueryAttention" for k in self.files.main.proto.graph.node
        ):
            raise InputError(
                f"Batch {index} is padded on the left, "
                f"and the {self.role}'s `GroupQueryAttention` reads only "
                "how long each sample is. Pad on the right."
            )
        return feed

    def reviewed(self, described: Description, arrays: Arrays) -> Description:
        file, pairs, wiring = self.lifted(), described.matching.pairs, described.matching.wirings[1]
        if late := [k.name for k in pairs if load_time.is_quantized_on_load(k, wiring, file, arrays)]:
            self.notes[load_time.note_on(late)] = None
            pairs = tuple(
                replace(k, quantized=True, float_island=False) if k.name in late else k for k in pairs
            )
        self._risky = {
            pair.candidate.ops[0].key: kernel
            for pair in pairs
            if not any(map(self.named.is_part, pair.candidate.ops))
            and (kernel := overflow.risky_kernel(pair, self.named.trace, wiring, file))
        }
        return replace(described, matching=replace(described.matching, pairs=pairs))

    def kernel_inputs(self) -> list[str]:
        return [kernel.input for kernel in self._risky.values()]

    def check_kernels(self, arrays: Arrays, taps: Taps) -> None:
        file = self.lifted()
        for key, kernel in self._risky.items():
            if key in taps.kernels and (
                energy := overflow.kernel_error(kernel, file, file.twin_nodes, arrays)
            ):
                taps.kernel_error(key, energy)

    def names_to_exclude(self, nodes: list[str]) -> list[str]:
        # quantize_dynamic first turns each Gemm into a MatMul of this name.
        products = {node.name for node in self.lifted().builder.proto.graph.node if node.op_type == "Gemm"}
        return [*nodes, *(f"{node}_MatMul" for node in nodes if node in products)]

    # As the reference of another ONNX file.

    def trace(self, batch: Batch, index: int, hidden: Opaque, like: Trace | None = None) -> Trace:
        file = self.lifted()
        traced = file.trace(self.feed(batch, index).arrays | self.arrays_of(file.probe(), batch, index))
        self.graph = traced.graph
        return self.with_result(traced, batch, index)

    def run(
        self, batch: Batch, index: int, listener: Listener, hidden: Opaque
    ) -> tuple[Any, tuple[Key, ...]]:
        self._stepper = self._stepper or Stepper(self.lifted())
        self._stepper.run(self.graph, self.feed(batch, index).arrays, listener)
        result = self.run_plain(batch, index)
        listener.returned(result)
        return result, self.graph.path

"""Sessions on a file that hand over its inner tensors."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

from onnx import NodeProto

from nsreport.errors import SpecError
from nsreport.graph.trace import Trace
from nsreport.runtimes.graphs.session import Session
from nsreport.runtimes.onnx.file import OnnxFile
from nsreport.runtimes.onnx.graph.lifting import FileGraph
from nsreport.runtimes.onnx.sessions import OnnxSession, SessionBuilder
from nsreport.runtimes.onnx.signedness import with_unsigned_activations


class TappedFile(FileGraph):
    def __init__(self, builder: SessionBuilder, sources: Sequence[OnnxFile]) -> None:
        super().__init__(builder)
        self._sources, self._has_halves = sources, False

    @cached_property
    def twin_nodes(self) -> list[NodeProto]:
        return with_unsigned_activations(self)

    def digest(self) -> bytes:
        return b"".join(each.digest() for each in self._sources)

    def trace(self, arrays: Mapping[str, Any]) -> Trace:
        traced = super().trace(arrays)
        self._has_halves = any(op.result.dtype == "float16" for op in traced.graph.ops)
        return traced

    def probe(self) -> Session:
        return self._session(self.tensors, False, ())

    def twin(self, names: Sequence[str]) -> Session:
        if not self._has_halves:
            return self._session(names, True, self.twin_nodes)
        # The optimiser of ONNX Runtime 1.32 can crash the process on a float16 graph with taps.
        try:
            return self._session(names, False, self.twin_nodes)
        except SpecError:  # 1.23 mistypes its own casts unless every tensor is tapped, as for the pairing
            return self._session([*names, *self.tensors], False, self.twin_nodes)

    def _session(self, names: Sequence[str], optimised: bool, nodes: Sequence[NodeProto]) -> Session:
        return OnnxSession(self.builder.whole(names, optimised=optimised, nodes=nodes), self.builder.file)

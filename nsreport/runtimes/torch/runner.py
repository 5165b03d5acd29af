"""A PyTorch model, watched by the tracer."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any

from nsreport.graph.calls import Call, Listener, Opaque
from nsreport.graph.ops import Key
from nsreport.graph.tensors import real_tensors, unwrapped
from nsreport.graph.trace import Trace
from nsreport.graph.weights import StoredWeight
from nsreport.inputs.batch import Batch
from nsreport.matching.backend_rules import BackendRules
from nsreport.matching.by_scope.common_ground import why_nothing_pairs
from nsreport.matching.description import Description, NoLayers
from nsreport.matching.layers import Pair, match
from nsreport.matching.patterns import Patterns
from nsreport.runtimes.interface import SHIPPED, Runner, Taps
from nsreport.runtimes.rejection import explaining_rejection
from nsreport.runtimes.torch.callable import CallableRunner
from nsreport.runtimes.torch.first_call import differs_from_plain
from nsreport.runtimes.torch.model import TorchModel
from nsreport.runtimes.torch.quantization import custom_modules
from nsreport.runtimes.torch.quantization.flows import flow_of
from nsreport.runtimes.torch.quantization.kernels import kernel_error
from nsreport.runtimes.torch.quantization.readers import READERS
from nsreport.runtimes.torch.tracing import opaque
from nsreport.runtimes.torch.tracing.interceptor import run_pass, without_fast_path
from nsreport.runtimes.torch.tracing.opaque import Sides
from nsreport.runtimes.torch.tracing.routing import choices_of
from nsreport.runtimes.torch.tracing.tracer import trace


class TorchRunner(CallableRunner):
    def __init__(self, model: Callable[..., Any], role: str, seed: int, skip: Sequence[str] = ()) -> None:
        super().__init__(model, role, seed)
        self.skip = skip
        self._reference_opaque: Opaque | None = None
        self._path: tuple[Key, ...] = ()
        self._first_trace: Trace | None = None
        self._is_checked = False

    @property
    def in_torch(self) -> TorchModel:
        return self.subject

    def start(self, first: Batch) -> Any:
        result = super().start(first)
        self.opaque = opaque.skipped(self.subject, self.skip)
        # The first call is the only one that may take the fused path, which puts zeros at padded positions.
        is_fused = self.role != SHIPPED and self.subject.has_fast_path and not self.traces_first
        return self.run_plain(first, 0) if is_fused else result

    def call_first(self, first: Batch) -> Any:
        if not self.traces_first:
            return super().call_first(first)
        self._first_trace = trace(self.subject, first, {})
        return self._first_trace.result

    def run_plain(self, batch: Batch, index: int) -> Any:
        """Unless it is what ships, without the fused path, which a watched call never takes."""
        with nullcontext() if self.role == SHIPPED else without_fast_path():
            return super().run_plain(batch, index)

    def run(
        self, batch: Batch, index: int, listener: Listener, hidden: Opaque
    ) -> tuple[Any, tuple[Key, ...]]:
        with explaining_rejection(self.role, batch, index):
            return run_pass(self.subject, batch, listener, hidden)

    def trace(self, batch: Batch, index: int, hidden: Opaque, like: Trace | None = None) -> Trace:
        traced, self._first_trace = self._first_trace, None
        if not traced or index or hidden or (like and like.choices):
            with explaining_rejection(self.role, batch, index):
                traced = trace(self.subject, batch, hidden, like.choices if like else ())
        if not self._is_checked:
            self._is_checked, is_pinned = True, like is not None and bool(traced.choices)
            watched = self.run(batch, index, Listener(), hidden)[0] if is_pinned else traced.result
            self.doubts |= dict.fromkeys(filter(None, [differs_from_plain(self.subject, watched)]))
        return traced

    def describe(
        self, reference: Runner, batch: Batch, index: int, patterns: Patterns, rules: BackendRules
    ) -> Description:
        if reference.in_torch is None:
            raise NoLayers(
                "The reference is no PyTorch model, so the layers have nothing to be compared with."
            )
        subjects = reference.in_torch, self.subject
        if self._reference_opaque is None:
            opaque.check_skipped(subjects, self.skip)
            self._reference_opaque = reference.opaque
        hidden = dict(self._reference_opaque), dict(self.opaque)
        traces = self._trace_both(reference, batch, index, hidden)
        reconciled = opaque.reconcile(subjects, (traces[0].graph, traces[1].graph), hidden)
        if reconciled != hidden:
            self._reference_opaque, self.opaque = reconciled
            traces = self._trace_both(reference, batch, index, reconciled)
        in_reference, in_candidate = (traced.graph for traced in traces)
        matching = match(in_reference, in_candidate, patterns, rules, _idle_modules(subjects[0], traces[0]))
        if why := why_nothing_pairs(matching):
            raise NoLayers(why)
        self._path = in_candidate.path
        flow = flow_of(self.subject, traces[1], matching)
        self.notes |= {
            each.note.format(role=self.role): None for each in READERS if each.note and each.flow == flow
        }
        return Description(traces, matching, flow, reconciled[0])

    def run_with_taps(self, batch: Batch, index: int, taps: Taps) -> tuple[Any, bool]:
        result, path = self.run(batch, index, _Tapping(taps), self.opaque)
        return result, path == self._path

    def applied_weights(
        self, pair: Pair, reference: Sequence[StoredWeight], traced: Sequence[StoredWeight]
    ) -> tuple[list[StoredWeight], int]:
        custom = custom_modules.read_weights(self.subject, pair, reference, traced)
        return custom or super().applied_weights(pair, reference, traced)

    def _trace_both(self, reference: Runner, batch: Batch, index: int, hidden: Sides) -> tuple[Trace, Trace]:
        of_candidate = self.trace(batch, index, hidden[1])
        return reference.trace(batch, index, hidden[0], like=of_candidate), of_candidate


def _idle_modules(subject: TorchModel, traced: Trace) -> set[str]:
    """The paths of the modules that have weights and did not run."""
    ran = {op.scope.path for op in traced.graph.ops}
    return {
        path for path, module in subject.modules.items() if path and path not in ran and module._parameters
    }


class _Tapping(Listener):
    def __init__(self, taps: Taps) -> None:
        self._taps = taps

    def before(self, call: Call) -> None:
        for position in self._taps.inputs.get(call.key, ()):
            for tensor in call.tensors()[position : position + 1]:
                self._taps.input(call.key, position, unwrapped(tensor))

    def after(self, call: Call, result: Any) -> Any:
        taps, key = self._taps, call.key
        if key in taps.outputs:
            taps.output(key, [*map(unwrapped, real_tensors(result))])
        if key in taps.routers:
            taps.choices(key, choices_of(result))
        if key in taps.kernels and (energy := kernel_error(call, result)):
            taps.kernel_error(key, energy)
        return result

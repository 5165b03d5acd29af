"""A PyTorch model, watched by the tracer."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any

from nsreport.graph.ops import Key
from nsreport.inputs.batch import Batch
from nsreport.inputs.nests import named_tensors
from nsreport.matching.backend_rules import BackendRules
from nsreport.matching.common_ground import why_nothing_pairs
from nsreport.matching.layers import Pair, match
from nsreport.matching.patterns import Patterns
from nsreport.runtimes.callable import CallableRunner
from nsreport.runtimes.interface import SHIPPED, Description, NoLayers, Runner, Taps, Trace
from nsreport.runtimes.rejection import explaining_rejection
from nsreport.runtimes.steppable import Steppable
from nsreport.runtimes.tensors import real_tensors, unwrapped
from nsreport.runtimes.torch import custom_modules, opaque
from nsreport.runtimes.torch.first_call import differs_from_plain
from nsreport.runtimes.torch.flows import flow_of
from nsreport.runtimes.torch.interceptor import Call, Listener, Opaque, run_pass, without_fast_path
from nsreport.runtimes.torch.kernels import kernel_error
from nsreport.runtimes.torch.opaque import Sides
from nsreport.runtimes.torch.readers import READERS
from nsreport.runtimes.torch.routing import choices_of
from nsreport.runtimes.torch.tracer import trace
from nsreport.runtimes.weights import StoredWeight

# A larger first result is checked in a pass of its own, so that it is not held through both traces.
_MOST_VALUES_HELD = 2**25


class TorchRunner(CallableRunner, Steppable):
    def __init__(self, model: Callable[..., Any], role: str, seed: int, skip: Sequence[str] = ()) -> None:
        super().__init__(model, role, seed)
        self.skip = skip
        self.opaque: Opaque = {}
        self._reference_opaque: Opaque | None = None
        self._path: tuple[Key, ...] = ()
        self._first_plain: Any = None

    def start(self, first: Batch) -> Any:
        self._first_plain = super().start(first)
        self.opaque = opaque.skipped(self.subject, self.skip)
        return self._first_plain

    def run_plain(self, batch: Batch, index: int) -> Any:
        """Unless it is what ships, without the fused path, which a watched call never takes."""
        with nullcontext() if self.role == SHIPPED else without_fast_path():
            return super().run_plain(batch, index)

    def run(
        self, batch: Batch, index: int, listener: Listener, hidden: Opaque
    ) -> tuple[Any, tuple[Key, ...]]:
        """The result, and the path that the model took."""
        with explaining_rejection(self.role, batch, index):
            return run_pass(self.subject, batch, listener, hidden)

    def trace(self, batch: Batch, index: int, hidden: Opaque, like: Trace | None = None) -> Trace:
        """With `like`, the routing ops make that model's choices, so that both take one path."""
        with explaining_rejection(self.role, batch, index):
            traced = trace(self.subject, batch, hidden, like.choices if like else ())
        if self._first_plain is not None:
            is_pinned = like is not None and bool(traced.choices)
            self._check_first_plain(
                self.run(batch, index, Listener(), hidden)[0] if is_pinned else traced.result
            )
        return traced

    def describe(
        self, reference: Runner, batch: Batch, index: int, patterns: Patterns, rules: BackendRules
    ) -> Description:
        if not isinstance(reference, TorchRunner):
            raise NoLayers(
                "The reference is no PyTorch model, so the layers have nothing to be compared with."
            )
        subjects = reference.subject, self.subject
        if self._reference_opaque is None:
            opaque.check_skipped(subjects, self.skip)
            self._reference_opaque = reference.opaque
        hidden = dict(self._reference_opaque), dict(self.opaque)
        traces = self._trace_both(reference, batch, index, hidden)
        reconciled = opaque.reconcile(subjects, (traces[0].graph, traces[1].graph), hidden)
        if reconciled != hidden:
            self._reference_opaque, self.opaque = reconciled
            traces = self._trace_both(reference, batch, index, reconciled)
        ours, theirs = (traced.graph for traced in traces)
        matching = match(ours, theirs, patterns, rules, reference.idle_modules(traces[0]))
        if why := why_nothing_pairs(matching):
            raise NoLayers(why)
        self._path = theirs.path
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

    def idle_modules(self, traced: Trace) -> set[str]:
        """The paths of the modules that have weights and did not run."""
        ran = {op.scope.path for op in traced.graph.ops}
        modules = self.subject.modules.items()
        return {path for path, module in modules if path and path not in ran and module._parameters}

    def _trace_both(
        self, reference: "TorchRunner", batch: Batch, index: int, hidden: Sides
    ) -> tuple[Trace, Trace]:
        for runner, its_hidden in zip((reference, self), hidden, strict=True):
            if sum(each.numel() for _, each in named_tensors(runner._first_plain)) > _MOST_VALUES_HELD:
                runner._check_first_plain(runner.run(batch, index, Listener(), its_hidden)[0])
        theirs = self.trace(batch, index, hidden[1])
        return reference.trace(batch, index, hidden[0], like=theirs), theirs

    def _check_first_plain(self, watched: Any) -> None:
        doubt = differs_from_plain(self.subject, self._first_plain, watched)
        self.doubts |= dict.fromkeys(filter(None, [doubt]))
        self._first_plain = None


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

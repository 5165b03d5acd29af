"""Traces and matches two models on a batch. The passes then follow that plan."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from nsreport.config.options import Options
from nsreport.errors import (
    ComparisonError,
    InputError,
    NsreportError,
    describe_user_error,
    first_line,
    is_from_the_model,
    is_out_of_memory,
    place_in_nsreport,
)
from nsreport.graph import kinds
from nsreport.graph.ops import Graph
from nsreport.inputs.batch import Batch
from nsreport.inputs.nests import named_tensors, tensors_in
from nsreport.matching.backend_rules import BackendRules
from nsreport.matching.layers import Matching, match
from nsreport.matching.patterns import BUILT_IN, Patterns
from nsreport.report.sums import figure_db
from nsreport.runtimes.differences import compare
from nsreport.runtimes.tensors import is_real, real_values, type_of
from nsreport.runtimes.torch import opaque
from nsreport.runtimes.torch.interceptor import Listener, Opaque, run_pass, without_fast_path
from nsreport.runtimes.torch.subject import Subject
from nsreport.runtimes.torch.tracer import Trace, trace

# Float32 rounding in another order stays above this.
SAME_RESULT_DB = 80
_FEW_VALUES = 4096


@dataclass(frozen=True)
class Side:
    subject: Subject
    graph: Graph
    opaque: Opaque


@dataclass(frozen=True)
class Plan:
    reference: Side
    candidate: Side
    matching: Matching


@contextmanager
def explaining_rejection(subject: Subject, batch: Batch, index: int) -> Iterator[None]:
    """Turns a model's exception into a message about the batch. Other failures get their own."""
    try:
        yield
    except NsreportError:
        raise
    except Exception as error:
        types = ", ".join(str(type_of(tensor)) for tensor in tensors_in((batch.args, batch.kwargs)))
        if is_out_of_memory(error):
            raise ComparisonError(
                f"Out of memory while the {subject.role} ran batch {index} ({types or 'no tensors'}). "
                "Lower `--batch-size` or set `--max-memory`."
            ) from error
        if not is_from_the_model(error):
            raise ComparisonError(
                f"nsreport itself failed{place_in_nsreport(error)} while it watched the {subject.role} run "
                f"batch {index}:\n{describe_user_error(error)[:1500]}\nThis is a bug in nsreport, and no "
                "fault of the inputs. Please report it; `--skip` on that module may get round it."
            ) from error
        advice = "Check that the inputs have the shapes, dtypes and names that its forward takes."
        if "Guard failed" in str(error) or "Expected input at" in str(error):
            advice = (
                "An exported model takes only the shapes that it was exported with. Give batches of that "
                "size, with no short last batch, or export with `dynamic_shapes`."
            )
        elif isinstance(error, NotImplementedError) and "backend" in str(error):
            advice = (
                "The backend has no kernel for that op on these tensors (unsupported-on-backend). Put a "
                "DeQuantStub before a float op, or a QuantStub before a quantized one."
            )
        raise InputError(
            f"The {subject.role} fails on batch {index} ({types or 'no tensors'}):\n"
            f"{describe_user_error(error)[:1500]}\n{advice}"
        ) from error


def first_call(subject: Subject, batch: Batch) -> tuple[Any, str | None]:
    """A plain call's result, and a doubt if it works only as nsreport calls it. Settles how it is called."""
    with explaining_rejection(subject, batch, 0):
        traced = None if subject.scopes else _find_modules(subject, batch)
        try:
            plain = _call_finding_needs(subject, batch)
        except Exception as error:
            if not _is_rejection(error):
                raise
            doubt = (
                f"A plain call of the {subject.role} crashes ({type(error).__name__}: {first_line(error)}). "
                "It runs only with `torch.backends.mha.set_fastpath_enabled(False)`, and was measured so."
            )
        else:
            subject.first_values = few_values(plain)
            # State out of our reach may show only against the very first call.
            return plain, differs_from_plain(subject, plain, traced)
        with without_fast_path():
            return _call_finding_needs(subject, batch), doubt


def _is_rejection(error: Exception) -> bool:
    """Whether the model might take the batch if it were called in another way."""
    return is_from_the_model(error) and not is_out_of_memory(error)


def _find_modules(subject: Subject, batch: Batch) -> Any:
    """A plain function's modules must be settled before anything else calls them. Gives its result."""
    try:
        return run_pass(subject, batch, Listener(), {})[0]
    except Exception:  # the calls that follow report it
        return None


def _call_finding_needs(subject: Subject, batch: Batch) -> Any:
    try:
        return _call_casting_inputs(subject, batch)
    except RuntimeError as error:
        if subject.needs_grad or not _lacks_autograd(error):
            raise
    subject.needs_grad = True
    return _call_casting_inputs(subject, batch)


def _lacks_autograd(error: Exception) -> bool:
    return "not require grad" in str(error) or "requires_grad=False" in str(error)


def _call_casting_inputs(subject: Subject, batch: Batch) -> Any:
    doubles = any(tensor.dtype == torch.float64 for tensor in tensors_in((batch.args, batch.kwargs)))
    if not subject.needs_cast(batch):
        return subject.call(batch)
    preferred, fallback = (subject.weight_dtype, None) if doubles else (None, subject.weight_dtype)
    try:
        subject.input_dtype = preferred
        return subject.call(batch)
    except RuntimeError as error:
        if not _is_rejection(error) or _lacks_autograd(error):
            raise
        subject.input_dtype = fallback
        return subject.call(batch)


def differs_from_plain(subject: Subject, plain: Any, traced: Any) -> str | None:
    if difference := first_difference(plain, traced):
        name, extent = difference
        return (
            f"The {subject.role}'s `{name}` differs between a plain call and a traced one ({extent}): the "
            "model keeps state where nsreport cannot restore it, as in a global or a closure, or takes a "
            "fused path when nothing watches. The figures are the traced call's."
        )
    return None


def few_values(result: Any) -> dict[str, Tensor]:
    """Enough of each output to tell two calls apart, and small enough to keep."""
    flat = ((name, real_values(t).reshape(-1)) for name, t in named_tensors(result) if not t.is_nested)
    return {name: values[:: len(values) // _FEW_VALUES + 1].clone() for name, values in flat}


def first_difference(left: Any, right: Any) -> tuple[str, str] | None:
    """The first output on which two calls of one model disagree, and by how much."""
    pairs = list(zip(named_tensors(left), named_tensors(right), strict=False))
    # Rounding may flip a label, so labels speak only where there are no scores.
    for (name, ours), (_, theirs) in [pair for pair in pairs if is_real(pair[0][1])] or pairs:
        if type_of(ours).shape != type_of(theirs).shape:
            return name, f"{type_of(ours)} and {type_of(theirs)}"
        figure = figure_db(compare(ours, theirs))
        if figure is not None and figure < SAME_RESULT_DB:
            return name, f"{figure:.1f} dB"
    return None


class Planner:
    def __init__(self, reference: Subject, candidate: Subject, options: Options, rules: BackendRules) -> None:
        self.subjects, self._rules = (reference, candidate), rules
        self._patterns = Patterns((*BUILT_IN, *rules.fusions, *options.patterns))
        opaque.check_skipped(self.subjects, options.skip)
        self._opaque = opaque.skipped(reference, options.skip), opaque.skipped(candidate, options.skip)

    def plan(self, batch: Batch, index: int) -> tuple[Plan, tuple[Trace, Trace]]:
        """The traces hold weights, so drop them soon."""
        traces = self._trace(batch, index)
        reconciled = opaque.reconcile(self.subjects, (traces[0].graph, traces[1].graph), self._opaque)
        if reconciled != self._opaque:
            self._opaque = reconciled
            traces = self._trace(batch, index)
        ours, theirs = (
            Side(subject, traced.graph, hidden)
            for subject, traced, hidden in zip(self.subjects, traces, self._opaque, strict=True)
        )
        matching = match(ours.graph, theirs.graph, self._patterns, self._rules, _idle_modules(ours))
        _require_common_ground(matching)
        return Plan(ours, theirs, matching), traces

    def _trace(self, batch: Batch, index: int) -> tuple[Trace, Trace]:
        reference, candidate = self.subjects
        with explaining_rejection(candidate, batch, index):
            theirs = trace(candidate, batch, self._opaque[1])
        with explaining_rejection(reference, batch, index):
            return trace(reference, batch, self._opaque[0], theirs.choices), theirs


def _idle_modules(side: Side) -> set[str]:
    ran = {op.scope.path for op in side.graph.ops}
    modules = side.subject.modules.items()
    return {path for path, module in modules if path and path not in ran and module._parameters}


def _require_common_ground(matching: Matching) -> None:
    def has_weights(side: str) -> bool:
        return any(stray.side == side and stray.op.kind in kinds.WEIGHTED for stray in matching.strays)

    paired = [pair for pair in matching.pairs if pair.paired_by != "identity" and pair.kind != "quantize"]
    no_weights_pair = not any(pair.kind in kinds.WEIGHTED for pair in paired)
    if not paired or (no_weights_pair and has_weights("reference") and has_weights("candidate")):
        seen = [
            ", ".join([f"`{stray.name}`" for stray in matching.strays if stray.side == side][:3]) or "no op"
            for side in ("reference", "candidate")
        ]
        ours, theirs = (
            [
                stray.name
                for stray in matching.strays
                if stray.side == side and stray.op.kind in kinds.WEIGHTED
            ]
            for side in ("reference", "candidate")
        )
        stems = [{name.partition("#")[0] for name in names} for names in (ours, theirs)]
        if len(ours) != len(theirs) and stems[0] == stems[1]:
            raise ComparisonError(
                "The two models call the same layers a different number of times, and on other inputs, so "
                "none pairs. If one is in a wrapper, put the other in the same wrapper."
            )
        raise ComparisonError(
            f"The two models have no layer in common: one starts with {seen[0]}, the other with {seen[1]}. "
            "Give two versions of one architecture; `nsreport trace` shows a model's layers."
        )

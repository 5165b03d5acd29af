"""The three passes over a batch: log the candidate, compare the reference, then shadow it."""

from collections import Counter
from collections.abc import Container, Iterable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from nsreport.graph import differences, kinds
from nsreport.graph.calls import Call, Listener
from nsreport.graph.masks import left_out
from nsreport.graph.nests import map_tensors
from nsreport.graph.ops import Graph, Key
from nsreport.graph.tensors import real_tensors, real_values
from nsreport.matching.layers import Pair
from nsreport.measuring.layers.plan import Plan
from nsreport.measuring.layers.store import LoggedTensor, Store
from nsreport.report.schema import Sums
from nsreport.runtimes.torch.tracing.routing import choices_of, pinned


class Probe:
    """Gathers more from a batch that the blame uses. This one gathers nothing."""

    kernels: Container[Key] = ()

    def kernel_error(self, key: Key, energy: float) -> None:
        pass

    def candidate_input(self, place: tuple[Key, int], held: LoggedTensor) -> None:
        pass

    def reference_op(self, call: Call) -> None:
        pass

    def layer(
        self, pair: Pair, reference: Sequence[Tensor], candidate: Sequence[Tensor], local: Sums
    ) -> None:
        pass


class Log:
    """The taps on a candidate. Each value is copied in its stored dtype, before an in-place op changes it."""

    def __init__(self, plan: Plan, store: Store, probe: Probe) -> None:
        self.outputs, self.inputs, self.routers = plan.logged_outputs, plan.logged_inputs, plan.logged_routers
        self.kernels, self.kernel_error = probe.kernels, probe.kernel_error
        self.held_outputs: dict[Key, list[LoggedTensor]] = {}
        self.held_inputs: dict[tuple[Key, int], LoggedTensor] = {}
        self.held_choices: dict[Key, Tensor] = {}
        self._store, self._probe = store, probe

    def output(self, key: Key, tensors: Sequence[Tensor]) -> None:
        self.held_outputs[key] = [self._store.hold(tensor) for tensor in tensors]

    def input(self, key: Key, position: int, tensor: Tensor) -> None:
        self.held_inputs[key, position] = self._store.hold(tensor)
        self._probe.candidate_input((key, position), self.held_inputs[key, position])

    def choices(self, key: Key, indices: Tensor) -> None:
        self.held_choices[key] = indices.clone()

    def of(self, pair: Pair) -> list[LoggedTensor]:
        return self.held_outputs.get(pair.candidate.values[0].key, [])


class CumulativeLogger(Listener):
    """Compares the reference, as it runs, with the log."""

    def __init__(self, plan: Plan, log: Log) -> None:
        self.outputs: dict[str, Sums] = {}
        self.inputs: dict[tuple[str, int], Sums] = {}
        self.rerouted: Counter[Key] = Counter()
        self._plan, self._log = plan, log

    def before(self, call: Call) -> None:
        for pair, number, operand in self._plan.inputs.get(call.key, ()):
            candidate = self._log.held_inputs.pop(operand.places[1], None)
            wiring, producer = self._plan.matching.wirings[0], operand.operands[0].producer
            if candidate is not None and not (self.rerouted and producer in wiring.routed):
                for reference in _tensor_at(call, operand.operands[0].position):
                    maskable = producer in wiring.maskable
                    self.inputs[pair.name, number] = differences.compare(reference, candidate.get(), maskable)

    def after(self, call: Call, result: Any) -> Any:
        if call.key in self._plan.routers:
            reference, candidate = (
                choices_of(result),
                self._log.held_choices.get(self._plan.routers[call.key]),
            )
            if candidate is None or not torch.equal(reference, candidate):
                differs = (
                    reference.ne(candidate)
                    if candidate is not None and reference.shape == candidate.shape
                    else None
                )
                self.rerouted[call.key] = reference.numel() if differs is None else int(differs.sum())
        for pair in self._plan.outputs.get(call.key, ()):
            if pair.name not in self.outputs and not (self.rerouted and pair.routed):
                for reference, held in zip(real_tensors(result)[:1], self._log.of(pair), strict=False):
                    self.outputs[pair.name] = differences.compare(reference, held.get(), pair.maskable)
        return result


class CumulativeLoggers(Listener):
    """Lets one pass of the reference serve several candidates."""

    def __init__(self, loggers: Iterable[CumulativeLogger]) -> None:
        self._loggers = list(loggers)

    def before(self, call: Call) -> None:
        for logger in self._loggers:
            logger.before(call)

    def after(self, call: Call, result: Any) -> Any:
        for logger in self._loggers:
            logger.after(call, result)
        return result


class LocalLogger(Listener):
    """Replaces each layer's output with the candidate's, so that every layer gets the candidate's inputs."""

    def __init__(self, plan: Plan, log: Log, probe: Probe) -> None:
        self.outputs: dict[str, Sums] = {}
        self._plan, self._log, self._probe = plan, log, probe

    def before(self, call: Call) -> None:
        self._probe.reference_op(call)

    def after(self, call: Call, result: Any) -> Any:
        result = follow_routing(self._plan, self._log, call, result)
        for pair in self._plan.outputs.get(call.key, ()):
            given, logged = real_tensors(result), [held.get() for held in self._log.of(pair)]
            if not given or len(given) != len(logged) or not all(map(differences.comparable, given, logged)):
                continue
            reference = [tensor.detach() for tensor in given]
            candidate = list(map(_like, reference, logged))
            # Widened once, since a copy of a language model's logits is large.
            values = [real_values(tensor) for tensor in reference]
            sums = differences.compare(values[0], candidate[0], pair.maskable)
            if pair.name not in self.outputs:
                self.outputs[pair.name] = sums
                self._probe.layer(pair, values, candidate, sums)
            del values
            if sums.error or sums.non_finite or sums.incomparable or given[1:] or given[0].is_quantized:
                is_spare = self._plan.logged_outputs[pair.candidate.values[0].key] == 1
                new = map(partial(_stand_in, maskable=pair.maskable, is_spare=is_spare), reference, candidate)
                result = substitute(call, result, list(map(_with_history_of, given, new)), keep_history=True)
        return result


def _like(reference: Tensor, logged: Tensor) -> Tensor:
    is_alike = reference.is_quantized or (reference.dtype, reference.shape) == (logged.dtype, logged.shape)
    return logged if is_alike else differences.laid_out_like(reference, logged)


def follow_routing(plan: Plan, log: Log, call: Call, result: Any) -> Any:
    choices = log.held_choices.get(plan.routers[call.key]) if call.key in plan.routers else None
    return result if choices is None else pinned(call, result, choices)


def substitute(call: Call, result: Any, values: Sequence[Tensor], *, keep_history: bool = False) -> Any:
    """The result with these in place of its real tensors. An in-place op's caller may not look at it."""
    remaining = iter(values)
    written = call.args[0] if call.args and call.kinds[0] not in kinds.GLUE else call.kwargs.get("out")

    def put(tensor: Tensor) -> Tensor:
        if not real_tensors(tensor):
            return tensor
        value = next(remaining)
        is_in_place = tensor is written or tensor is call.kwargs.get("out")
        if not is_in_place or value is tensor:
            return value
        if keep_history and tensor.requires_grad:
            tensor.data.copy_(value.detach())  # unseen by autograd, which can still go back through the op
            return tensor
        return tensor.copy_(value)

    return map_tensors(put, result)


def _with_history_of(original: Tensor, values: Tensor) -> Tensor:
    """A model that takes a gradient in its forward must reach its inputs through the stand-in."""
    if not original.requires_grad:
        return values
    if original.is_leaf:
        return values.detach().requires_grad_()
    joined = original.clone()
    joined.detach().copy_(values)
    return joined


def _stand_in(reference: Tensor, candidate: Tensor, maskable: bool, is_spare: bool) -> Tensor:
    """The candidate's values in the reference's type and layout; `is_spare` if the log can give them up."""
    if reference.is_quantized:
        if candidate.dtype == reference.dtype:
            return candidate.reshape(reference.shape).clone()
        values = differences.laid_out_like(reference, candidate).float()
        return torch.quantize_per_tensor(
            values, reference.q_scale(), reference.q_zero_point(), reference.dtype
        )
    if maskable:
        candidate = torch.where(left_out(reference, candidate, maskable), reference, candidate)
    if (
        is_spare
        and (candidate.dtype, candidate.stride()) == (reference.dtype, reference.stride())
        and not candidate.is_inference()
    ):
        return candidate
    return torch.empty_like(reference).copy_(candidate)


def miscounted(graph: Graph, path: Sequence[Key]) -> set[tuple[str, str]]:
    """The (scope, kind) whose calls a pass made in another number, so that call numbers mean nothing."""
    if tuple(path) == graph.path:
        return set()
    traced, taken = (Counter(key[:2] for key in keys) for keys in (graph.path, path))
    return {place for place in traced if traced[place] != taken[place]}


def _tensor_at(call: Call, position: int) -> list[Tensor]:
    return call.tensors()[position : position + 1]

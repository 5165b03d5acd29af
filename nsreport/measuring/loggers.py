"""The three passes over a batch: log the candidate, compare the reference, then shadow it."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from nsreport.graph import kinds
from nsreport.graph.ops import Graph, Key
from nsreport.inputs.nests import map_tensors
from nsreport.matching.layers import InputPair, Pair
from nsreport.measuring.plan import Plan
from nsreport.measuring.store import Held, Store
from nsreport.report.schema import Sums
from nsreport.runtimes import differences
from nsreport.runtimes.tensors import real_tensors
from nsreport.runtimes.torch.interceptor import Call, Listener
from nsreport.runtimes.torch.routing import choices_of, pinned


class Sites:
    """A plan's layers, by the op at which each pass meets them."""

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.logged_outputs: Counter[Key] = Counter()  # by how many of the reference's ops each is used
        self.logged_inputs: defaultdict[Key, set[int]] = defaultdict(set)
        self.outputs: defaultdict[Key, list[Pair]] = defaultdict(list)
        self.inputs: defaultdict[Key, list[tuple[Pair, int, InputPair]]] = defaultdict(list)
        for pair in plan.matching.pairs:
            self.logged_outputs[pair.candidate.values[0].key] += len(pair.reference.values)
            for op in pair.reference.values:
                self.outputs[op.key].append(pair)
            for number, operand in enumerate(pair.inputs):
                if not operand.is_producers_output:
                    self.logged_inputs[operand.ops[1].key].add(operand.operands[1].position)
                    self.inputs[operand.ops[0].key].append((pair, number, operand))
        ours, theirs = (
            [op.key for op in side.graph.ops if op.routes] for side in (plan.reference, plan.candidate)
        )
        self.routers = dict(zip(ours, theirs, strict=False))
        self.logged_routers = set(theirs)


@dataclass
class Log:
    """What the candidate computed on one batch."""

    outputs: dict[Key, list[Held]] = field(default_factory=dict)
    inputs: dict[tuple[Key, int], Held] = field(default_factory=dict)
    choices: dict[Key, Tensor] = field(default_factory=dict)

    def of(self, pair: Pair) -> list[Held]:
        return self.outputs.get(pair.candidate.values[0].key, [])


class Probe:
    """Gathers more from a batch that the blame uses. This one gathers nothing."""

    def candidate_op(self, call: Call, result: Any) -> None:
        pass

    def reference_op(self, call: Call) -> None:
        pass

    def layer(self, pair: Pair, ours: Sequence[Tensor], theirs: Sequence[Tensor], local: Sums) -> None:
        pass


class CandidateLogger(Listener):
    """Copies each layer's output in its stored dtype, before an in-place op can change it."""

    def __init__(self, sites: Sites, store: Store, probe: Probe) -> None:
        self.log = Log()
        self._sites, self._store, self._probe = sites, store, probe

    def before(self, call: Call) -> None:
        for position in self._sites.logged_inputs.get(call.key, ()):
            for tensor in _tensor_at(call, position):
                self.log.inputs[call.key, position] = self._store.hold(tensor)

    def after(self, call: Call, result: Any) -> Any:
        if call.key in self._sites.logged_outputs:
            self.log.outputs[call.key] = [self._store.hold(tensor) for tensor in real_tensors(result)]
        if call.key in self._sites.logged_routers:
            self.log.choices[call.key] = choices_of(result).clone()
        self._probe.candidate_op(call, result)
        return result


class CumulativeLogger(Listener):
    """Compares the reference, as it runs, with the log."""

    def __init__(self, sites: Sites, log: Log) -> None:
        self.outputs: dict[str, Sums] = {}
        self.inputs: dict[tuple[str, int], Sums] = {}
        self.rerouted: Counter[Key] = Counter()
        self._sites, self._log = sites, log

    def before(self, call: Call) -> None:
        for pair, number, operand in self._sites.inputs.get(call.key, ()):
            theirs = self._log.inputs.pop((operand.ops[1].key, operand.operands[1].position), None)
            wiring, producer = self._sites.plan.matching.wirings[0], operand.operands[0].producer
            if theirs is not None and not (self.rerouted and producer in wiring.routed):
                for ours in _tensor_at(call, operand.operands[0].position):
                    maskable = producer in wiring.maskable
                    self.inputs[pair.name, number] = differences.compare(ours, theirs.get(), maskable)

    def after(self, call: Call, result: Any) -> Any:
        if call.key in self._sites.routers:
            ours, theirs = choices_of(result), self._log.choices.get(self._sites.routers[call.key])
            if theirs is None or not torch.equal(ours, theirs):
                differs = ours.ne(theirs) if theirs is not None and ours.shape == theirs.shape else None
                self.rerouted[call.key] = ours.numel() if differs is None else int(differs.sum())
        for pair in self._sites.outputs.get(call.key, ()):
            if pair.name not in self.outputs and not (self.rerouted and pair.routed):
                for ours, held in zip(real_tensors(result)[:1], self._log.of(pair), strict=False):
                    self.outputs[pair.name] = differences.compare(ours, held.get(), pair.maskable)
        return result


class Together(Listener):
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

    def __init__(self, sites: Sites, log: Log, probe: Probe) -> None:
        self.outputs: dict[str, Sums] = {}
        self._sites, self._log, self._probe = sites, log, probe

    def before(self, call: Call) -> None:
        self._probe.reference_op(call)

    def after(self, call: Call, result: Any) -> Any:
        result = follow_routing(self._sites, self._log, call, result)
        for pair in self._sites.outputs.get(call.key, ()):
            ours, theirs = real_tensors(result), [held.get() for held in self._log.of(pair)]
            if not ours or len(ours) != len(theirs) or not all(map(differences.comparable, ours, theirs)):
                continue
            originals, ours = ours, [tensor.detach() for tensor in ours]
            theirs = [
                t if o.is_quantized else differences.laid_out_like(o, t)
                for o, t in zip(ours, theirs, strict=True)
            ]
            sums = differences.compare(ours[0], theirs[0], pair.maskable)
            if pair.name not in self.outputs:
                self.outputs[pair.name] = sums
                self._probe.layer(pair, ours, theirs, sums)
            if sums.error or sums.non_finite or sums.incomparable or len(ours) > 1 or ours[0].is_quantized:
                is_spare = self._sites.logged_outputs[pair.candidate.values[0].key] == 1
                new = [_stand_in(o, t, pair.maskable, is_spare) for o, t in zip(ours, theirs, strict=True)]
                result = substitute(
                    call, result, list(map(_with_history_of, originals, new)), keep_history=True
                )
        return result


def follow_routing(sites: Sites, log: Log, call: Call, result: Any) -> Any:
    choices = log.choices.get(sites.routers[call.key]) if call.key in sites.routers else None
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


def _stand_in(ours: Tensor, theirs: Tensor, maskable: bool, is_spare: bool) -> Tensor:
    """The candidate's values in the reference's type and layout; `is_spare` if the log can give them up."""
    if ours.is_quantized:
        if theirs.dtype == ours.dtype:
            return theirs.reshape(ours.shape).clone()
        values = differences.laid_out_like(ours, theirs).float()
        return torch.quantize_per_tensor(values, ours.q_scale(), ours.q_zero_point(), ours.dtype)
    if maskable:
        theirs = torch.where(differences.left_out(ours, theirs, maskable), ours, theirs)
    if (
        is_spare
        and (theirs.dtype, theirs.stride()) == (ours.dtype, ours.stride())
        and not theirs.is_inference()
    ):
        return theirs
    return torch.empty_like(ours).copy_(theirs)


def miscounted(graph: Graph, path: Sequence[Key]) -> set[tuple[str, str]]:
    """The (scope, kind) whose calls a pass made in another number, so that call numbers mean nothing."""
    if tuple(path) == graph.path:
        return set()
    traced, taken = (Counter(key[:2] for key in keys) for keys in (graph.path, path))
    return {place for place in traced if traced[place] != taken[place]}


def _tensor_at(call: Call, position: int) -> list[Tensor]:
    return call.tensors()[position : position + 1]

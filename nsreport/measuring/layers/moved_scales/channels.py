"""Follows producers' channels through one pass of the reference, to the layers that read them.

Each channel has a number, and 0 stands for a value that is nobody's. A tensor's numbers broadcast to it.
"""

import weakref
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from nsreport.graph import kinds
from nsreport.graph.calls import Call, Listener
from nsreport.graph.nests import map_tensors, tensors_in
from nsreport.graph.ops import Graph, Key, Op
from nsreport.graph.tensors import real_tensors
from nsreport.matching.layers import Pair
from nsreport.measuring.layers.moved_scales.producers import Producer, is_matrix

# Only ReLU's kin really commute with a factor. The others are followed so that the error is theirs.
_ACTIVATIONS = {"relu", "leaky_relu", "prelu", "relu6", "hardtanh"}
_ACTIVATIONS |= {"elu", "selu", "celu", "gelu", "silu", "mish", "hardswish"}
_KEEP_CHANNELS = kinds.TRANSPARENT | _ACTIVATIONS | {"dropout", "neg", "abs", "clamp"}
_KEEP_CHANNELS |= {"max_pool", "avg_pool", "pad", "interpolate", "mean", "sum"}
_REARRANGE = kinds.RESHAPES | {"select", "cat", "stack", "channel_shuffle", "pixel_shuffle"}


class ChannelFollower(Listener):
    def __init__(self, graph: Graph, pairs: Sequence[Pair], producers: Sequence[Producer]) -> None:
        self.numbers: dict[Producer, Tensor] = {}
        self.outputs: dict[Pair, Tensor] = {}
        self.operands: dict[tuple[Key, int], Tensor] = {}
        self.dead_ends: list[tuple[Op | None, Tensor]] = []
        """The ops that cannot undo a factor or pass it on, and what they read. None is a result."""
        count = 1
        for producer in producers:
            self.numbers[producer] = torch.arange(count, count + producer.channels)
            count += producer.channels
        self.merged = torch.arange(count)
        """For each number, the earliest that it is added to. The terms of a sum need one factor."""
        self._is_by_channel = torch.zeros(count, dtype=torch.bool)
        for producer, numbers in self.numbers.items():
            self._is_by_channel[numbers] = producer.is_by_channel
        self._ops = {op.key: op for op in graph.ops}
        self._producers = {producer.pair: producer for producer in producers}
        self._matrices = {pair.base.key for pair in pairs if is_matrix(pair)}
        self._ending: defaultdict[Key, list[Pair]] = defaultdict(list)
        for pair in pairs:
            for op in pair.reference.values:
                self._ending[op.key].append(pair)
        self._tensors: dict[int, tuple[weakref.ref[Tensor], Tensor]] = {}

    def after(self, call: Call, result: Any) -> Any:
        op, results = self._ops.get(call.key), real_tensors(result)
        if op is None:
            return result
        given = {place: n for place, t in enumerate(call.tensors()) if (n := self._of(t)) is not None}
        self.operands |= {(call.key, place): numbers for place, numbers in given.items()}
        passed = self._pass_on(op, call, given, results) if given and call.key not in self._matrices else []
        for tensor in results:
            self._tensors.pop(id(tensor), None)
        for tensor, numbers in zip(results, passed, strict=False):
            self._tensors[id(tensor)] = weakref.ref(tensor), numbers
        for pair in self._ending.get(call.key, ()) if results else ():
            if producer := self._producers.get(pair):
                numbers = self.numbers[producer].reshape(-1, *[1] * (-1 - producer.axis))
                self._tensors[id(results[0])] = weakref.ref(results[0]), _padded(numbers, results[0].ndim)
            if (found := self._of(results[0])) is not None:
                self.outputs[pair] = found
        return result

    def returned(self, result: Any) -> None:
        self.dead_ends += [(None, n) for t in tensors_in(result) if (n := self._of(t)) is not None]

    def _of(self, tensor: Tensor) -> Tensor | None:
        reference, numbers = self._tensors.get(id(tensor), (None, None))
        return numbers if reference is not None and reference() is tensor else None

    def _pass_on(self, op: Op, call: Call, given: dict[int, Tensor], results: list[Tensor]) -> list[Tensor]:
        """The numbers of the op's results. What it does not pass on is a dead end."""
        if op.kind in _REARRANGE and not op.opaque:
            return self._rearranged(op, call, given)
        place = self._carrier(op, given) if results else None
        numbers = None if place is None else _carried(op, given[place], results[0])
        if numbers is not None and op.kind in ("add", "sub") and len(given) == 2:
            first, second = torch.broadcast_tensors(*(self.merged[each] for each in given.values()))
            self.merged[torch.maximum(first, second)] = torch.minimum(first, second)
            self.merged = self.merged[self.merged]
        elif op.kind not in kinds.TRANSPARENT and op.kind != "qparams":
            self.dead_ends += [(op, each) for at, each in given.items() if at != place or numbers is None]
        return [] if numbers is None else [numbers]

    def _carrier(self, op: Op, given: dict[int, Tensor]) -> int | None:
        """The operand whose factors the result has."""
        by_channel = [place for place, numbers in given.items() if self._is_by_channel[numbers].any()]
        place = None
        if op.kind in _KEEP_CHANNELS or op.kind == "div":
            place = 0
        elif op.kind == "mul":
            place = max(by_channel or given, key=lambda each: int(given[each].max()))
        elif op.kind in ("add", "sub") and (len(op.real_operands) == 1 or len(by_channel) == 2):
            place = min(given)
        elif op.kind in ("matmul", "attention") and not op.has_weights:
            place = 1 if op.kind == "matmul" else 2  # the values, which are mixed along their positions
        return place if place in given else None

    def _rearranged(self, op: Op, call: Call, given: dict[int, Tensor]) -> list[Tensor]:
        """By the op itself, on the numbers."""

        def numbers_for(tensor: Tensor) -> Tensor:
            if not tensor.is_floating_point():
                return tensor
            numbers, blank = self._of(tensor), torch.zeros_like(tensor, dtype=torch.int32)
            return blank if numbers is None else blank.copy_(numbers)

        try:
            args, kwargs = map_tensors(numbers_for, (call.args, call.kwargs))
            return [compacted(each).long() for each in tensors_in(call.function(*args, **kwargs))]
        except (RuntimeError, TypeError):  # such as a view as another dtype
            self.dead_ends += [(op, numbers) for numbers in given.values()]
            return []


def _carried(op: Op, numbers: Tensor, result: Tensor) -> Tensor | None:
    """None if the op mixes channels."""
    if op.kind in ("matmul", "attention"):
        if numbers.ndim < 2 or numbers.shape[-2] > 1:
            return None
        if numbers.ndim > 2 and 1 < numbers.shape[-3] < result.shape[-3]:  # heads that share their values
            numbers = numbers.repeat_interleave(result.shape[-3] // numbers.shape[-3], -3)
    if op.kind in ("mean", "sum") and result.ndim < numbers.ndim:
        axes: Any = op.arguments.get("dim")
        numbers = numbers if axes is None else numbers.squeeze(axes)
    numbers = _padded(numbers, result.ndim)
    fits = numbers.ndim == result.ndim and all(
        n in (1, m) for n, m in zip(numbers.shape, result.shape, strict=True)
    )
    return numbers if fits else None


def _padded(numbers: Tensor, ndim: int) -> Tensor:
    return numbers.reshape(*[1] * (ndim - numbers.ndim), *numbers.shape)


def compacted(values: Tensor) -> Tensor:
    """With length 1 on each axis along which nothing changes."""
    for axis in range(values.ndim):
        if values.shape[axis] > 1 and (values == values.narrow(axis, 0, 1)).all():
            values = values.narrow(axis, 0, 1)
    return values.clone()

"""Runs the reference's layer again, with some of the candidate's operands."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import count

import torch
from torch import Tensor

from nsreport.graph.calls import Call
from nsreport.graph.nests import map_tensors
from nsreport.graph.ops import Key
from nsreport.graph.tensors import real_tensors, real_values
from nsreport.graph.weights import StoredWeight, WeightRows
from nsreport.matching.layers import Pair
from nsreport.measuring.products import times_transposed

# An op, and a tensor's position among its arguments.
Place = tuple[Key, int]
_CHANNELS_FIRST = ("conv", "batch_norm", "group_norm", "instance_norm")


@dataclass(frozen=True)
class Swaps:
    """The constants of a layer that differ."""

    weights: Sequence[tuple[StoredWeight, StoredWeight]] = ()
    """The reference's and the candidate's, with folded ops' factors."""
    folded: Tensor | float = 1
    """That factor in the reference."""
    bias: Tensor | None = None
    """What the candidate adds to each channel of the first op's result."""


class Replay:
    def __init__(
        self, pair: Pair, calls: Sequence[Call], operands: Mapping[Place, Tensor], swaps: Swaps
    ) -> None:
        """`operands` are those that come from outside the layer, perhaps only some of their rows."""
        self._pair, self._calls, self._operands, self._swaps = pair, calls, operands, swaps
        self._is_linear = pair.kind == "linear" and len(swaps.weights) == 1

    def steps(self, result: Tensor, inputs: Mapping[Place, Tensor]) -> dict[str, Tensor]:
        """What each operand in turn adds to `result`. One that cannot be swapped is left out."""
        swaps, moved = self._swaps, {**self._operands, **inputs}
        first, after = self._calls[0], {}
        weights = {} if self._is_linear else self._weights()
        start = result if self._is_linear and len(self._calls) == 1 else self._run(first, self._operands, {})
        value, shift = start, torch.zeros(())
        if self._is_linear:
            by_weight, by_input = self._products(moved, start.shape)
            value = after["weights"] = start + by_weight
        elif weights:
            value = after["weights"] = self._run(first, self._operands, weights)
        if swaps.bias is not None and (shape := self._along_channels(start, len(swaps.bias))):
            shift = swaps.bias.reshape(shape)
            value = after["bias"] = value + shift
        if inputs:
            after["input"] = value + by_input if self._is_linear else self._run(first, moved, weights) + shift
        steps, before = {}, self._finish(start, self._operands, {})
        for name, value in after.items():
            value = self._finish(value, moved if name == "input" else self._operands, weights)
            steps[name], before = (value - before).reshape(result.shape), value
        return steps

    def _products(self, moved: Mapping[Place, Tensor], shape: torch.Size) -> list[Tensor]:
        """What a linear's weight and input add. A vocabulary's matrix is too large to make whole."""
        place = next(iter(self._operands))
        values = self._operands[place].flatten(0, -2).float()
        change = None if moved[place] is self._operands[place] else moved[place].flatten(0, -2) - values
        reference, candidate = map(WeightRows, self._swaps.weights[0])
        products = torch.zeros(2, len(values), shape[-1])
        for rows in reference.chunks():
            weight = candidate.applied(rows).float()
            products[0, :, rows] = times_transposed(values, weight - reference.applied(rows).float())
            products[1, :, rows] = 0 if change is None else times_transposed(change.float(), weight)
        return [each.reshape(shape) for each in (products / self._swaps.folded).nan_to_num_(0, 0, 0)]

    def _weights(self) -> dict[Place, Tensor]:
        """The candidate's, as the reference's ops take them. Nothing unless all are among their arguments."""
        found = {}
        for reference, candidate in self._swaps.weights:
            places = (
                (call.key, position)
                for call in self._calls
                for position, tensor in enumerate(call.tensors())
                if tensor.shape == reference.tensor.shape and torch.equal(tensor, reference.tensor)
            )
            if (place := next((each for each in places if each not in found), None)) is None:
                return {}
            values = candidate.values() / (1 if reference.row_factor is None else reference.row_factor)
            found[place] = reference.as_stored(values.float().nan_to_num(0, 0, 0))
        return found

    def _finish(
        self, value: Tensor, operands: Mapping[Place, Tensor], weights: Mapping[Place, Tensor]
    ) -> Tensor:
        for call, op in zip(self._calls[1:], self._pair.reference.ops[1:], strict=True):
            inner = {(call.key, each.position): value for each in op.real_operands}
            value = self._run(call, {**inner, **operands}, weights)
        return value

    def _run(self, call: Call, operands: Mapping[Place, Tensor], weights: Mapping[Place, Tensor]) -> Tensor:
        if call.module is not None or "dropout" in call.kinds:
            raise NotImplementedError("It would change what the rest of the pass computes.")
        places = ((call.key, position) for position in count())
        given = {**operands, **weights}
        args, kwargs = map_tensors(
            lambda each: _copy(given.get(next(places), each)), (call.args, call.kwargs)
        )
        return real_values(real_tensors(call.function(*args, **kwargs))[0]).float()

    def _along_channels(self, values: Tensor, channels: int) -> list[int] | None:
        """The shape in which a bias broadcasts over the first op's result."""
        last = values.ndim - 1
        axes = (min(1, last), 0) if self._pair.kind in _CHANNELS_FIRST else (last, min(1, last))
        fitting = (axis for axis in axes if values.ndim and channels in (1, values.shape[axis]))
        return next(([channels] + [1] * (last - axis) for axis in fitting), None)


def _copy(tensor: Tensor) -> Tensor:
    """An op may write to any of its arguments, and half precision is too coarse for a part of an error."""
    return tensor.detach().to(torch.float32 if tensor.is_floating_point() else tensor.dtype, copy=True)

"""Splits a layer's local error among its operands.

The reference's layer becomes the candidate's one operand at a time: the weights, the bias, the input and the
output's grid. Each step is projected on the error, so that the parts sum to it.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress

import torch
from torch import Tensor

from nsreport.graph import kinds
from nsreport.graph.calls import Call
from nsreport.graph.differences import comparable, energy, laid_out_like
from nsreport.graph.tensors import real_values
from nsreport.matching.layers import Pair
from nsreport.measuring.clues.grids import on_grid
from nsreport.measuring.clues.replay import Place, Replay, Swaps

# Of a larger result, only so many of a linear's rows or of a convolution's samples are run again.
_SMALL_VALUES, _ROWS, _SAMPLES = 1 << 16, 64, 2
# A symmetric grid makes four times the error of an affine one, on values of one sign.
_LIKE_A_GRID = 8
# Values in another order put over half of their error beyond their own size.
_MOST_BEYOND = 0.25


class LayerRun:
    """What the reference's layer was called with in the local pass."""

    def __init__(self, pair: Pair, swaps: Swaps) -> None:
        self._pair, self._swaps = pair, swaps
        self._calls: list[Call] = []
        self._operands: dict[Place, Tensor] = {}

    def add_call(self, call: Call, outer_positions: Sequence[int]) -> None:
        self._calls.append(call)
        tensors = call.tensors()
        self._operands |= {
            (call.key, at): real_values(tensors[at].detach()).clone() for at in outer_positions
        }

    def split(self, result: Tensor, error: Tensor, tapped: Mapping[Place, Tensor]) -> dict[str, float]:
        """Parts of 1.

        `tapped` has what the candidate's layer got, where that is not the reference's operand.
        """
        pair, swaps = self._pair, self._swaps
        take, weights = self._rows(error)
        result, error = take(result).float(), take(error).float()
        weights = weights.reshape(-1, *[1] * (error.ndim - 1)) * (error != 0 if pair.maskable else 1)

        def dot(left: Tensor, right: Tensor) -> float:
            return float((left * right * weights).nan_to_num_(0, 0, 0).sum(dtype=torch.float64))

        steps: dict[str, Tensor] = {}
        if self._calls:
            with suppress(Exception):  # any op of the user's may refuse other operands
                inputs = {place: take(each) for place, each in self._inputs(tapped).items()}
                operands = {place: take(each) for place, each in self._operands.items()}
                steps = Replay(pair, self._calls, operands, swaps).steps(result, inputs)
        differing = {"weights": swaps.weights, "bias": swaps.bias is not None, "input": pair.input_grid}
        unswapped = next((name for name, differs in differing.items() if differs and name not in steps), None)
        if (step := self._output_step(sum(steps.values(), result), result + error)) is not None:
            steps["output"] = step
        rest = error - sum(steps.values())
        for name, grid in (("input", pair.input_grid), ("output", pair.candidate.grid)):
            # Where a kernel rounds to other points than those tried here, the rest cancels the step.
            if grid and name in steps and not unswapped and (size := dot(steps[name], steps[name])):
                is_elsewhere = dot(rest, steps[name]) < -size / 4 or pair.kind in kinds.RECURRENT
                if is_elsewhere and dot(whole := rest + steps[name], whole) < _LIKE_A_GRID * size:
                    steps[name], rest = whole, torch.zeros(())
        total = dot(error, error) or math.inf
        parts = {name: dot(step, error) / total for name, step in steps.items()}
        if (
            unswapped and "output" in steps
        ):  # it rounded other values than the candidate's, so only its size holds
            parts["output"] = min(dot(steps["output"], steps["output"]) / total, 1)
        return parts | {unswapped or "other": 1 - sum(parts.values())}

    def _inputs(self, tapped: Mapping[Place, Tensor]) -> dict[Place, Tensor]:
        pair, operands = self._pair, self._operands
        fitting = (
            place for place in tapped if place in operands and comparable(operands[place], tapped[place])
        )
        inputs = {place: laid_out_like(operands[place], tapped[place]) for place in fitting}
        # What a flip or a transpose on the way has changed is left to the rest.
        inputs = {place: each for place, each in inputs.items() if _may_be_rounded(operands[place], each)}
        if pair.input_grid and pair.grid_operand:
            place = pair.grid_operand[0].key, pair.grid_operand[1].position
            if place not in inputs or pair.candidate.ops[0].input_grid:
                inputs[place] = on_grid(inputs.get(place, operands[place]).float(), pair.input_grid)[1]
        return inputs

    def _rows(self, error: Tensor) -> tuple[Callable[[Tensor], Tensor], Tensor]:
        """What takes some rows of a tensor, and their weights. They are drawn by their error."""
        pair, grid = self._pair, self._pair.candidate.grid
        is_flat = pair.kind == "linear" and len(pair.reference.ops) == 1
        is_apart = not self._calls or pair.kind == "linear" or (pair.kind == "conv" and error.ndim > 3)
        if error.numel() <= _SMALL_VALUES or error.ndim < 2 or not is_apart or (grid and not grid.scale):
            return lambda values: values, torch.ones(1)

        def rows(values: Tensor) -> Tensor:
            return values.flatten(0, -2) if is_flat else values

        energies = torch.linalg.vector_norm(rows(error), dim=[*range(1, rows(error).ndim)]).double().square()
        draws = _SAMPLES
        if rows(error).ndim == 2:
            draws = _ROWS if error.shape[-1] <= _SMALL_VALUES else _ROWS // 4  # a vocabulary's rows are large
        marks = (torch.arange(draws) + 0.5) / draws * energies.sum()
        chosen, counts = torch.searchsorted(energies.cumsum(0), marks).unique(return_counts=True)
        weights = (counts * energies.max() / energies[chosen]).float()
        return lambda values: rows(values)[chosen] if len(rows(values)) == len(energies) else values, weights

    def _output_step(self, values: Tensor, actual: Tensor) -> Tensor | None:
        chain = self._pair.candidate
        if chain.grid:
            inside, rounded = on_grid(values, chain.grid)
            # A value was clipped only if the candidate's is at that end of the range too.
            is_clipped = (actual - rounded).abs() <= (chain.grid.scale or 0) / 2
            return rounded - torch.where(is_clipped, values, inside)
        dtype = chain.values[0].result.dtype
        return values.to(getattr(torch, dtype)) - values if dtype in ("float16", "bfloat16") else None


def _may_be_rounded(values: Tensor, other: Tensor) -> bool:
    """Zero is on every grid, so no rounding and no clipping moves a value by more than its size."""
    error = (other.float() - values).nan_to_num_(0, 0, 0).abs_()
    whole = energy(error)
    return not energy(error.masked_fill_(error <= values.abs(), 0)) > _MOST_BEYOND * whole

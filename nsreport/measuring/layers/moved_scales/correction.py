"""Takes the factors out of the candidate's weights, tapped values and grids."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import TypeVar

import torch
from torch import Tensor

from nsreport.graph.ops import Grid, Key, Op, TensorType
from nsreport.graph.tensors import real_values, tiled
from nsreport.graph.trace import Trace
from nsreport.inputs.batch import Batch
from nsreport.matching.chains import Chain
from nsreport.matching.description import Description
from nsreport.matching.layers import Pair
from nsreport.measuring.layers.moved_scales.channels import ChannelFollower, compacted
from nsreport.measuring.layers.moved_scales.fits import per_weight
from nsreport.measuring.layers.moved_scales.producers import (
    Matrices,
    Producer,
    as_producer,
    channel_axis,
    inputs_and_groups,
    is_matrix,
)
from nsreport.measuring.layers.moved_scales.votes import Vote
from nsreport.runtimes.interface import Runner, Taps
from nsreport.wording import listed

# A factor this near to 1 is not worth a note.
_NOTED = 0.01

K = TypeVar("K")


@dataclass
class Factors:
    """What the candidate's values are the reference's times."""

    outputs: dict[Pair, Tensor] = field(default_factory=dict)
    operands: dict[tuple[Key, int], Tensor] = field(default_factory=dict)
    """By the reference's op, and the operand's position."""
    rows: dict[Pair, Tensor] = field(default_factory=dict)
    """For each output channel of a layer that makes a factor."""
    inputs: dict[Pair, Tensor] = field(default_factory=dict)
    """For each input channel of a linear or a convolution."""


class MovedScales:
    """Of one candidate."""

    def __init__(self, candidate: Runner) -> None:
        self._candidate = candidate
        self._steady: set[str] = set()  # layers that are known to make no factor
        self._outputs: dict[Key, Tensor] = {}
        self._inputs: dict[tuple[Key, int], Tensor] = {}

    def take_out(self, reference: Runner, description: Description, batch: Batch, index: int) -> Description:
        """The description without the factors. `correcting` then does the same for taps."""
        self._outputs, self._inputs = {}, {}
        description = self._corrected(description, _on_inputs(description))
        matrices, pairs = Matrices(description.traces, self._candidate), description.matching.pairs
        producers = [
            p for pair in pairs if pair.name not in self._steady and (p := as_producer(pair, matrices))
        ]
        self._steady |= {pair.name for pair in pairs} - {each.pair.name for each in producers}
        if not producers:
            return description
        follower = ChannelFollower(description.traces[0].graph, pairs, producers)
        reference.run(batch, index, follower, description.opaque)
        readers = {pair: numbers for pair in pairs if (numbers := _read_by(pair, follower)) is not None}
        table = Vote(follower, readers, matrices).factors().float()[follower.merged]
        self._note(description, producers, follower, table)
        rows = {producer.pair: numbers for producer, numbers in follower.numbers.items()}
        outputs, rows, inputs = (_looked_up(each, table) for each in (follower.outputs, rows, readers))
        return self._corrected(
            description, Factors(outputs, _looked_up(follower.operands, table), rows, inputs)
        )

    def correcting(self, taps: Taps) -> Taps:
        return _CorrectedTaps(taps, self._outputs, self._inputs) if self._outputs or self._inputs else taps

    def _corrected(self, description: Description, factors: Factors) -> Description:
        if not factors.rows and not factors.inputs:
            return description
        reference, candidate = description.traces
        rescaled = dict(candidate.rescaled)
        for pair in (pair for pair in {*factors.rows, *factors.inputs} if pair.candidate.ops):
            index = pair.candidate.ops[0].index
            rows, columns = rescaled.get(index, (None, None))
            if pair in factors.inputs:
                weight = reference.weights[pair.base.index][0]
                by_weight = per_weight(factors.inputs[pair], weight, inputs_and_groups(pair, weight)[1])
                columns = by_weight if columns is None else columns * by_weight
            rescaled[index] = 1 / factors.rows[pair] if pair in factors.rows else rows, columns
        pairs = tuple(self._corrected_pair(pair, factors) for pair in description.matching.pairs)
        traces = reference, replace(_with_constants_corrected(candidate, factors), rescaled=rescaled)
        return replace(description, traces=traces, matching=replace(description.matching, pairs=pairs))

    def _corrected_pair(self, pair: Pair, factors: Factors) -> Pair:
        for each in pair.inputs:
            (reference, candidate), key = each.operands, (each.ops[1].key, each.operands[1].position)
            if (factor := factors.operands.get((each.ops[0].key, reference.position))) is not None:
                self._inputs[key] = self._inputs.get(key, 1) * _reshaped(
                    factor, reference.type, candidate.type
                )
        input_grid, chain = pair.input_grid, pair.candidate
        if input_grid and pair.grid_operand:
            factor = factors.operands.get((pair.grid_operand[0].key, pair.grid_operand[1].position))
            input_grid = input_grid if factor is None else _scaled(input_grid, factor)
        if (factor := factors.outputs.get(pair)) is not None:
            value = chain.values[0]
            self._outputs[value.key] = _reshaped(factor, pair.reference.values[0].result, value.result)
            chain = _with_scaled_grids(chain, factor)
        return replace(
            pair, input_grid=input_grid, candidate=chain, rescaled=pair.rescaled or pair in factors.outputs
        )

    def _note(
        self,
        description: Description,
        producers: Sequence[Producer],
        follower: ChannelFollower,
        table: Tensor,
    ) -> None:
        is_moved, role = (table - 1).abs() > _NOTED, self._candidate.role
        names = [each.pair.name for each in producers if is_moved[follower.numbers[each]].any()]
        if not names:
            return
        note = (
            f"The {role} moves a factor for each channel from {listed(names)} into the layers that follow, "
            "as SmoothQuant, AWQ and equalisation do. It was taken out of their weights and values."
        )
        stuck = [op.index for op, numbers in follower.dead_ends if op and is_moved[numbers].any()]
        known = description.matching.reference_names
        if readers := list(dict.fromkeys(known[index] for index in stuck if index in known)):
            note += f" Nothing undoes it on the way to {listed(readers)}, so that error is shown there."
        self._candidate.notes[note] = None


def _with_constants_corrected(traced: Trace, factors: Factors) -> Trace:
    """The biases and the constant gains of the layers that make a factor."""
    gains, offsets = dict(traced.factors), dict(traced.offsets)
    for pair, rows in factors.rows.items():
        # A folded op's gain is taken out with the weight's rows.
        places = [(offsets, op) for op in pair.candidate.ops] + [(gains, op) for op in pair.candidate.ops[:1]]
        for constants, op in places:
            if op.index in constants and len(constants[op.index]) in (1, len(rows)):
                constants[op.index] = constants[op.index] / rows
    return replace(traced, factors=gains, offsets=offsets)


def _looked_up(numbers: dict[K, Tensor], table: Tensor) -> dict[K, Tensor]:
    return {key: table[each] for key, each in numbers.items() if (table[each] != 1).any()}


def _on_inputs(description: Description) -> Factors:
    """Those of a product that only the candidate has, and that only one layer reads."""
    factors, wiring = Factors(), description.matching.wirings[1]
    unpaired = {stray.op.index for stray in description.matching.strays if stray.side == "candidate"}
    for pair in description.matching.pairs:
        if not is_matrix(pair) or not pair.candidate.ops or not pair.candidate.ops[0].real_operands:
            continue
        source, operand = wiring.source(pair.candidate.ops[0].real_operands[0]), pair.base.real_operands[0]
        factor = description.traces[1].factors.get(source.index)
        if factor is None or source.index not in unpaired or source.kind not in ("mul", "div"):
            continue
        axis = channel_axis(pair, len(operand.type.shape))
        if pair.base.has_weights and len(factor) in (1, operand.type.shape[axis]):
            factors.inputs[pair] = factor.expand(operand.type.shape[axis])
            factors.operands[pair.base.key, operand.position] = factor.reshape(-1, *[1] * (-1 - axis))
    return factors


def _read_by(pair: Pair, follower: ChannelFollower) -> Tensor | None:
    """The number of each of a layer's input channels, if it has one for all positions."""
    operand = pair.base.real_operands[0] if is_matrix(pair) and pair.base.has_weights else None
    numbers = follower.operands.get((pair.base.key, operand.position)) if operand else None
    if operand is None or numbers is None:
        return None
    axis = channel_axis(pair, numbers.ndim)
    is_by_channel = numbers.numel() == numbers.shape[axis]
    return follower.merged[numbers.flatten()].expand(operand.type.shape[axis]) if is_by_channel else None


def _reshaped(factor: Tensor, reference: TensorType, candidate: TensorType) -> Tensor:
    """For a candidate whose batch and positions may be one axis."""
    if reference.shape == candidate.shape:
        return factor
    return compacted(factor.expand(reference.shape).reshape(candidate.shape))


def _scaled(grid: Grid, factor: Tensor) -> Grid:
    if grid.pre_scale:
        factor = factor * torch.tensor(grid.pre_scale).reshape(grid.pre_scale_shape)
    return replace(grid, pre_scale=tuple(factor.flatten().tolist()), pre_scale_shape=tuple(factor.shape))


def _with_scaled_grids(chain: Chain, factor: Tensor) -> Chain:
    def scaled(ops: Sequence[Op]) -> tuple[Op, ...]:
        return tuple(replace(op, grid=_scaled(op.grid, factor)) if op.grid else op for op in ops)

    return replace(chain, ops=scaled(chain.ops), steps=scaled(chain.steps), folded=scaled(chain.folded))


class _CorrectedTaps:
    def __init__(self, taps: Taps, outputs: dict[Key, Tensor], inputs: dict[tuple[Key, int], Tensor]) -> None:
        self.outputs, self.inputs, self.routers, self.kernels = (
            taps.outputs,
            taps.inputs,
            taps.routers,
            taps.kernels,
        )
        self._taps, self._output_factors, self._input_factors = taps, outputs, inputs

    def output(self, key: Key, tensors: Sequence[Tensor]) -> None:
        self._taps.output(
            key, [*(_without(t, self._output_factors.get(key)) for t in tensors[:1]), *tensors[1:]]
        )

    def input(self, key: Key, position: int, tensor: Tensor) -> None:
        self._taps.input(key, position, _without(tensor, self._input_factors.get((key, position))))

    def choices(self, key: Key, indices: Tensor) -> None:
        self._taps.choices(key, indices)

    def kernel_error(self, key: Key, energy: float) -> None:
        self._taps.kernel_error(key, energy)


def _without(tensor: Tensor, factor: Tensor | None) -> Tensor:
    return tensor if factor is None else real_values(tensor.detach()) / tiled(factor, tensor.shape)

"""What the causes need to know of a layer's values: its error's sources, its grids and a histogram."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from nsreport.graph import differences
from nsreport.graph.calls import Call
from nsreport.graph.masks import left_out
from nsreport.graph.ops import Grid, Key
from nsreport.graph.tensors import real_values
from nsreport.matching.layers import Pair
from nsreport.measuring.clues.grids import grid_evidence, range_of
from nsreport.measuring.clues.operands import LayerRun
from nsreport.measuring.clues.replay import Place, Swaps
from nsreport.measuring.layers.loggers import Probe
from nsreport.measuring.layers.plan import Plan
from nsreport.measuring.layers.store import LoggedTensor, Store
from nsreport.report.schema import ErrorSources, GridEvidence, Histogram, Sampled, Sums
from nsreport.report.schema.layers import HISTOGRAM_BINS
from nsreport.report.sums import add, coarse


class Gatherer(Probe):
    """Gathers the evidence of one batch, and keeps each layer's local error for the blame."""

    def __init__(self, plan: Plan, swaps: Mapping[str, Swaps], store: Store, keep_errors: bool) -> None:
        self.sampled: defaultdict[str, Sampled] = defaultdict(Sampled)
        self.errors: dict[str, list[LoggedTensor]] = {}
        self._store, self._keep_errors, self._wiring = store, keep_errors, plan.matching.wirings[0]
        pairs = [pair for pair in plan.matching.pairs if pair.reference.ops and pair.candidate.ops]
        self.kernels: dict[Key, Pair] = {pair.candidate.ops[0].key: pair for pair in pairs}
        self._quantizing = {pair.grid_operand[0].key: pair for pair in pairs if pair.grid_operand}
        self._runs = {pair: LayerRun(pair, swaps.get(pair.name, Swaps())) for pair in plan.matching.pairs}
        # A table is too large to copy, and has no operand but its weights.
        replayed = [k for k in pairs if (k.input_grid or k.name in swaps) and "embedding" not in k.kind]
        self._replayed = {op.key: (pair, op) for pair in replayed for op in pair.reference.ops}
        inputs = (each for pair in replayed if pair.input_grid for each in pair.inputs)
        self._tapped: dict[Place, LoggedTensor | None] = dict.fromkeys(each.places[1] for each in inputs)

    def kernel_error(self, key: Key, energy: float) -> None:
        self._add(self.kernels[key], Sampled(kernel_error=coarse(energy)))

    def candidate_input(self, place: Place, held: LoggedTensor) -> None:
        if place in self._tapped:
            self._tapped[place] = held

    def reference_op(self, call: Call) -> None:
        if call.key in self._replayed:
            owner, op = self._replayed[call.key]
            outer = [
                k.position for k in op.real_operands if self._wiring.source(k) not in owner.reference.ops
            ]
            self._runs[owner].add_call(call, outer)
        pair = self._quantizing.get(call.key)
        if pair and pair.input_grid and pair.grid_operand:
            values = real_values(call.tensors()[pair.grid_operand[1].position].detach())
            grid, is_maskable = pair.input_grid, pair.grid_operand[1].producer in self._wiring.maskable
            masked = left_out(values, values, True) if is_maskable else None
            self._add(pair, Sampled(input=_unmasked_evidence(values, masked, grid)))

    def layer(self, pair: Pair, expected: Sequence[Tensor], actual: Sequence[Tensor], local: Sums) -> None:
        values, masked, sources = real_values(expected[0]), None, None
        if pair.maskable:
            masked = left_out(values, real_values(actual[0]).reshape(values.shape), True)
        run, errors = self._runs.pop(pair), []
        held = {each.places[0]: self._tapped.pop(each.places[1], None) for each in pair.inputs}
        if local.error or len(expected) > 1:
            errors = [
                differences.error_of(*both, pair.maskable) for both in zip(expected, actual, strict=True)
            ]
        if local.error:
            parts = run.split(values, errors[0], {place: each.get() for place, each in held.items() if each})
            sources = ErrorSources(**{name: coarse(part * local.error) for name, part in parts.items()})
        grid = pair.candidate.grid
        self._add(
            pair,
            Sampled(
                local_signal=local.signal,
                local_error=local.error,
                error_sources=sources,
                output=_unmasked_evidence(values, masked, grid) if grid else None,
                histogram=histogram(values if masked is None else values[~masked]),
            ),
        )
        if self._keep_errors and errors:
            self.errors[pair.name] = [self._store.hold(error, copy=False) for error in errors]

    def _add(self, pair: Pair, sampled: Sampled) -> None:
        self.sampled[pair.name] = add(self.sampled[pair.name], sampled)


def _unmasked_evidence(values: Tensor, masked: Tensor | None, grid: Grid) -> GridEvidence | None:
    if masked is None or not masked.any():
        return grid_evidence(values, grid)
    evidence = grid_evidence(values[~masked], grid)
    return evidence and evidence.replace(masked_values=int(masked.sum()))


def histogram(values: Tensor) -> Histogram | None:
    """Bins are powers of two wide and start from zero, so that any two histograms merge."""
    bounds = range_of(values)
    if bounds is None:
        return None
    low, high = bounds
    span = max(high - low, max(-low, high) * 2**-12, 2**-40)
    exponent = math.ceil(math.log2(span / (HISTOGRAM_BINS - 1)))
    first, last = math.floor(low / 2**exponent), math.floor(high / 2**exponent)
    flat = differences.in_memory_order(values, values).reshape(-1)
    counts = torch.zeros(last - first + 1, dtype=torch.int64)
    for chunk in flat.split(1 << 18):
        bins = chunk.mul(2.0**-exponent).floor_().sub_(first).to(torch.uint8)
        counts += torch.bincount(bins, minlength=len(counts))
    # Inside `torch.func.grad`, torch 2.5 refuses `tolist`.
    return Histogram(exponent=exponent, first=first, counts=[int(count) for count in counts])

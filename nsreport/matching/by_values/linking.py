"""Pairs a file's ops with the reference's, while the reference runs.

Each layer that pairs has its output replaced by the file's. So the next op of the reference gets the very
values that its counterpart got, and the two results agree however wrong the layers before them are.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from torch import Tensor

from nsreport.graph import kinds
from nsreport.graph.calls import Call, Listener
from nsreport.graph.ops import Op, same_shape
from nsreport.graph.tensors import real_tensors, real_values
from nsreport.graph.trace import Trace
from nsreport.matching.by_values.agreement import NEAR_DB, Agreement
from nsreport.matching.by_values.ends import CLAMPS, chains_to
from nsreport.matching.by_values.frontier import Frontier
from nsreport.matching.by_values.named_graph import NamedGraph
from nsreport.matching.by_values.searching import ValueSearch
from nsreport.matching.by_values.smoothing import smoothed_layers
from nsreport.matching.by_values.tapping import RecurrentTap, Tap
from nsreport.matching.by_values.weighted_layers import WeightedLayers, recurrent_run
from nsreport.matching.chains import Chain, chain_of
from nsreport.matching.links import Link, PairedBy


@dataclass(frozen=True)
class _Claimed:
    """A layer with weights, until the reference reaches the last op that the file has folded."""

    reference: list[Op]
    candidate: list[Op]


class Linker(Listener):
    def __init__(
        self,
        traces: tuple[Trace, Trace],
        file: NamedGraph,
        arrays: Mapping[str, Any],
        positions: Mapping[str, int | None],
    ) -> None:
        """`arrays` has every tensor of the file, on the batch that the reference is about to get."""
        self.links: list[Link] = []
        self.taps: dict[int, Tap] = {}
        self.reasons: tuple[dict[int, str], dict[int, str]] = ({}, {})
        self.reference, self.candidate = self.sides = Frontier(traces[0].graph), Frontier(traces[1].graph)
        self.smoothed = smoothed_layers(*traces)
        for product, _ in self.smoothed.values():
            self.candidate.passed.add(product.index)
            self.reasons[1][product.index] = "it scales a layer's input, and counts in that layer's weights"
        weights = {**traces[1].weights, **{at: [weight] for at, (_, weight) in self.smoothed.items()}}
        traces = traces[0], replace(traces[1], weights=weights)
        self._traces, self._file, self.arrays = traces, file, arrays
        self._weighted = WeightedLayers(traces, self.sides)
        self._by_key = {op.key: op for op in self.reference.ops}
        fed = {positions[op.scope.path]: op for op in self.candidate.ops if op.kind == "input"}
        inputs = [op for op in self.reference.ops if op.kind == "input"]
        self._inputs = {op.index: fed[at] for at, op in enumerate(inputs) if at in fed}
        self._agreement = Agreement(self.sides, file, arrays)
        self._search = ValueSearch(self.sides, self._agreement)
        self._shapes: dict[int, tuple[int, ...]] = {}
        self._claimed: dict[int, _Claimed] = {}
        self._folded: set[int] = set()
        self._replacements: dict[int, Tap] = {}

    def before(self, call: Call) -> None:
        op = self._by_key.get(call.key)
        if op is not None and op.computes:
            self._agreement.remember(op, call.tensors())

    def after(self, call: Call, result: Any) -> Any:
        op, tensors = self._by_key.get(call.key), real_tensors(result)
        if op is None or not tensors or tensors[0].is_nested:
            return result
        self._shapes[op.index] = tuple(tensors[0].shape)
        if self.reference.is_open(op):
            self._visit(op, [tensor.detach() for tensor in tensors])
        if tap := self._replacements.pop(op.index, None):
            for reference, candidate in zip(tensors, tap.read(self._file, self.arrays), strict=False):
                if (
                    not reference.is_quantized
                    and 0 not in reference.stride()
                    and reference.numel() == candidate.numel()
                ):
                    reference.data.copy_(real_values(candidate).reshape(reference.shape))
        return result

    def returned(self, result: Any) -> None:
        ends = [[side.ops[index] for index in side.wiring.graph.outputs] for side in self.sides]
        if [len(each) for each in ends] == [1, 1]:
            self._link_leftovers(ends[0][0], ends[1][0])

    def _visit(self, op: Op, values: list[Tensor]) -> None:
        if op.kind == "input":
            if other := self._inputs.get(op.index):
                self._link([op], op, [other], other, "dataflow")
            return
        if op in self._weighted:
            self._claim(op, values)
        if claimed := self._claimed.pop(op.index, None):
            self._link_claimed(claimed, values[0])
        elif op.index in self._folded or not self.reference.is_open(op) or op in self._weighted:
            return
        elif len(values) == 1 and (op.computes or op.kind in kinds.RESHAPES):
            self._link_by_values(op, values[0])

    # Layers with weights

    def _claim(self, op: Op, values: list[Tensor]) -> None:
        found = self._weighted.claim(op, lambda other: self._agreement.input_db(op, other))
        if isinstance(found, str):
            self.reasons[0][op.index] = found
            self.reference.settle(op)
            self.reference.passed.add(op.index)
            return
        operands = self.reference.live_operands(op), self.candidate.live_operands(found)
        if operands[0] and operands[1]:
            self._link_leftovers(
                self.reference.ops[operands[0][0].producer], self.candidate.ops[operands[1][0].producer]
            )
        self.reference.settle(op)
        self.candidate.settle(found)
        if op.kind in kinds.RECURRENT:
            self._link_recurrent(op, found, values)
            return
        candidate = [found, *self._bias_after(op, found)]
        folded = self._weighted.folded_after(op, found, candidate[-1])
        self._folded.update(each.index for each in folded)
        self._claimed[(folded or [op])[-1].index] = _Claimed([op, *folded], candidate)

    def _bias_after(self, op: Op, other: Op) -> list[Op]:
        """The node that adds the bias, or a folded norm's shift, where the file's product adds none."""
        has_bias = op.arguments.get("bias") is not None or "addmm" in op.function
        adds_later = any(k.kind == "add" and len(k.operands) == 1 for k in self.reference.wiring.readers(op))
        reader = self.candidate.wiring.sole_reader(other, kinds.TRANSPARENT)
        if (adds_later and not has_bias) or other.arguments["bias"] or op.kind == "embedding":
            return []
        is_bias = reader and reader.kind == "add" and len(reader.operands) == 1 and not reader.has_weights
        return [reader] if reader and is_bias else []

    def _link_claimed(self, claimed: _Claimed, values: Tensor) -> None:
        reference, candidate = claimed.reference, claimed.candidate
        end = candidate[-1]
        moved = [each for each in self.candidate.glue_after(end) if each.kind not in kinds.TRANSPARENT]
        if self._agreement.result_db(values, end) < NEAR_DB:
            # Perhaps the same numbers in another order, or else a fault, which must stay a pair.
            agreeing = next(
                (each for each in moved if self._agreement.result_db(values, each) >= NEAR_DB), None
            )
            is_in_order = same_shape(values.shape, end.result.shape) and (
                values.shape == end.result.shape
                or self._agreement.input_db(reference[0], candidate[0]) >= NEAR_DB
            )
            if agreeing is None and not is_in_order:
                shapes = f"{list(values.shape[1:])} in the reference and {list(end.result.shape[1:])}"
                self._refuse(reference, candidate, f"a sample's output is {shapes} in the file")
                return
            end = agreeing or end
        self._link(reference, reference[-1], candidate, end, "weights", folded=tuple(reference[1:]))

    def _link_recurrent(self, op: Op, first: Op, values: list[Tensor]) -> None:
        run = recurrent_run(self.candidate, first, self._traces[0].weights[op.index], self._traces[1])
        outputs = [self._file.outputs_of(each) for each in run]
        self._weighted.waiting -= {each.index for each in run}
        taps = [
            RecurrentTap(
                (outputs[-1][0], *(names[at] for at in range(1, len(values)) for names in outputs)),
                len(run),
                batch_first,
            )
            for batch_first in (False, True)
            if run and all(len(names) >= len(values) for names in outputs)
        ]
        shapes = [each.shape for each in values]
        if len(run) == 1 and [result.shape for result in first.results] == shapes:  # another ONNX file's node
            self._link([op], op, run, first, "weights", tap=Tap(tuple(outputs[0])))
            return
        fitting = [
            tap for tap in taps if [each.shape for each in tap.read(self._file, self.arrays)] == shapes
        ]
        if not fitting:
            self._refuse([op], run or [first], "the file's recurrent layers have other sizes")
            return
        is_batch_first = bool(op.arguments.get("batch_first"))
        tap = next((each for each in fitting if each.batch_first == is_batch_first), fitting[0])
        self._link([op], op, run, run[-1], "weights", tap=tap)

    def _refuse(self, reference: Sequence[Op], candidate: Sequence[Op], reason: str) -> None:
        for side, reasons, ops in zip(self.sides, self.reasons, (reference, candidate), strict=True):
            side.passed.update(op.index for op in ops)
            reasons.update({op.index: reason for op in ops})

    # Other layers

    def _link_by_values(self, op: Op, values: Tensor) -> None:
        reference = self.reference.up_to(op)
        if not reference or any(each.index in self._folded or each in self._weighted for each in reference):
            return
        # A module that is taken whole has layers with weights inside.
        is_whole = op.opaque or (op.has_weights and op.kind == "attention")
        reserved = {each.index for claimed in self._claimed.values() for each in claimed.candidate}
        barriers = reserved if is_whole else reserved | self._weighted.waiting
        if found := self._search.find(op, reference, values, barriers):
            self._link(reference, op, found.ops, found.end, found.paired_by)

    def _link_leftovers(self, *ends: Op) -> None:
        """Both give one layer its input, so whatever is still open before them does the same job."""
        reference_end, candidate_end = (
            list(side.wiring.upstream(end.index, kinds.TRANSPARENT))[-1]
            for side, end in zip(self.sides, ends, strict=True)
        )
        reference = self.reference.up_to(reference_end) if self.reference.is_open(reference_end) else []
        candidate = self.candidate.up_to(candidate_end) if self.candidate.is_open(candidate_end) else []
        if any(op.kind in kinds.WEIGHTED for op in (*reference, *candidate)) or not (reference or candidate):
            return
        if self._shapes.get(reference_end.index) != candidate_end.result.shape:
            return
        if any(len(end.results) > 1 for end in (reference_end, candidate_end)):
            return
        if reference and candidate:
            if self.reference.sources(reference_end) == self.candidate.sources(candidate_end):
                self._link(reference, reference_end, candidate, candidate_end, "position")
            return
        # Ops that only one side has are paired with the identity, so that they can be blamed.
        side, lone, end = (0, reference, reference_end) if reference else (1, candidate, candidate_end)
        frontier = self.sides[side]
        layer = self.sides[1 - side].layer_of.get((candidate_end if reference else reference_end).index)
        if layer is None or frontier.sources(end) != {layer} or end is not lone[-1]:
            return
        if all(
            frontier.wiring.source(operand, kinds.TRANSPARENT).computes
            or frontier.wiring.source(operand, kinds.TRANSPARENT).kind == "input"
            for op in lone
            for operand in frontier.live_operands(op)
        ):
            kept = Chain((), self.links[layer].chains[1 - side].values)
            own = chain_of(frontier.wiring, tuple(lone))
            self._add(Link((own, kept) if reference else (kept, own), "identity", operands=()), layer=layer)

    # Making a pair

    def _link(
        self,
        reference: list[Op],
        reference_end: Op,
        candidate: list[Op],
        candidate_end: Op,
        paired_by: PairedBy,
        *,
        folded: tuple[Op, ...] = (),
        tap: Tap | None = None,
    ) -> None:
        is_rounded = self.candidate.rounds(candidate)
        own, chain = chains_to(self.sides, (reference, candidate), (reference_end, candidate_end))
        reference = list(own.ops)
        if paired_by != "weights" and len(reference) > 1:
            # A layer is named after the op that the file has too, or else after its last.
            work = [op for op in reference if op.kind not in CLAMPS] or reference
            base = next((op for op in work if op.kind == candidate[0].kind and len(candidate) == 1), work[-1])
            own = replace(own, ops=(base, *(op for op in reference if op is not base)))
        operands = self._agreement.operands(own.ops, chain.ops)
        self._add(Link((replace(own, folded=folded), chain), paired_by, operands, is_rounded), tap)

    def _add(self, link: Link, tap: Tap | None = None, layer: int | None = None) -> None:
        """An op that only one side has counts as a part of the `layer` before it, for what comes after."""
        reference, candidate = link.chains
        value = candidate.values[0]
        tap = self.taps.setdefault(value.index, tap or Tap(tuple(self._file.outputs_of(value)[:1])))
        self._replacements |= {op.index: tap for op in reference.values}
        for side, chain in zip(self.sides, link.chains, strict=True):
            side.take(chain, len(self.links) if layer is None else layer)
        self._weighted.waiting -= {op.index for op in candidate.ops}
        self.links.append(link)
        self._agreement.forget_settled()

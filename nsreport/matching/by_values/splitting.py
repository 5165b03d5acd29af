"""Takes apart a product in which a file joins several of the reference's layers, such as Q, K and V."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import accumulate, pairwise
from typing import Any

from torch import Tensor

from nsreport.graph import kinds
from nsreport.graph.ops import Graph, Key, Op, Operand
from nsreport.graph.trace import Trace
from nsreport.graph.weights import StoredWeight
from nsreport.matching.by_values.named_graph import NamedGraph
from nsreport.matching.by_values.weighted_layers import are_alike
from nsreport.matching.wiring import Wiring


class SplitGraph:
    """The file's graph, with an op for each part. A part's tensor is some channels of the joined one."""

    def __init__(self, file: NamedGraph, reference: Trace, whole: Trace) -> None:
        self._file, self._whole = file, whole
        self.constants_of, self.flows = file.constants_of, file.flows
        self._channels: dict[str, tuple[str, slice]] = {}
        self._outputs: dict[Key, list[str]] = {}
        self._inputs: dict[Key, list[str]] = {}
        self._ops: list[Op] = []
        self._places: dict[int, int] = {}
        self._weights: dict[int, Sequence[StoredWeight]] = {}
        self._offsets: dict[int, Tensor] = {}
        wiring, groups = Wiring(whole.graph), _sibling_weights(reference)
        taken: set[int] = set()
        for op in whole.graph.ops:
            if cuts := _cuts(op, whole, groups):
                reader = wiring.sole_reader(op, ())
                is_bias = reader and reader.kind == "add" and len(reader.operands) == 1
                run = [op, reader] if reader and is_bias else [op]
                taken.update(each.index for each in run)
                self._split(run, cuts)
            elif op.index not in taken:
                self._places[op.index] = self._add(op)
        outputs = frozenset(self._places[at] for at in whole.graph.outputs)
        self.trace = replace(
            whole,
            graph=Graph(tuple(self._ops), outputs, whole.graph.path),
            weights=self._weights,
            factors={self._places[at]: factor for at, factor in whole.factors.items()},
            offsets=self._offsets,
        )

    def inputs_of(self, op: Op) -> Sequence[str]:
        return self._inputs.get(op.key) or self._file.inputs_of(op)

    def outputs_of(self, op: Op) -> Sequence[str]:
        return self._outputs.get(op.key) or self._file.outputs_of(op)

    def as_tensor(self, name: str, array: Any) -> Tensor:
        return self._file.as_tensor(self.in_file(name), array)

    def is_part(self, op: Op) -> bool:
        return op.key in self._outputs

    def in_file(self, name: str) -> str:
        return self._channels[name][0] if name in self._channels else name

    def parts_in(self, arrays: Mapping[str, Any]) -> dict[str, Any]:
        return {
            name: arrays[whole][..., cut].copy()
            for name, (whole, cut) in self._channels.items()
            if whole in arrays
        }

    def _add(self, op: Op, cut: slice | None = None) -> int:
        index, whole = len(self._ops), self._whole
        if op.index in whole.weights:
            self._weights[index] = [_rows(each, cut) if cut else each for each in whole.weights[op.index]]
        if (offset := whole.offsets.get(op.index)) is not None:
            self._offsets[index] = offset[cut] if cut and len(offset) > 1 else offset
        operands = tuple(replace(each, producer=self._places[each.producer]) for each in op.operands)
        self._ops.append(replace(op, index=index, operands=operands))
        return index

    def _split(self, run: Sequence[Op], cuts: Sequence[slice]) -> None:
        """`run` is the product, and the sum with its bias."""
        operands, names = [], []
        for number, cut in enumerate(cuts):
            result = replace(run[-1].result, shape=(*run[-1].result.shape[:-1], cut.stop - cut.start))
            name = None
            for op in run:
                key, whole = op.key._replace(scope=f"{op.key.scope}[{number}]"), self._file.outputs_of(op)[0]
                part = replace(op, key=key, results=(result,))
                if name:
                    part, self._inputs[key] = (
                        replace(part, operands=(replace(op.operands[0], type=result),)),
                        [name],
                    )
                name = f"{whole}[{cut.start}:{cut.stop}]"
                self._channels[name], self._outputs[key] = (whole, cut), [name]
                self._places[op.index] = self._add(part, cut)
            operands.append(Operand("input", number, 0, number, len(self._ops) - 1, result))
            names.append(str(name))
        # What reads the whole gets the parts through glue, which is no layer.
        last, index = run[-1], len(self._ops)
        glue = Op(
            index,
            last.key._replace(kind="select"),
            ("select",),
            "join",
            last.scope,
            last.visit,
            None,
            {},
            tuple(operands),
            "",
            last.results,
        )
        self._inputs[glue.key], self._places[last.index] = names, index
        self._ops.append(glue)


def _sibling_weights(traced: Trace) -> list[list[StoredWeight]]:
    """Of the linear layers that read one tensor, in the order of their calls."""
    wiring, groups = Wiring(traced.graph), defaultdict(list)
    for op in traced.graph.ops:
        if op.kind == "linear" and op.operands and traced.weights.get(op.index):
            groups[wiring.source(op.operands[0], kinds.TRANSPARENT).index].append(traced.weights[op.index][0])
    return [group for group in groups.values() if len(group) > 1]


def _cuts(op: Op, traced: Trace, groups: Sequence[Sequence[StoredWeight]]) -> list[slice]:
    """A part must have a sibling's weights, since a wide layer may have their shape by chance."""
    if op.kind != "linear" or not op.has_weights:
        return []
    weight = traced.weights[op.index][0]
    for group in groups:
        edges = [0, *accumulate(each.matrix_shape[0] for each in group)]
        if weight.layout == "out-first" and weight.shape == (edges[-1], group[0].matrix_shape[1]):
            cuts = [slice(*pair) for pair in pairwise(edges)]
            if any(are_alike(each, _rows(weight, cut)) for each, cut in zip(group, cuts, strict=True)):
                return cuts
    return []


def _rows(weight: StoredWeight, cut: slice) -> StoredWeight:
    coding, height = weight.coding, weight.shape[0]
    if coding:
        scale, zero_point = (
            each[cut] if each is not None and len(each) == height else each
            for each in (coding.scale, coding.zero_point)
        )
        size = coding.scale_bytes and coding.scale_bytes * (cut.stop - cut.start) // height
        coding = replace(coding, scale=scale, zero_point=zero_point, scale_bytes=size)
    return replace(weight, tensor=weight.tensor[cut], coding=coding)

"""The paired layers, with all that the passes need to know of them."""

from collections import Counter
from collections.abc import Container
from dataclasses import dataclass
from typing import Literal

from nsreport.graph import kinds
from nsreport.graph.ops import Graph, Grid, Key, Op, Operand
from nsreport.matching.backend_rules import BackendRules
from nsreport.matching.by_scope.pairing import Pairing
from nsreport.matching.chains import Chain
from nsreport.matching.links import CANDIDATE, REFERENCE, Link, Linked, PairedBy
from nsreport.matching.names import name_ops, numbered
from nsreport.matching.patterns import Patterns
from nsreport.matching.wiring import Wiring

_KEEPS_VALUES = kinds.RESHAPES | {"identity", "dequantize"}


@dataclass(frozen=True)
class InputPair:
    ops: tuple[Op, Op]
    operands: tuple[Operand, Operand]
    producer: str | None
    is_producers_output: bool  # so that the producer's sums serve, and nothing is logged twice

    @property
    def places(self) -> list[tuple[Key, int]]:
        """On each side, the op and the operand's position."""
        return [(op.key, operand.position) for op, operand in zip(self.ops, self.operands, strict=True)]


@dataclass(frozen=True, eq=False)
class Pair:
    name: str
    kind: str
    reference: Chain
    candidate: Chain
    paired_by: PairedBy
    op_names: tuple[str, ...]
    inputs: tuple[InputPair, ...]
    input_grid: Grid | None  # a quantize step on the way in, which the producer does not own
    grid_operand: tuple[Op, Operand] | None  # the reference's operand that this step quantizes
    scale_owner: str | None
    quantized: bool
    float_island: bool
    maskable: bool
    routed: bool
    rescaled: bool = False  # a factor that moved between layers is taken out of the candidate's output

    @property
    def base(self) -> Op:
        return (self.reference.ops or self.candidate.ops)[0]


@dataclass(frozen=True)
class Stray:
    """An op that did not pair."""

    name: str
    side: Literal["reference", "candidate"]
    reason: str
    op: Op


@dataclass(frozen=True)
class Matching:
    pairs: tuple[Pair, ...]
    strays: tuple[Stray, ...]
    wirings: tuple[Wiring, Wiring]
    reference_names: dict[int, str]


def match(
    reference: Graph, candidate: Graph, patterns: Patterns, rules: BackendRules, idle: Container[str] = ()
) -> Matching:
    """`idle` has the paths of the reference's modules that have weights and did not run."""
    return matching_of(Pairing(Wiring(reference), Wiring(candidate), patterns, idle), rules)


def matching_of(pairing: Linked, rules: BackendRules) -> Matching:
    names = name_ops(pairing.wirings[REFERENCE].graph), name_ops(pairing.wirings[CANDIDATE].graph)
    builder = _PairBuilder(pairing, names, rules)
    strays = [
        Stray(
            names[side][op.index], label, pairing.reasons[side].get(op.index, _no_counterpart(op, other)), op
        )
        for side, label, other in _SIDES
        for op in pairing.unpaired(side)
    ]
    return Matching(tuple(builder.pairs()), tuple(strays), pairing.wirings, names[REFERENCE])


_SIDES: tuple[tuple[int, Literal["reference", "candidate"], str], ...] = (
    (REFERENCE, "reference", "candidate"),
    (CANDIDATE, "candidate", "reference"),
)


def _no_counterpart(op: Op, other: str) -> str:
    return f"the {other} has no {op.kind} of this shape in this place"


class _PairBuilder:
    def __init__(
        self, pairing: Linked, names: tuple[dict[int, str], dict[int, str]], rules: BackendRules
    ) -> None:
        self._pairing, self._op_names, self._rules = pairing, names, rules
        self._reference, self._candidate = pairing.wirings
        shown = [k for k in pairing.links if not _is_input(k) or any(chain.steps for chain in k.chains)]
        # The sort is stable, so a pair with the identity follows the layer that feeds it.
        self._links = sorted(shown, key=lambda link: link.chains[REFERENCE].values[0].index)
        self._owned = {step.index for link in shown for step in link.chains[CANDIDATE].steps}
        self._counts = Counter(name.partition("#")[0] for name in names[REFERENCE].values())
        self._names = {link: self._name(link) for link in self._links}
        self._by_value = [
            {op.index: link for link in reversed(self._links) for op in link.chains[side].values}
            for side in (REFERENCE, CANDIDATE)
        ]
        self._owners: dict[Link, Link] = {}

    def pairs(self) -> list[Pair]:
        return [self._pair(link) for link in self._links]

    def _name(self, link: Link) -> str:
        reference, candidate = link.chains
        if _is_input(link):
            return numbered("quantize", self._counts)
        if reference.ops:
            return self._op_names[REFERENCE][reference.ops[0].index]
        return numbered(self._op_names[CANDIDATE][candidate.ops[0].index].partition("#")[0], self._counts)

    def _pair(self, link: Link) -> Pair:
        reference, candidate = link.chains
        base = (reference.ops or candidate.ops)[0]
        inputs = self._inputs(link)
        input_grid, gridded = self._input_grid(candidate)
        narrower = bool(candidate.ops) and _bits(candidate.values[0]) < _bits(reference.values[0])
        quantized = narrower or link.rounds_inside or bool(input_grid or candidate.grid)
        quantized |= any(op.quantized_weights or op.halved_weights for op in candidate.ops)
        owner = self._owner(link)
        return Pair(
            name=self._names[link],
            kind="quantize" if _is_input(link) else base.kind,
            reference=reference,
            candidate=candidate,
            paired_by=link.paired_by,
            op_names=tuple(self._op_names[REFERENCE][op.index] for op in reference.ops if op.kind != "input"),
            inputs=tuple(inputs),
            input_grid=input_grid,
            grid_operand=_reference_operand(link, inputs, gridded) if input_grid else None,
            scale_owner=None if owner is None else self._names[owner],
            quantized=quantized,
            float_island=not quantized and self._is_island(candidate),
            maskable=(base.kind in kinds.MASKING or _is_input(link))
            and reference.values[0].index in self._reference.maskable,
            routed=reference.values[0].index in self._reference.routed,
        )

    def _input_grid(self, chain: Chain) -> tuple[Grid | None, Operand | None]:
        """The grid, and the operand that is put on it."""
        for op in chain.ops[:1]:
            if op.input_grid:
                return op.input_grid, next(iter(op.real_operands), None)
            for operand in op.real_operands:
                for step in self._candidate.upstream(operand.producer):
                    if step.kind == "quantize" and step.index not in self._owned:
                        return step.grid, operand
        return None, None

    def _owner(self, link: Link) -> Link | None:
        """The layer that chose the scale which this one's output keeps."""
        chain = link.chains[CANDIDATE]
        if not chain.ops or chain.grid is None or not self._rules.shares_scale(chain.ops[0]):
            return None
        owners = []
        for operand in chain.ops[0].real_operands:
            upstream = self._candidate.upstream(operand.producer)
            feeding = next((k for op in upstream if (k := self._by_value[CANDIDATE].get(op.index))), None)
            # A join that moves one of its operands to another's scale makes that error itself.
            if feeding is None or feeding.chains[CANDIDATE].grid != chain.grid:
                return None
            owners.append(self._owners.get(feeding, feeding))
        return self._owners.setdefault(link, owners[0]) if owners else None

    def _is_island(self, chain: Chain) -> bool:
        wiring = self._candidate
        if not chain.ops or not (wiring.has_integer_kernels or chain.ops[0].kind in kinds.MATRIX):
            return False
        arrives = [wiring.arriving_grid(operand) for operand in chain.ops[0].real_operands]
        if not any(grid and grid.scale for grid in arrives):
            return False
        last: Op | None = chain.ops[-1]
        while last is not None:
            if any(op.kind == "quantize" for op in wiring.readers(last, kinds.GLUE - {"quantize"})):
                return True
            last = wiring.sole_reader(last, kinds.GLUE)
        return False

    def _inputs(self, link: Link) -> list[InputPair]:
        reference, candidate = (self._outer_operands(link, side) for side in (REFERENCE, CANDIDATE))
        if len(reference) != len(candidate):
            return []
        if (
            link.operands is None
            and len(reference) == 2
            and reference[0][2] is not reference[1][2]
            and reference[0][2] is candidate[1][2]
        ):
            candidate.reverse()  # a + b against b + a
        pairs = []
        for (left, reference_operand, source), (right, candidate_operand, candidate_source) in zip(
            reference, candidate, strict=True
        ):
            operands = (reference_operand, candidate_operand)
            direct = [self._unchanged_from(operand, side) for side, operand in enumerate(operands)]
            is_output = direct[0] is not None and direct[0] is direct[1]
            producer = direct[0] if is_output else source if source is candidate_source else None
            pairs.append(InputPair((left, right), operands, self._names.get(producer), is_output))  # type: ignore[arg-type]
        return pairs

    def _outer_operands(self, link: Link, side: int) -> list[tuple[Op, Operand, Link | None]]:
        wiring, chain = self._pairing.wirings[side], link.chains[side]
        inner = {op.index for op in chain.ops}
        outer = [
            (op, operand)
            for op in chain.ops
            for operand in op.real_operands
            if wiring.source(operand).index not in inner and operand.argument != "keyword"
        ]
        chosen = outer if link.operands is None else [each[side] for each in link.operands]
        return [(op, each, self._pairing.link_of[side].get(wiring.source(each).index)) for op, each in chosen]

    def _unchanged_from(self, operand: Operand, side: int) -> Link | None:
        """The layer whose output this operand is, with the same numbers."""
        for op in self._pairing.wirings[side].upstream(operand.producer, _KEEPS_VALUES):
            if op.index in self._by_value[side] and len([r for r in op.results if r.real]) == 1:
                return self._by_value[side][op.index]
        return None


def _reference_operand(
    link: Link, inputs: list[InputPair], candidate: Operand | None
) -> tuple[Op, Operand] | None:
    for each in inputs:
        if each.operands[1] is candidate:
            return each.ops[0], each.operands[0]
    # Where the operands did not pair, only the input of a layer with weights is sure.
    weighted = [op for op in link.chains[REFERENCE].ops[:1] if op.kind in kinds.WEIGHTED and op.real_operands]
    return (weighted[0], weighted[0].real_operands[0]) if weighted else None


def _is_input(link: Link) -> bool:
    return any(op.kind == "input" for op in link.chains[REFERENCE].ops)


def _bits(op: Op) -> int:
    return 16 if op.result.dtype in ("float16", "bfloat16") else 32

"""Pairs the ops of two graphs into layers."""

from collections import defaultdict
from collections.abc import Container

from nsreport.graph import kinds
from nsreport.graph.ops import Op, same_shape
from nsreport.matching.by_scope.alignment import ScopeMatcher, pair_by_position, signature
from nsreport.matching.by_scope.repeats import without_extra_calls
from nsreport.matching.chains import Chain, FusableRun, chain_of, fuse
from nsreport.matching.links import CANDIDATE, REFERENCE, Link, PairedBy
from nsreport.matching.patterns import Patterns
from nsreport.matching.wiring import Wiring


class Pairing:
    """WeightedLayers first, by scope; then the ops between them, by the values that they read."""

    def __init__(
        self, reference: Wiring, candidate: Wiring, patterns: Patterns, idle: Container[str] = ()
    ) -> None:
        self.wirings, self._patterns, self._idle = (reference, candidate), patterns, idle
        self.links: list[Link] = []
        self.link_of: tuple[dict[int, Link], dict[int, Link]] = ({}, {})
        self.reasons: tuple[dict[int, str], dict[int, str]] = ({}, {})
        self._scopes = ScopeMatcher(self.unpaired(REFERENCE), self.unpaired(CANDIDATE))
        self._pair_inputs()
        self._pair_unrolled_linears()
        self._pair_anchors()
        self._pair_by_dataflow()
        self._pair_rest()

    def unpaired(self, side: int) -> list[Op]:
        return [op for op in self.wirings[side].ops if op.computes and op.index not in self.link_of[side]]

    def _add(self, reference: Chain, candidate: Chain, paired_by: PairedBy) -> None:
        link = Link((reference, candidate), paired_by)
        self.links.append(link)
        for side, chain in enumerate(link.chains):
            self.link_of[side].update({op.index: link for op in chain.ops})

    def _join(self, reference: Op, candidate: Op, paired_by: PairedBy) -> None:
        bases = (reference, candidate)
        if any(op.index in taken or op.index in refused for op, taken, refused in self._by_side(bases)):
            return
        if paired_by == "position" and self._scopes.reference_path(candidate.scope.path) in self._idle:
            reason = "the two models took different branches"
        elif not same_shape(reference.result.shape, candidate.result.shape):
            reason = (
                f"its output is {reference.result} in the reference and {candidate.result} in the candidate"
            )
        elif chains := fuse(
            *(FusableRun(self.wirings[s], bases[s], self._patterns, self.link_of[s]) for s in (0, 1))
        ):
            self._add(*chains, paired_by)
            return
        else:
            fused = max(bases, key=lambda op: len(op.kinds))
            reason = f"one side fuses {' + '.join(fused.kinds)}, and the other has no such run of ops"
        for op, _, refused in self._by_side(bases):
            refused[op.index] = reason

    def _by_side(self, ops: tuple[Op, Op]) -> list[tuple[Op, dict[int, Link], dict[int, str]]]:
        return list(zip(ops, self.link_of, self.reasons, strict=True))

    def _anchors(self) -> list[tuple[int, int]]:
        return [
            (a.ops[0].index, b.ops[0].index) for a, b in (k.chains for k in self.links) if a.ops and b.ops
        ]

    def _pair_inputs(self) -> None:
        for ops in zip(*([op for op in w.ops if op.kind == "input"] for w in self.wirings), strict=False):
            chains = []
            for wiring, op in zip(self.wirings, ops, strict=True):
                steps = wiring.quantize_steps(op)
                values = wiring.real_results(steps)
                chains.append(Chain((op,), tuple(values), tuple(steps)) if values else Chain((op,), (op,)))
            self._add(chains[0], chains[1], "dataflow")

    def _pair_unrolled_linears(self) -> None:
        """An export spells a torchao linear out as a product, its scales and its bias: together one layer."""
        calls: defaultdict[tuple[str, int], list[Op]] = defaultdict(list)
        for op in self.wirings[CANDIDATE].ops:
            if op.scope.leaf and op.kind not in kinds.GLUE:
                calls[op.scope.path, op.visit].append(op)
        unrolled = {
            op.index: ops
            for ops in calls.values()
            for op in ops
            if op.kind == "linear" and op.quantized_weights and "linear" not in op.function and len(ops) > 1
        }
        products = [self.wirings[CANDIDATE].ops[index] for index in unrolled]
        linears = [op for op in self.unpaired(REFERENCE) if op.kind == "linear" and op.scope.leaf]
        for reference, product in self._scopes.pair(linears, products):
            rest = [op for op in unrolled[product.index] if op is not product]
            if same_shape(reference.result.shape, rest[-1].result.shape):
                scales = tuple(op for op in rest if op.index > product.index)
                chain = chain_of(self.wirings[CANDIDATE], (product, *rest), scales)
                self._add(chain_of(self.wirings[REFERENCE], (reference,)), chain, "scope")

    def _pair_anchors(self) -> None:
        def anchors(side: int) -> list[Op]:
            return [op for op in self.unpaired(side) if op.kind in kinds.WEIGHTED or op.opaque]

        in_reference, in_candidate = without_extra_calls(
            (anchors(REFERENCE), anchors(CANDIDATE)), self.wirings, self._scopes
        )
        named = self._scopes.pair(in_reference, in_candidate)
        # A stub at the head of a Sequential shifts every name, so that equal names are different layers.
        if len(named) < len(in_reference) and list(map(signature, in_reference)) == list(
            map(signature, in_candidate)
        ):
            named = []
        for reference, candidate in named:
            self._join(reference, candidate, "scope")
        for reference, candidate in pair_by_position(anchors(REFERENCE), anchors(CANDIDATE), self._anchors()):
            self._join(reference, candidate, "position")

    def _pair_by_dataflow(self) -> None:
        for op in self.wirings[CANDIDATE].ops:
            if op.index in self.link_of[CANDIDATE] or op.kind in kinds.WEIGHTED:
                continue
            if op.kind in kinds.RESHAPES:
                self._pair_reshape(op)
            elif op.computes and (match := self._reading_the_same(op)):
                self._join(match, op, "dataflow")

    def _pair_reshape(self, op: Op) -> None:
        """A reshape is a layer only where it carries a scale, and directly follows a paired layer."""
        reference, candidate = self.wirings
        if not op.operands or not op.result.real or not chain_of(candidate, (op,)).grid:
            return
        link = self.link_of[CANDIDATE].get(candidate.source(op.operands[0], kinds.TRANSPARENT).index)
        if link is None or not link.chains[REFERENCE].ops:
            return
        readers = reference.readers(link.chains[REFERENCE].ops[-1], kinds.TRANSPARENT)
        alike = [other for other in readers if (other.kind, other.result.shape) == (op.kind, op.result.shape)]
        if len(alike) == 1 and alike[0].index not in self.link_of[REFERENCE]:
            self._add(chain_of(reference, (alike[0],)), chain_of(candidate, (op,)), "dataflow")

    def sources(self, op: Op, side: int) -> list[Link | None]:
        """For each operand, the paired layer that it comes from, past any unpaired elementwise ops."""
        wiring, found = self.wirings[side], []
        for operand in op.operands:
            source = wiring.source(operand)
            while source.index not in self.link_of[side] and _is_unary(source):
                source = wiring.source(source.operands[0])
            found.append(self.link_of[side].get(source.index))
        return found

    def _reading_the_same(self, op: Op) -> Op | None:
        wiring, taken = self.wirings[REFERENCE], self.link_of[REFERENCE]
        wanted = {link for link in self.sources(op, CANDIDATE) if link}
        # The latest source has the fewest readers: a mask or a rotary table is read by every block.
        latest = max(wanted, key=lambda link: link.chains[REFERENCE].ops[-1].index, default=None)
        frontier = wiring.readers(latest.chains[REFERENCE].ops[-1]) if latest else []
        while frontier:
            free = [other for other in frontier if other.index not in taken]
            alike = [
                other
                for other in free
                if signature(other) == signature(op)
                and len(other.real_operands) == len(op.real_operands)
                and {link for link in self.sources(other, REFERENCE) if link} == wanted
            ]
            if alike:
                scope = self._scopes.path(op, CANDIDATE)
                return next((o for o in alike if self._scopes.path(o, REFERENCE) == scope), alike[0])
            frontier = [reader for other in free if _is_unary(other) for reader in wiring.readers(other)]
        return None

    def _pair_rest(self) -> None:
        leaves = [[op for op in self.unpaired(side) if op.scope.leaf] for side in (REFERENCE, CANDIDATE)]
        for reference, candidate in self._scopes.pair(*leaves):
            if reference.scope.module_class == candidate.scope.module_class:
                self._join(reference, candidate, "scope")
        self._pair_by_dataflow()
        for reference, candidate in pair_by_position(
            self.unpaired(REFERENCE), self.unpaired(CANDIDATE), self._anchors()
        ):
            self._join(reference, candidate, "position")
        self._pair_lone_ops()

    def _pair_lone_ops(self) -> None:
        """An elementwise op that only one side has is paired with the identity, so that it can be blamed."""
        position = 0
        while position < len(self.links):
            chains = self.links[position].chains
            position += 1
            lone = [self._lone_reader(chain, side) for side, chain in enumerate(chains)]
            settled = [
                op is not None or all(r.index in taken for r in wiring.readers(chain.values[0]) if r.computes)
                for op, wiring, chain, taken in zip(lone, self.wirings, chains, self.link_of, strict=True)
            ]
            if any(lone) and all(settled):
                reference, candidate = (
                    chain_of(wiring, (op,)) if op else Chain((), chain.values)
                    for op, wiring, chain in zip(lone, self.wirings, chains, strict=True)
                )
                self._add(reference, candidate, "dataflow" if all(lone) else "identity")

    def _lone_reader(self, chain: Chain, side: int) -> Op | None:
        last = chain.ops[-1] if chain.ops else chain.values[0]
        reader = self.wirings[side].sole_reader(last, kinds.TRANSPARENT)
        if reader is None or reader.index in self.link_of[side] or reader.index in self.reasons[side]:
            return None
        return reader if _is_unary(reader) and reader.result.shape == last.result.shape else None


def _is_unary(op: Op) -> bool:
    keeps_shape = op.kind in kinds.ELEMENTWISE or op.kind in ("softmax", "log_softmax", "normalize")
    return keeps_shape and len(op.operands) == 1 and op.result.real

"""What is paired so far in one graph, and what lies between that and an op."""

from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Iterator

from nsreport.graph import kinds
from nsreport.graph.ops import Graph, Op, Operand
from nsreport.matching.chains import Chain
from nsreport.matching.wiring import Wiring


class Frontier:
    """A layer is known by its number, which is the same in both graphs."""

    def __init__(self, graph: Graph) -> None:
        self.wiring, self.ops = Wiring(graph), graph.ops
        self.layer_of: dict[int, int] = {}
        self._members: defaultdict[int, list[Op]] = defaultdict(list)
        self.passed: set[int] = set()
        """Ops before a paired layer that found no counterpart, and never will."""
        self.owned_steps: set[int] = set()
        self.live: set[int] = set()
        """Ops that weights or real inputs reach. Masks and position tables are too alike to pair by value."""
        for op in graph.ops:
            is_origin = op.result.real and (op.kind == "input" or op.kind in kinds.WEIGHTED or op.opaque)
            if is_origin or (op.kind != "qparams" and self.live_operands(op)):
                self.live.add(op.index)

    def take(self, chain: Chain, layer: int) -> None:
        self.layer_of |= {op.index: layer for op in chain.ops}
        self._members[layer] += chain.ops
        self.owned_steps.update(step.index for step in chain.steps)

    def live_operands(self, op: Op) -> list[Operand]:
        return [operand for operand in op.operands if operand.producer in self.live]

    def is_open(self, op: Op) -> bool:
        return op.index in self.live and op.index not in self.layer_of and op.index not in self.passed

    def sources(self, op: Op) -> frozenset[int]:
        """The nearest paired layers that the op's operands come from."""
        reached = self._upstream(op, lambda each: each.index not in self.layer_of)
        return frozenset(self.layer_of[each.index] for each in reached if each.index in self.layer_of)

    def before(self, op: Op) -> list[Op]:
        """The computing ops that lead to this one, and that no layer has yet."""
        found = [each for each in self._upstream(op, self.is_open) if self.is_open(each) and each.computes]
        return sorted(found, key=lambda each: each.index)

    def waits_for(self, op: Op, barriers: Container[int]) -> bool:
        """Whether one of these is open, and leads to the op."""
        return any(each.index in barriers and self.is_open(each) for each in self._upstream(op, self.is_open))

    def up_to(self, op: Op) -> list[Op]:
        return [*self.before(op), op] if op.computes else self.before(op)

    def after(self, layer: int, barriers: Container[int]) -> list[Op]:
        """The open ops that this layer leads to, and that wait for no barrier."""
        found: dict[int, Op] = {}
        pending = list(self._members[layer])
        seen = {op.index for op in pending}
        while pending:
            for reader in self.wiring.consumers(pending.pop()):
                if reader.index in seen or reader.index in self.layer_of:
                    continue
                seen.add(reader.index)
                if reader.index in self.passed:
                    pending.append(reader)
                elif reader.index not in barriers and not self.waits_for(reader, barriers):
                    found[reader.index] = reader
                    pending.append(reader)
        return [found[index] for index in sorted(found)]

    def glue_after(self, op: Op) -> list[Op]:
        found, pending = [], [op]
        while pending:
            readers = [each for each in self.wiring.consumers(pending.pop()) if each.kind in kinds.GLUE]
            found += readers
            pending += readers
        return sorted(found, key=lambda each: each.index)

    def rounds(self, ops: Iterable[Op]) -> bool:
        """Whether these ops, or steps on the way into them, put values on a grid."""
        return any(
            op.grid
            or op.input_grid
            or op.quantized_weights
            or any(
                step.kind == "quantize" and step.index not in self.owned_steps
                for operand in op.operands
                for step in self.wiring.upstream(operand.producer)
            )
            for op in ops
        )

    def settle(self, op: Op) -> None:
        self.passed.update(each.index for each in self._upstream(op, self.is_open) if self.is_open(each))

    def _upstream(self, op: Op, goes_on: Callable[[Op], bool]) -> Iterator[Op]:
        pending, seen = [op], set()
        while pending:
            for operand in self.live_operands(pending.pop()):
                if operand.producer not in seen:
                    seen.add(operand.producer)
                    yield (producer := self.ops[operand.producer])
                    if goes_on(producer):
                        pending.append(producer)

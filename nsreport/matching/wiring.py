"""Questions about how values flow through one graph."""

from collections.abc import Collection, Iterator
from functools import cached_property

from nsreport.graph import kinds
from nsreport.graph.ops import Graph, Grid, Op, Operand


class Wiring:
    def __init__(self, graph: Graph) -> None:
        self.graph, self.ops = graph, graph.ops
        self._consumers: list[list[Op]] = [[] for _ in graph.ops]
        self._returned: dict[frozenset[str], set[int]] = {}
        for op in graph.ops:
            if op.kind != "qparams":
                for producer in dict.fromkeys(operand.producer for operand in op.operands):
                    self._consumers[producer].append(op)
        # Where kernels take quantized tensors, an op on floats is a float op. Elsewhere all ops are.
        self.has_integer_kernels = any(op.computes and op.result.quantized for op in graph.ops)

    def consumers(self, op: Op) -> list[Op]:
        return self._consumers[op.index]

    def readers(self, op: Op, through: Collection[str] = kinds.GLUE) -> list[Op]:
        """The ops that read this one's value, directly or through ops of these kinds."""
        found, pending = {}, [op]
        seen = {op.index}
        while pending:
            for consumer in self.consumers(pending.pop()):
                if consumer.kind not in through:
                    found[consumer.index] = consumer
                elif consumer.index not in seen:
                    seen.add(consumer.index)
                    pending.append(consumer)
        return [found[index] for index in sorted(found)]

    def is_returned(self, op: Op, through: Collection[str] = kinds.GLUE) -> bool:
        if (key := frozenset(through)) not in self._returned:
            self._returned[key] = {o.index for i in self.graph.outputs for o in self.upstream(i, through)}
        return op.index in self._returned[key]

    def sole_reader(self, op: Op, through: Collection[str] = ("identity",)) -> Op | None:
        readers = self.readers(op, through)
        return readers[0] if len(readers) == 1 and not self.is_returned(op, through) else None

    def upstream(self, index: int, through: Collection[str] = kinds.GLUE) -> Iterator[Op]:
        """This op and, while they are of these kinds, the producers of its first operand."""
        op = self.ops[index]
        yield op
        while op.kind in through and op.operands:
            op = self.ops[op.operands[0].producer]
            yield op

    def source(self, operand: Operand, through: Collection[str] = kinds.GLUE) -> Op:
        return list(self.upstream(operand.producer, through))[-1]

    def arriving_grid(self, operand: Operand) -> Grid | None:
        return next((op.grid for op in self.upstream(operand.producer) if op.grid), None)

    def is_quantized(self, op: Op) -> bool:
        """Whether the op runs, or stands for, a quantized kernel."""
        if op.result.quantized or op.quantized_weights or op.input_grid:
            return True
        if self.has_integer_kernels or op.kind in kinds.WEIGHTED:
            return False
        return any(self.arriving_grid(operand) for operand in op.real_operands)

    def quantize_steps(self, op: Op) -> list[Op]:
        """The quantize ops after this one, if every reader goes through the same static step."""
        steps = self.readers(op, ("identity",))
        grids = {step.grid if step.kind == "quantize" else None for step in steps}
        grid = grids.pop() if len(grids) == 1 else None
        if grid is None or grid.scale is None or self.is_returned(op, ("identity",)):
            return []
        return steps

    def real_results(self, steps: list[Op]) -> list[Op]:
        """The ops that give those steps' values as real numbers: PT2E's quantize gives raw integers."""
        return [
            op
            for step in steps
            for op in ([step] if step.result.real else self.readers(step, ("identity",)))
            if op.kind in kinds.TRANSPARENT
        ]

    @cached_property
    def maskable(self) -> frozenset[int]:
        """The ops whose result may hold an additive mask on its way to a softmax or to the outputs."""
        found: set[int] = set()
        for op in reversed(self.ops):
            if op.kind in kinds.MASKING or op.kind in kinds.GLUE:
                read = any(c.kind in kinds.MASK_READERS or c.index in found for c in self.consumers(op))
                if read or op.index in self.graph.outputs:
                    found.add(op.index)
        return frozenset(found)

    @cached_property
    def routed(self) -> frozenset[int]:
        """The ops whose rows were picked by a routing op, so that their order depends on its choices."""
        indices: set[int] = set()
        scope_of_rows: dict[int, str] = {}
        for op in self.ops:
            picked = any(o.producer in indices and not o.type.real for o in op.operands)
            if op.routes or (picked and not op.result.real):
                indices.add(op.index)
            scopes = [scope_of_rows.get(o.producer) for o in op.real_operands]
            if picked and op.kind == "select":
                scope_of_rows[op.index] = op.scope.path
            elif (
                op.kind != "scatter"
                and (scope := next((s for s in scopes if s is not None), None)) is not None
            ):
                rejoins = op.kind == "add" and None in scopes
                if op.scope.path.startswith(scope) and not rejoins:
                    scope_of_rows[op.index] = scope
        return frozenset(scope_of_rows)

"""The names of ops, as reports show them."""

from collections import Counter, defaultdict

from nsreport.graph import kinds
from nsreport.graph.ops import Graph, Op


def name_ops(graph: Graph) -> dict[int, str]:
    """A leaf module's work has the module's path; other ops add their kind; later ones are numbered."""
    named = [op for op in graph.ops if op.computes or op.kind in kinds.RESHAPES or op.routes]
    visits: defaultdict[tuple[str, int], list[Op]] = defaultdict(list)
    for op in named:
        if op.scope.leaf and op.scope.path:
            visits[op.scope.path, op.visit].append(op)
    main = {_main_op(ops).index for ops in visits.values()}
    stems = {op.index: op.scope.path if op.index in main else f"{op.scope.path}:{op.kind}" for op in named}
    counts: Counter[str] = Counter()
    names = {}
    # Modules come first, so that a root-level `relu` call never takes the name of a module `relu`.
    for index in sorted(stems, key=lambda index: (index not in main, index)):
        names[index] = numbered(stems[index].removeprefix(":"), counts)
    return names


def numbered(stem: str, counts: Counter[str]) -> str:
    counts[stem] += 1
    return stem if counts[stem] == 1 else f"{stem}#{counts[stem]}"


def _main_op(ops: list[Op]) -> Op:
    """The one op with a weight matrix; else the op whose value the module returns."""
    weighted = [op for op in ops if op.kind in kinds.WEIGHTED]
    return weighted[0] if len(weighted) == 1 else ([op for op in ops if op.computes] or ops)[-1]

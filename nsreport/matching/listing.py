"""A graph as text: its typed ops, and the layers that the fusion patterns make of them."""

from nsreport.graph.ops import Graph, Op
from nsreport.matching.chains import FusableRun
from nsreport.matching.names import name_ops
from nsreport.matching.patterns import Patterns
from nsreport.matching.wiring import Wiring


def list_graph(graph: Graph, patterns: Patterns) -> str:
    returned = ", ".join(f"%{index}" for index in sorted(graph.outputs))
    lines = ["Ops", *(line for op in graph.ops for line in _op_lines(op)), f"  return {returned}", ""]
    lines += ["Layers, each as long as a quantizer could fuse it", *_layer_lines(graph, patterns)]
    return "\n".join("".join(c if c.isprintable() else "?" for c in line) for line in lines)


def _op_lines(op: Op) -> list[str]:
    results = ", ".join(map(str, op.results))
    if op.kind == "input":
        return [f"  %{op.index} = input -> {results}"]
    arguments = ", ".join(f"{name}={_shown(value)}" for name, value in op.arguments.items())
    remarks = [
        " + ".join(op.kinds) + (" (opaque)" if op.opaque else ""),
        f"in {op.scope.path or 'the model'} ({op.scope.module_class})" if op.scope.module_class else "",
        f"at {op.source.file}:{op.source.line}" if op.source else "",
        f"declared {op.declared}" if op.declared else "",
        f"scale {op.grid.scale:.4g}, zero point {op.grid.zero_point}" if op.grid and op.grid.scale else "",
    ]
    return [
        f"  %{op.index} = {op.function}({arguments}) -> {results}",
        f"      {', '.join(filter(None, remarks))}",
    ]


def _shown(value: object) -> str:
    if isinstance(value, tuple):
        return f"[{', '.join(map(_shown, value))}]"
    return f"{value:.6g}" if isinstance(value, float) else str(value)


def _layer_lines(graph: Graph, patterns: Patterns) -> list[str]:
    wiring, names = Wiring(graph), name_ops(graph)
    taken: set[int] = set()
    rows = []
    for op in graph.ops:
        if op.computes and op.index not in taken:
            atoms = FusableRun(wiring, op, patterns, taken).atoms
            joins = [n for n, (_, each) in enumerate(atoms) if each is not op and len(each.real_operands) > 1]
            atoms = atoms[: min(joins, default=len(atoms))]
            indices = list(dict.fromkeys(each.index for _, each in atoms))
            taken.update(indices)
            rows.append(
                (names[op.index], " + ".join(kind for kind, _ in atoms), " ".join(f"%{i}" for i in indices))
            )
    widths = [max((len(row[column]) for row in rows), default=0) for column in (0, 1)]
    return [f"  {name:<{widths[0]}}  {fused:<{widths[1]}}  {ops}" for name, fused, ops in rows]

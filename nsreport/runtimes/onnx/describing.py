"""From the linker's pairs on a few samples to the description that measuring takes."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from nsreport.graph import kinds
from nsreport.graph.ops import Graph, Op
from nsreport.matching.backend_rules import BackendRules
from nsreport.matching.chains import Chain
from nsreport.matching.layers import Matching, Pair, matching_of
from nsreport.matching.pairing import Link
from nsreport.matching.wiring import Wiring
from nsreport.report.schema import Flow
from nsreport.runtimes.interface import Description, NoLayers, Trace
from nsreport.runtimes.onnx.lifting import FileGraph
from nsreport.runtimes.onnx.linking import Linker
from nsreport.wording import listed

# What ONNX Runtime's quantizers append to the name of a node that they replace.
_SUFFIX = re.compile(r"_(quant|Q\d+|Bnb4)$")
_UNREACHED = "no weight and no real input reaches it, so its error counts at the layer that reads it"


@dataclass(frozen=True)
class _Linked:
    wirings: tuple[Wiring, Wiring]
    links: list[Link]
    link_of: tuple[dict[int, Link], dict[int, Link]]
    reasons: tuple[dict[int, str], dict[int, str]]
    live: set[int]

    def unpaired(self, side: int) -> list[Op]:
        """A file computes its masks and its shapes with nodes that nobody wrote as layers."""
        ops = (op for op in self.wirings[side].ops if op.computes and op.index not in self.link_of[side])
        return [op for op in ops if side == 0 or op.index in self.live]


def description_of(
    linker: Linker, traces: tuple[Trace, Trace], file: FileGraph, rules: BackendRules
) -> Description:
    ours, theirs = traces
    ops, weights = list(theirs.graph.ops), dict(theirs.weights)
    weights |= {index: [weight] for index, (_, weight) in linker.smoothed.items()}
    for link in linker.links:
        reference, candidate = link.chains
        for value in candidate.values:  # with the shapes of the whole batch
            whole = replace(value.result, shape=reference.values[0].result.shape)
            ops[value.index] = replace(value, results=(whole, *value.results[1:]))
        if reference.ops and reference.ops[0].kind in kinds.NORMS and len(candidate.ops) > 1:
            # A norm that is spelt out has its weight in the last product with a constant.
            counts = [weight.count for weight in ours.weights.get(reference.ops[0].index, ())]
            products = [file.operations[op.index] for op in candidate.ops if op.kind == "mul"]
            factors = [file.constant(k, name) for k in products for name in file.constant_inputs(k)]
            weights |= {op.index: [] for op in candidate.ops}
            weights[candidate.ops[0].index] = [each for each in factors if [each.count] == counts][-1:]
    graph = Graph(tuple(ops), theirs.graph.outputs, theirs.graph.path)
    links = [replace(link, chains=(link.chains[0], _among(ops, link.chains[1]))) for link in linker.links]
    by_op = [{op.index: link for link in links for op in link.chains[side].ops} for side in (0, 1)]
    unreached = {op.index: _UNREACHED for op in ours.graph.ops if op.index not in linker.ours.live}
    linked = _Linked(
        (linker.ours.wiring, Wiring(graph)),
        links,
        (by_op[0], by_op[1]),
        (unreached | linker.reasons[0], linker.reasons[1]),
        linker.theirs.live,
    )
    matching = matching_of(linked, rules)
    # The grid on a smoothed input is not for the values that the reference has there.
    pairs = (
        replace(pair, grid_operand=None)
        if any(op.index in linker.smoothed for op in pair.candidate.ops)
        else pair
        for pair in matching.pairs
    )
    matching = replace(matching, pairs=tuple(pairs))
    _require_common_ground(matching, file)
    return Description(
        (ours, replace(theirs, graph=graph, weights=weights)), matching, _flow_of(matching, ops)
    )


def node_names(pair: Pair, file: FileGraph) -> list[str]:
    """As they were before quantizing, which is how `nodes_to_exclude` takes them."""
    nodes = (file.operations[op.index].node for op in pair.candidate.ops)
    return list(dict.fromkeys(_SUFFIX.sub("", node.name) for node in nodes if node is not None and node.name))


def _among(ops: Sequence[Op], chain: Chain) -> Chain:
    parts = (chain.ops, chain.values, chain.steps)
    own, values, steps = (tuple(ops[op.index] for op in part) for part in parts)
    return replace(chain, ops=own, values=values, steps=steps)


def _require_common_ground(matching: Matching, file: FileGraph) -> None:
    paired = [pair for pair in matching.pairs if pair.paired_by != "identity" and pair.kind != "quantize"]
    missed = [k.name for k in matching.strays if k.side == "reference" and k.op.kind in kinds.WEIGHTED]
    if paired and (not missed or any(pair.kind in kinds.WEIGHTED for pair in paired)):
        return
    if any(each.kind in ("if", "loop", "scan") for each in file.operations):
        raise NoLayers(
            "The file's layers are inside an `If`, a `Loop` or a `Scan`, where they cannot be tapped."
        )
    layers = f"the reference's layers, such as {listed(missed[:1])}," if missed else "the reference's layers"
    raise NoLayers(f"None of {layers} is in the file. Was it exported from another model?")


def _flow_of(matching: Matching, ops: Sequence[Op]) -> Flow:
    tests: tuple[tuple[Flow, bool], ...] = (
        ("float", not any(pair.quantized for pair in matching.pairs)),
        ("onnx-static", any(op.grid and op.grid.scale for op in ops if op.kind != "embedding")),
        ("onnx-dynamic", any(op.input_grid or op.grid for op in ops)),
        ("onnx-blocks", any(op.quantized_weights for op in ops)),
    )
    return next((flow for flow, holds in tests if holds), "onnx-float16")

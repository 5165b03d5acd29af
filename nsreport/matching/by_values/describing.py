"""From the linker's pairs on a few samples to the description that measuring takes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from nsreport.graph import kinds
from nsreport.graph.ops import Graph, Op, TensorType
from nsreport.graph.scales import MASK_BELOW
from nsreport.graph.trace import Trace
from nsreport.graph.weights import StoredWeight
from nsreport.matching.backend_rules import BackendRules
from nsreport.matching.by_values.linking import Linker
from nsreport.matching.by_values.named_graph import NamedGraph
from nsreport.matching.chains import Chain
from nsreport.matching.description import Description, NoLayers
from nsreport.matching.layers import Matching, Pair, matching_of
from nsreport.matching.links import Link
from nsreport.matching.wiring import Wiring
from nsreport.wording import listed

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
    linker: Linker, traces: tuple[Trace, Trace], file: NamedGraph, rules: BackendRules
) -> Description:
    reference_trace, file_trace = traces
    ops, weights = list(file_trace.graph.ops), dict(file_trace.weights)
    for link in linker.links:
        _fit_to_whole_batch(ops, link)
        reference, candidate = link.chains
        if len(candidate.ops) > 1 and link.paired_by in ("values", "position"):
            # Its first node says nothing of what the layer does.
            ops[candidate.ops[0].index] = replace(ops[candidate.ops[0].index], opaque=True)
        if reference.ops and reference.ops[0].kind in kinds.NORMS and len(candidate.ops) > 1:
            weights |= _weights_of_norm(
                reference_trace.weights.get(reference.ops[0].index, ()), candidate, file
            )
    weights |= {index: [weight] for index, (_, weight) in linker.smoothed.items()}
    in_weights = {product.index for product, _ in linker.smoothed.values()}
    # A rounded constant is no other constant.
    factors = {
        at: k
        for at, k in file_trace.factors.items()
        if not ops[at].quantized_weights and at not in in_weights
    }
    graph = Graph(tuple(ops), file_trace.graph.outputs, file_trace.graph.path)
    links = [_among(ops, link) for link in linker.links]
    by_op = [{op.index: link for link in links for op in link.chains[side].ops} for side in (0, 1)]
    unreached = {
        op.index: _UNREACHED for op in reference_trace.graph.ops if op.index not in linker.reference.live
    }
    linked = _Linked(
        (linker.reference.wiring, Wiring(graph)),
        links,
        (by_op[0], by_op[1]),
        (unreached | linker.reasons[0], linker.reasons[1]),
        linker.candidate.live,
    )
    matching = matching_of(linked, rules)
    matching = replace(
        matching, pairs=tuple(_with_input_grid(pair, linker, file_trace) for pair in matching.pairs)
    )
    _require_common_ground(matching, ops)
    traces = reference_trace, replace(file_trace, graph=graph, weights=weights, factors=factors)
    return Description(traces, matching, file.flows.get(_what_is_rounded(matching, ops), "float"))


def _what_is_rounded(matching: Matching, ops: Sequence[Op]) -> str:
    if not any(pair.quantized for pair in matching.pairs):
        return "nothing"
    if any(
        op.grid and (op.grid.scale is not None or op.grid.per_channel) for op in ops if op.kind != "embedding"
    ):
        return "static"
    if any(op.input_grid or op.grid for op in ops):
        return "dynamic"
    return "weights" if any(op.quantized_weights for op in ops) else "float16"


def _with_input_grid(pair: Pair, linker: Linker, traced: Trace) -> Pair:
    """Where the grid is not for the values that the reference has there, none are sampled against it."""
    ops = pair.candidate.ops
    if ops and pair.input_grid and ops[0].index in linker.smoothed:
        factor = traced.factors[linker.smoothed[ops[0].index][0].index]
        shape = (len(factor), *[1] * (len(ops[0].result.shape) - 2 if pair.kind == "conv" else 0))
        grid = replace(pair.input_grid, pre_scale=tuple(factor.tolist()), pre_scale_shape=shape)
        return replace(pair, input_grid=grid)
    if pair.kind != "attention":
        return pair
    wiring = linker.candidate.wiring
    on_the_way = (wiring.arriving_grid(operand) for op in ops for operand in op.operands)
    widest = min(filter(None, on_the_way), key=lambda grid: grid.range[0], default=None)
    has_mask = widest is not None and widest.range[0] < MASK_BELOW
    return replace(pair, input_grid=widest, grid_operand=None) if has_mask else pair


def _fit_to_whole_batch(ops: list[Op], link: Link) -> None:
    """Gives the tensors that are tapped the shapes that they have on the reference's batch."""

    def whole(tapped: TensorType, wanted: TensorType) -> TensorType:
        if len(tapped.shape) == len(wanted.shape) or not tapped.shape[1:] or base in kinds.RECURRENT:
            return replace(tapped, shape=wanted.shape)
        rest = tapped.shape[1:]
        return replace(tapped, shape=(math.prod(wanted.shape) // max(math.prod(rest), 1), *rest))

    reference, candidate = link.chains
    base = next((op.kind for op in reference.ops), "")
    for op in (ops[value.index] for value in candidate.values):
        ops[op.index] = replace(op, results=(whole(op.result, reference.values[0].result), *op.results[1:]))
    for (_, wanted), (op, tapped) in link.operands or ():
        operands = list(ops[op.index].operands)
        operands[tapped.position] = replace(tapped, type=whole(tapped.type, wanted.type))
        ops[op.index] = replace(ops[op.index], operands=tuple(operands))


def _weights_of_norm(
    weights: Sequence[StoredWeight], chain: Chain, file: NamedGraph
) -> dict[int, list[StoredWeight]]:
    """A norm that is spelt out has its weight in the last product with a constant."""
    factors = [each for op in chain.ops if op.kind == "mul" for each in file.constants_of(op)]
    fitting = [factor for factor in factors if [factor.count] == [weight.count for weight in weights]]
    return {op.index: fitting[-1:] if op is chain.ops[0] else [] for op in chain.ops}


def _among(ops: Sequence[Op], link: Link) -> Link:
    reference, chain = link.chains
    own, values, steps = (
        tuple(ops[op.index] for op in part) for part in (chain.ops, chain.values, chain.steps)
    )
    operands = tuple(
        (paired, (ops[op.index], ops[op.index].operands[operand.position]))
        for paired, (op, operand) in link.operands or ()
    )
    return replace(
        link, chains=(reference, replace(chain, ops=own, values=values, steps=steps)), operands=operands
    )


def _require_common_ground(matching: Matching, ops: Sequence[Op]) -> None:
    paired = [pair for pair in matching.pairs if pair.paired_by != "identity" and pair.kind != "quantize"]
    missed = [k.name for k in matching.strays if k.side == "reference" and k.op.kind in kinds.WEIGHTED]
    if paired and (not missed or any(pair.kind in kinds.WEIGHTED for pair in paired)):
        return
    if any(each.kind in ("if", "loop", "scan") for each in ops):
        raise NoLayers(
            "The file's layers are inside an `If`, a `Loop` or a `Scan`, where they cannot be tapped."
        )
    layers = f"the reference's layers, such as {listed(missed[:1])}," if missed else "the reference's layers"
    raise NoLayers(f"None of {layers} is in the file. Was it exported from another model?")

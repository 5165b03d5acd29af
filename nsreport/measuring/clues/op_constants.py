"""The constants and modes on which a pair's ops disagree."""

import math
import re
from collections.abc import Iterator

from nsreport.graph import kinds
from nsreport.graph.ops import Op
from nsreport.graph.trace import Trace
from nsreport.matching.description import Description
from nsreport.matching.layers import Pair
from nsreport.report.schema import Constant

# For each kind, the arguments that change its result. `a|b` is one argument under two names.
_ARGUMENTS = {
    "batch_norm": "eps|epsilon training",
    "layer_norm group_norm instance_norm rms_norm": "eps|epsilon num_groups",
    "leaky_relu": "negative_slope|alpha",
    "elu celu": "alpha",
    "hardtanh": "min_val max_val",
    "clamp": "min max",
    "softplus": "beta threshold",
    "gelu": "approximate",
    "softmax log_softmax": "dim|axis",
    "conv max_pool": "padding dilation",
    "avg_pool": "padding count_include_pad divisor_override",
    "interpolate grid_sample": "mode align_corners padding_mode antialias",
    "pad": "mode value",
    "masked_fill": "value",
    "attention": "scale is_causal",
    "var std": "correction unbiased",
}
_ARGUMENTS_OF = {kind: names.split() for group, names in _ARGUMENTS.items() for kind in group.split()}
_WHERE_NONE = {"align_corners": False, "value": 0, "scale": "the default", "divisor_override": "the default"}
_UPSAMPLING = re.compile(r"upsample_(\w+?)\dd")
# Quantizers add arithmetic of their own, and never one of these.
_NONLINEAR = kinds.ELEMENTWISE - kinds.AFFINE - {"clamp", "abs", "neg", "batch_norm"} | {"softmax"}


def differing_constants(pair: Pair, description: Description) -> list[Constant]:
    chains = pair.reference, pair.candidate
    reference, candidate = ([op for op in chain.ops if op not in chain.folded] for chain in chains)
    if any(op.opaque for op in (*reference, *candidate)):
        return []
    bases = [ops[0].kind if ops else "nothing" for ops in (reference, candidate)]
    if bases[0] != bases[1]:
        # Several ops may be the same function spelt out, as a sigmoid and a product are a SiLU.
        is_replaced = set(bases) <= _NONLINEAR | {"nothing"} and max(len(reference), len(candidate)) == 1
        return [Constant(what="the op", reference=bases[0], candidate=bases[1])] if is_replaced else []
    # A fused op stands for several, and has the arguments of each.
    left, right = ([(kind, op) for op in ops for kind in op.kinds] for ops in (reference, candidate))
    found = _padding(reference[0], candidate[0], description) if bases[0] == "conv" else []
    for (kind, op), (other_kind, other) in zip(left, right, strict=False):
        if kind == other_kind:
            found += [*_arguments(kind, op, other)] or _factors(kind, op, other, description.traces)
        elif {kind, other_kind} <= _NONLINEAR and len(left) == len(right):
            found.append(Constant(what="the activation", reference=kind, candidate=other_kind))
    return found


def _padding(reference: Op, candidate: Op, description: Description) -> list[Constant]:
    """Any mode but zeros is an op before the convolution, which the other side may lack."""
    modes = []
    for op, wiring in zip((reference, candidate), description.matching.wirings, strict=True):
        pads = (source for each in op.real_operands if (source := wiring.source(each)).kind == "pad")
        modes.append(next((str(pad.arguments.get("mode", "constant")) for pad in pads), "constant"))
    is_missing = modes[0] != modes[1] and "constant" in modes
    return [Constant(what="the padding's mode", reference=modes[0], candidate=modes[1])] if is_missing else []


def _arguments(kind: str, reference: Op, candidate: Op) -> Iterator[Constant]:
    left, right = _constants_of(kind, reference), _constants_of(kind, candidate)
    for what, value in left.items():
        if what in right and not _is_same(value, right[what]):
            yield Constant(what=what, reference=_shown(value), candidate=_shown(right[what]))


def _constants_of(kind: str, op: Op) -> dict[str, object]:
    found: dict[str, object] = {}
    for spellings in _ARGUMENTS_OF.get(kind, ()):
        name = spellings.partition("|")[0]
        for value in (op.arguments[each] for each in spellings.split("|") if each in op.arguments):
            if isinstance(value, tuple) and len(set(value)) == 1:
                value = value[0]
            if name == "dim" and isinstance(value, int):
                value %= len(op.result.shape) or 1
            value = _WHERE_NONE.get(name) if value is None else value
            # A tensor stands there as text, and `same` padding as numbers in another model.
            if value is not None and not (isinstance(value, str) and re.match("%|.*: |same|valid", value)):
                found[f"`{name}`"] = value
    if mode := _UPSAMPLING.search(op.function):
        found["`mode`"] = mode[1].replace("_", "-")
    if kind == op.kind and kind in kinds.AFFINE | {"pow"} and len(op.operands) == 1:
        for value in list(op.arguments.values())[:2]:
            if isinstance(value, (int, float)):
                found["the constant"] = value
    return found


def _factors(kind: str, reference: Op, candidate: Op, traces: tuple[Trace, Trace]) -> list[Constant]:
    """A batch norm's statistics, or a constant vector that a `mul` applies."""
    left, right = traces[0].factors.get(reference.index), traces[1].factors.get(candidate.index)
    if kind != reference.kind or left is None or right is None or left.shape != right.shape or not len(left):
        return []
    channel = int((left - right).abs().nan_to_num().argmax())
    values = float(left[channel]), float(right[channel])
    what = f"the factor of channel {channel}" if len(left) > 1 else "the factor"
    differs = Constant(what=what, reference=_shown(values[0]), candidate=_shown(values[1]))
    return [] if _is_same(*values) else [differs]


def _is_same(left: object, right: object) -> bool:
    if isinstance(left, (int, float)) and isinstance(right, (int, float)):
        return math.isclose(left, right, rel_tol=2**-7)  # as bfloat16 rounds it
    return left == right


def _shown(value: object) -> str:
    return f"{value:.4g}" if isinstance(value, float) else str(value)

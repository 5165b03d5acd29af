"""Aligns the previous layers with the current ones, through their two reference graphs."""

from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from difflib import SequenceMatcher

from nsreport.report.schema import Measurement, ReferenceOp

Gap = tuple[Sequence[ReferenceOp], Sequence[ReferenceOp]]


def previous_names(previous: Measurement, current: Measurement) -> dict[str, str]:
    """For each of the current reference's ops that was there before, the name that it had."""
    old, new = previous.reference_ops, current.reference_ops
    names = {op.name: op.name for op in new} if old == new else _align(old, new)
    # Layers that only a candidate has, such as the input's quantize step, go by name.
    known = {op.name for op in (*old, *new)}
    before = {layer.name for layer in previous.layers} - known
    return names | {layer.name: layer.name for layer in current.layers if layer.name in before}


def _align(old: Sequence[ReferenceOp], new: Sequence[ReferenceOp]) -> dict[str, str]:
    """Equal weights tell most: inserting a layer into a Sequential renames all that follow."""
    names: dict[str, str] = {}
    gaps: list[Gap] = [(old, new)]
    unique = [
        {d for d, count in Counter(op.digest for op in ops).items() if d and count == 1} for ops in (old, new)
    ]
    anchors = unique[0] & unique[1]
    keys: tuple[Callable[[ReferenceOp], Hashable], ...] = (
        lambda op: op.digest if op.digest in anchors else id(op),
        lambda op: (op.name, op.kind) if op.digest not in anchors else id(op),
        lambda op: (op.kind, tuple(op.shape)) if op.digest not in anchors else id(op),
    )
    for key in keys:
        gaps = [smaller for gap in gaps for smaller in _match(gap, key, names)]
    moved = {op.digest: op.name for op in old if op.digest in anchors}
    return names | {op.name: moved[op.digest] for op in new if op.digest in anchors}


def _match(gap: Gap, key: Callable[[ReferenceOp], Hashable], names: dict[str, str]) -> list[Gap]:
    old, new = gap
    rest: list[Gap] = []
    matcher = SequenceMatcher(None, list(map(key, old)), list(map(key, new)), autojunk=False)
    for tag, old_start, old_end, new_start, new_end in matcher.get_opcodes():
        before, after = old[old_start:old_end], new[new_start:new_end]
        if tag == "equal":
            names.update({op.name: before_op.name for op, before_op in zip(after, before, strict=True)})
        elif tag == "replace":
            rest.append((before, after))
    return rest

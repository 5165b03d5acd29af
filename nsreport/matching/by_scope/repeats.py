"""Where only one side is a wrapper that calls its model several times, the call that the other side makes."""

from nsreport.graph import kinds
from nsreport.graph.ops import Op
from nsreport.matching.by_scope.alignment import ScopeMatcher
from nsreport.matching.wiring import Wiring

WeightedLayers = tuple[list[Op], list[Op]]


def without_extra_calls(
    anchors: WeightedLayers, wirings: tuple[Wiring, Wiring], scopes: ScopeMatcher
) -> WeightedLayers:
    """Keeps the call that reads the inputs as the other side does. With no such call, keeps them all."""
    places = [[(scopes.path(op, side), op.kind) for op in ops] for side, ops in enumerate(anchors)]
    once, often = (0, 1) if len(places[0]) < len(places[1]) else (1, 0)
    length = len(places[once])
    calls = len(places[often]) // length if length else 0
    if calls < 2 or places[once] * calls != places[often]:
        return anchors
    wanted = _way_in(wirings[once], anchors[once]), _inputs_read(wirings[once], anchors[once])
    # From the last, since a call whose result is dropped is a warm-up.
    for start in reversed(range(0, length * calls, length)):
        call = anchors[often][start : start + length]
        if (_way_in(wirings[often], call), _inputs_read(wirings[often], call)) == wanted:
            return (anchors[0], call) if often else (call, anchors[1])
    return anchors


def _way_in(wiring: Wiring, call: list[Op]) -> list[tuple[str, object]]:
    """The ops between an input and the call's first layer, with their settings."""
    op = next((op for op in call if op.operands), call[0])
    way: list[tuple[str, object]] = []
    while op.operands:
        op = wiring.source(op.operands[0], kinds.TRANSPARENT)
        settings = [value for value in op.arguments.values() if not isinstance(value, str)]
        way.append((op.kind, op.key.call if op.kind == "input" else settings))
    return way


def _inputs_read(wiring: Wiring, call: list[Op]) -> set[tuple[int, str]]:
    """Each input that the call depends on, with the kinds of op that read it."""
    found, seen, pending = set(), {op.index for op in call}, list(call)
    while pending:
        op = pending.pop()
        for source in (wiring.source(operand, kinds.TRANSPARENT) for operand in op.operands):
            if source.kind == "input":
                found.add((source.key.call, op.kind))
            elif source.index not in seen and source.kind != "qparams":
                seen.add(source.index)
                pending.append(source)
    return found

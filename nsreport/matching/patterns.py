"""Fusion patterns: trees of kinds, written as calls, with wildcards and constant arguments.

`relu(add(conv, _, alpha=1))` is a ReLU of the sum of a convolution and anything.
"""

import ast
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache

from nsreport.errors import ConfigError
from nsreport.graph.ops import Op

_WILDCARD = "_"

# What may follow a convolution or a linear and be folded into its weights.
_FOLDED = (
    "{}",
    "batch_norm({}, training=False)",
    "add({}, alpha=1)",
    "mul({})",
    "div({})",
    "add(mul({}), alpha=1)",
    "batch_norm(add({}), training=False)",
    "batch_norm(add(div({})), training=False)",
    "batch_norm(div({}), training=False)",
    "add(batch_norm({}, training=False), alpha=1)",
)
_ACTIVATED = ("{}", "relu({})", "relu6({})", "hardtanh({})")
BUILT_IN = (
    *(
        last.format(inner.format(base))
        for base in ("conv", "linear")
        for inner in _FOLDED
        for last in _ACTIVATED
    ),
    *(f"{last}({inner})" for last in ("leaky_relu", "tanh") for inner in ("linear", "batch_norm(linear)")),
    *(f"relu({base})" for base in ("batch_norm", "add", "mul", "cat")),
)


@dataclass(frozen=True)
class PatternOp:
    kind: str
    operand: int | None = None  # where the previous step's value enters; None is anywhere
    constants: tuple[tuple[str, object], ...] = ()

    def fits(self, op: Op, kind: str, previous: Op | None) -> bool:
        if self.kind not in (kind, _WILDCARD):
            return False
        if any(op.arguments.get(name, value) != value for name, value in self.constants):
            return False
        if self.operand is None or previous is None or previous is op:
            return True
        return any(o.position == self.operand and o.producer == previous.index for o in op.operands)


# The base op first.
Pattern = tuple[PatternOp, ...]


@cache
def parse_pattern(text: str) -> Pattern:
    try:
        return _steps(ast.parse(text.strip(), mode="eval").body)
    except (SyntaxError, ValueError, RecursionError) as error:
        raise ConfigError(
            f"The fusion pattern `{text}` cannot be read. Write kinds as nested calls, with `_` for any "
            "other operand and constants by name, such as `hardtanh(add(conv, _), min_val=0)`."
        ) from error


def _steps(node: ast.expr) -> Pattern:
    if isinstance(node, ast.Name):
        return (PatternOp(node.id),)
    if not isinstance(node, ast.Call) or not isinstance(node.func, ast.Name):
        raise ValueError("not a call")
    inner = [(i, arg) for i, arg in enumerate(node.args) if getattr(arg, "id", None) != _WILDCARD]
    constants = tuple((str(word.arg), ast.literal_eval(word.value)) for word in node.keywords)
    if not inner:
        return (PatternOp(node.func.id, None, constants),)
    ((position, argument),) = inner
    return (*_steps(argument), PatternOp(node.func.id, position if len(node.args) > 1 else None, constants))


class Patterns:
    """A set of patterns, tried longest first."""

    def __init__(self, texts: Iterable[str] = BUILT_IN) -> None:
        self._patterns = sorted(set(map(parse_pattern, texts)), key=len, reverse=True)
        self.longest = max(map(len, self._patterns), default=1)

    def match(self, run: Sequence[tuple[str, Op, Op | None]]) -> int:
        """How many of the run's (kind, op, feeding op) the longest pattern covers; at least the first."""
        for pattern in self._patterns if len(run) > 1 else ():
            if (
                len(pattern) <= len(run)
                and pattern[0].kind in (run[0][0], _WILDCARD)
                and all(
                    step.fits(op, kind, previous)
                    for step, (kind, op, previous) in zip(pattern, run, strict=False)
                )
            ):
                return len(pattern)
        return 1

"""How an exported program's flat outputs nest."""

from collections.abc import Sequence
from typing import Any

from torch.utils._pytree import TreeSpec, tree_unflatten, treespec_loads


def result_spec(encoded: str) -> TreeSpec | None:
    """None if it names a class that nothing has imported. The outputs then pair by position."""
    try:
        return treespec_loads(encoded)
    except NotImplementedError:
        return None


def nested(outputs: Sequence[Any], spec: TreeSpec | None) -> Any:
    """Buffers and inputs that a program writes to come before its results."""
    return tree_unflatten(outputs[len(outputs) - spec.num_leaves :], spec) if spec else tuple(outputs)

"""Copies of a call's inputs and results, which the model's later writes cannot reach."""

import copy
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from torch import Tensor, nn

from nsreport.graph.nests import map_tensors
from nsreport.runtimes.torch.state import holders

_COPIED_WHOLE = (np.ndarray, bytearray, *holders.GENERATORS)


def copied(value: Any, change: Callable[[Tensor], Tensor], refused: Callable[[Any], None]) -> Any:
    """A deep copy with each tensor changed. Modules are shared, and so is what `refused` is told of."""
    if isinstance(value, Tensor):
        return change(value)
    if type(value) in holders.SCALARS:
        return value
    if type(value) in (tuple, list):
        return type(value)(copied(item, change, refused) for item in value)
    if type(value) is dict or (isinstance(value, Mapping) and not holders.is_open(value)):
        return {key: copied(item, change, refused) for key, item in value.items()}
    ready: dict[int, Any] = {}
    for part in held_by(value):
        if isinstance(part, Tensor):
            ready[id(part)] = change(part)
        elif isinstance(part, nn.Module) or not (holders.is_open(part) or isinstance(part, _COPIED_WHOLE)):
            ready[id(part)] = part
    try:
        return copy.deepcopy(value, ready)
    except MemoryError:
        raise
    except Exception:  # the class forbids it, in its own way
        refused(value)
        return map_tensors(change, value)


def held_by(value: Any) -> list[Any]:
    """The value and all inside it, short of the insides of tensors and modules."""
    return list(holders.reachable([value], {}, closed=(Tensor, nn.Module)))

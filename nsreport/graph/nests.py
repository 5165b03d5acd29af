"""Finds and changes the tensors inside nested arguments and results."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from torch import Tensor
from torch.utils._pytree import SUPPORTED_NODES, tree_leaves, tree_map_only

_SCALARS = frozenset({bool, int, float, str, slice, type(None)})


def tensors_in(value: Any) -> list[Tensor]:
    if isinstance(value, Tensor):
        return [value]
    if type(value) in _SCALARS:
        return []
    if isinstance(value, (tuple, list)):
        if acts_as_tensor(value):
            return [value[0]]
        return [tensor for item in value for tensor in tensors_in(item)]
    if isinstance(value, Mapping):
        return tensors_in(list(value.values()))
    return [leaf for leaf in tree_leaves(value) if isinstance(leaf, Tensor)] if _is_registered(value) else []


def map_tensors(change: Callable[[Tensor], Tensor], value: Any) -> Any:
    """`value` with each tensor changed, in the order of `tensors_in`."""
    if isinstance(value, Tensor):
        return change(value)
    if not tensors_in(value):
        return value
    if isinstance(value, Mapping):
        changed = {key: map_tensors(change, item) for key, item in value.items()}
        if all(changed[key] is item for key, item in value.items()):
            return value
        return type(value)(**changed) if dataclasses.is_dataclass(value) else changed
    if not isinstance(value, tuple | list):
        return tree_map_only(Tensor, change, value)
    if acts_as_tensor(value):
        return type(value)(change(value[0]), *value[1:])
    items = [map_tensors(change, item) for item in value]
    return type(value)(*items) if hasattr(value, "_fields") else type(value)(items)


def acts_as_tensor(value: Any) -> bool:
    """A named tuple of values and their scales, as Brevitas passes between layers, stands for the values."""
    return isinstance(value, tuple) and hasattr(value, "__torch_function__")


def _is_registered(value: Any) -> bool:
    """A container that the user registered with torch, as `torch.export` requires. A cache stays closed."""
    return type(value) in SUPPORTED_NODES and not type(value).__name__.endswith("Cache")


def named_tensors(value: Any, name: str = "") -> Iterator[tuple[str, Tensor]]:
    """The tensors of a model's result, by their dotted path. Caches are skipped."""
    if isinstance(value, Tensor) or acts_as_tensor(value):
        yield name or "output", tensors_in(value)[0]
        return
    if isinstance(value, Mapping):
        items = list(value.items())
    elif hasattr(value, "_fields"):
        items = list(zip(value._fields, value, strict=True))
    elif isinstance(value, (tuple, list)):
        name, items = name or "output", list(enumerate(value))
    elif dataclasses.is_dataclass(value):
        items = [(field.name, getattr(value, field.name)) for field in dataclasses.fields(value)]
    else:
        return
    for key, item in items:
        if key != "past_key_values":
            yield from named_tensors(item, f"{name}.{key}" if name else str(key))

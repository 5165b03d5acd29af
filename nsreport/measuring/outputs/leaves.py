"""A model's result, however it is nested, as named tensors. What is no tensor is listed, never dropped."""

import dataclasses
import enum
import hashlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Number
from types import ModuleType
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from torch.distributions import Distribution

from nsreport.graph.nests import acts_as_tensor
from nsreport.report.schema import SkippedOutput

_TEXTS = (str, bytes, enum.Enum, torch.dtype, torch.device)
# An object may refer to itself.
_DEEPEST = 12


@dataclass(frozen=True)
class Leaf:
    """One output of one model on one batch."""

    values: Tensor
    present: Tensor | None = None
    """False where items of different sizes were filled up to one shape."""
    texts: Mapping[int, str] = field(default_factory=dict)
    """Strings stand in `values` as their hashes."""
    is_tensor: bool = False
    """The model returned it as real torch tensors, so a gradient can reach it."""
    is_listed: bool = False
    """Joined from the items of a list, whose number may vary."""
    is_narrow: bool = False
    """It held integers of 8 or 16 bits."""

    @property
    def is_discrete(self) -> bool:
        return not self.values.is_floating_point()

    def own_rows(self, sample: int) -> Tensor | slice:
        """Picks a sample's rows, without those that fill it up to the longest."""
        return slice(None) if self.present is None else self.present[sample].unsqueeze(-1).flatten(1).any(1)

    def shown(self, value: float) -> int | str:
        return self.texts.get(int(value), int(value))


Leaves = dict[str, Leaf | SkippedOutput]
ABSENT = Leaf(torch.zeros(0), is_listed=True)


class LeafFinder:
    """Remembers which lists have an item for each sample, so that names hold at every batch size."""

    def __init__(self) -> None:
        self._is_per_sample: dict[str, bool] = {}

    def find(self, result: Any, batch_size: int) -> Leaves:
        return dict(self._walk(result, "", batch_size))

    def _walk(self, value: Any, name: str, size: int | None) -> Iterator[tuple[str, Leaf | SkippedOutput]]:
        """`size` is None inside one sample's item."""
        own, kind = name or "output", type(value).__name__
        if value is None:
            return
        if name.count(".") > _DEEPEST:
            yield own, SkippedOutput(name=own, why="unreadable", detail=kind)
        elif name.rpartition(".")[2] == "past_key_values" or _is_cache(value, name):
            yield own, SkippedOutput(name=own, why="cache")
        elif (leaf := as_leaf(value)) is not None:
            yield own, leaf
        elif (fields := fields_of(value)) is not None:
            for key, item in fields:
                yield from self._walk(item, f"{name}.{key}" if name else str(key), size)
        elif not isinstance(value, list | tuple):
            yield own, SkippedOutput(name=own, why="unreadable", detail=kind)
        elif self._is_itemized(value, own, size):
            yield from _joined([dict(self._walk(item, own, None)) for item in value])
        else:
            for index, item in enumerate(value):
                yield from self._walk(item, f"{own}.{index}", size)

    def _is_itemized(self, items: Sequence[Any], name: str, size: int | None) -> bool:
        """Whether these are like items, such as each image's boxes, and not several outputs."""
        if not items or len({type(item) for item in items if item is not None}) > 1:
            return False
        arrays = list(_arrays_in(items))
        is_list = isinstance(items, list)
        are_records = all(item is None or fields_of(item) is not None for item in items)
        is_batched = all(array.ndim and len(array) == size for array in arrays)
        if is_list and (not arrays or (are_records and (not is_batched or self._is_per_sample.get(name)))):
            is_itemized = True
        elif len(items) != size:
            is_itemized = False
        elif name in self._is_per_sample:
            return self._is_per_sample[name]
        elif arrays and is_batched:
            # Several outputs for the whole batch, unless they are rows that happen to be that long.
            is_itemized = is_list and any(array.ndim == 1 for array in arrays) and (are_records or size > 1)
            is_itemized &= are_records or _are_alike(items)
        else:
            is_itemized = (is_list or size > 1) and (are_records or _are_alike(items))
        if size is not None:
            self._is_per_sample.setdefault(name, is_itemized)
        return is_itemized


def as_leaf(value: Any) -> Leaf | None:
    """None if the value is a container, or cannot be read."""
    if isinstance(value, Tensor):
        return _from_tensor(value)
    if acts_as_tensor(value):
        return _from_tensor(value.value)
    if isinstance(value, _TEXTS):
        text = str(value)
        key = int.from_bytes(hashlib.sha256(text.encode(errors="replace")).digest()[:6], "big")
        return Leaf(torch.tensor(key), texts={key: text})
    if isinstance(value, list) and value and all(isinstance(item, str) for item in value):
        return stack([as_leaf(item) or ABSENT for item in value])
    is_listed = isinstance(value, list | torch.Size) and bool(value)
    is_array = hasattr(value, "__array__") or hasattr(value, "__array_interface__")
    if not (is_array or isinstance(value, Number) or (is_listed and _are_numbers(value))):
        return None
    array = np.asarray(value)
    if array.dtype.kind in "USO":
        items = array.tolist()
        return as_leaf(items) if array.dtype.kind != "O" or isinstance(items, list) else None
    if array.dtype.kind not in "biufc":
        return None
    wide = {"u": np.int64, "i": np.int64}.get(array.dtype.kind, array.dtype.newbyteorder("="))
    leaf = _from_tensor(torch.from_numpy(np.array(array, dtype=wide, order="C")))
    is_narrow = array.dtype.kind in "iu" and array.itemsize <= 2
    return dataclasses.replace(leaf, is_tensor=False, is_listed=is_listed, is_narrow=is_narrow)


def stack(items: Sequence[Leaf]) -> Leaf:
    """Along a new first axis, each filled up to the largest."""
    values, present = filled(items)
    return Leaf(
        torch.stack(values),
        torch.stack(present) if not all(mask.all() for mask in present) else None,
        {key: text for item in items for key, text in item.texts.items()},
        all(item.is_tensor or item is ABSENT for item in items),
        is_listed=True,
    )


def filled(items: Sequence[Leaf]) -> tuple[list[Tensor], list[Tensor]]:
    """Each item's values in one shape, and where they are its own."""
    sized = [item.values for item in items if item.values.numel()] or [items[0].values]
    dtype = next((values.dtype for values in sized if values.is_floating_point()), sized[0].dtype)
    is_flat = len({values.ndim for values in sized}) > 1 or (not sized[0].ndim and len(sized) < len(items))
    shapes = [(values.numel(),) if is_flat else values.shape for values in sized]
    shape = [max(lengths) for lengths in zip(*shapes, strict=True)]

    def fill(values: Tensor) -> Tensor:
        if not values.numel():
            return values.new_zeros(shape)
        values = values.flatten() if is_flat else values
        ends = [n for own, full in zip(values.shape, shape, strict=True) for n in (full - own, 0)][::-1]
        return F.pad(values, ends) if any(ends) else values

    masks = (torch.ones(i.values.shape, dtype=torch.bool) if i.present is None else i.present for i in items)
    return [fill(item.values.to(dtype)) for item in items], [fill(mask) for mask in masks]


def _from_tensor(tensor: Tensor) -> Leaf:
    if tensor.is_nested:
        return stack([_from_tensor(item) for item in tensor.unbind()])
    if tensor.is_quantized or (hasattr(tensor, "__tensor_flatten__") and tensor.is_floating_point()):
        tensor = tensor.dequantize()
    tensor = tensor.to_dense()
    if tensor.is_complex():
        tensor = torch.view_as_real(tensor.resolve_conj())
    if not tensor.is_floating_point():
        return Leaf(tensor.long(), is_narrow=tensor.element_size() <= 2 and tensor.dtype != torch.bool)
    return Leaf(tensor.float() if tensor.element_size() == 1 else tensor, is_tensor=True)


def _joined(items: Sequence[Leaves]) -> Iterator[tuple[str, Leaf | SkippedOutput]]:
    for name in dict.fromkeys(name for item in items for name in item):
        found = [item.get(name, ABSENT) for item in items]
        skipped = next((each for each in found if isinstance(each, SkippedOutput)), None)
        yield name, skipped or stack([each for each in found if isinstance(each, Leaf)])


def fields_of(value: Any) -> list[tuple[Any, Any]] | None:
    if isinstance(value, Mapping):
        return list(value.items())
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return list(zip(value._fields, value, strict=True))
    if dataclasses.is_dataclass(value):
        return [(each.name, getattr(value, each.name)) for each in dataclasses.fields(value)]
    return _attributes_of(value)


def _attributes_of(value: Any) -> list[tuple[str, Any]] | None:
    """What a plain object holds.

    A private attribute that only describes it, or repeats another, is left out.
    """
    if callable(value) or isinstance(value, (*_TEXTS, Tensor, np.ndarray, list, tuple, ModuleType)):
        return None
    slots = (name for cls in type(value).__mro__ for name in vars(cls).get("__slots__", ()))
    held = {name: getattr(value, name, None) for name in slots if not name.startswith("__")}
    held |= getattr(value, "__dict__", {})
    if isinstance(value, Distribution):
        held = {name: item for name, item in held.items() if isinstance(item, Tensor | Distribution)}
    public = {name: item for name, item in held.items() if not name.startswith("_")}
    private = {
        name: item
        for name, item in held.items()
        if not isinstance(item, (*_TEXTS, Number, torch.Size)) and all(item is not k for k in public.values())
    }
    return [(name, item) for name, item in (public | private).items() if item is not None] or None


def _arrays_in(value: Any, depth: int = 0) -> Iterator[Any]:
    if isinstance(value, Tensor | np.ndarray):
        yield value
    elif depth <= _DEEPEST:
        fields = fields_of(value) or (enumerate(value) if isinstance(value, list | tuple) else ())
        for _, item in fields:
            yield from _arrays_in(item, depth + 1)


def _are_alike(items: Sequence[Any]) -> bool:
    forms = {
        tuple((array.ndim, str(array.dtype)) for array in _arrays_in(item))
        for item in items
        if item is not None
    }
    return len(forms) == 1


def _are_numbers(items: Sequence[Any]) -> bool:
    return all(isinstance(item, Number | np.bool_) for item in items)


def _is_cache(value: Any, name: str) -> bool:
    if any(cls.__name__.endswith("Cache") for cls in type(value).__mro__):
        return True
    is_opaque = not isinstance(value, list | tuple | Mapping) and not dataclasses.is_dataclass(value)
    return "cache" in name.rpartition(".")[2] and is_opaque and as_leaf(value) is None

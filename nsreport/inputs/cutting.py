"""The tensors inside a batch: converting them, counting them and cutting them along the first axis."""

import warnings
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from nsreport.errors import InputError
from nsreport.graph.nests import map_tensors, tensors_in
from nsreport.inputs.batch import Batch


def to_tensors(value: Any, *, copy: bool = False) -> Any:
    """Arrays become CPU tensors of the same dtype, and mappings such as BatchEncoding become dicts."""
    if isinstance(value, np.ndarray):
        value = _from_numpy(value)
    if isinstance(value, torch.Tensor):
        return value.detach().to("cpu", copy=copy)
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, Mapping):
        return {key: to_tensors(item, copy=copy) for key, item in value.items()}
    if isinstance(value, list | tuple):
        items = [to_tensors(item, copy=copy) for item in value]
        if isinstance(value, list):
            return items
        return type(value)(*items) if hasattr(value, "_fields") else tuple(items)
    return value


def is_text(value: object) -> bool:
    """Whether this is a list of strings."""
    return isinstance(value, list | tuple) and bool(value) and all(isinstance(item, str) for item in value)


def count_bytes(batch: Batch) -> int:
    return sum(tensor.numel() * tensor.element_size() for tensor in tensors_in(_parts(batch)))


def check_has_data(batch: Batch) -> None:
    if not _has_data((batch.args, batch.kwargs)):
        raise InputError("holds no tensor. Convert numbers with `torch.tensor`; text needs `--tokenizer`.")


def _has_data(value: object) -> bool:
    if isinstance(value, Mapping | list | tuple):
        return any(map(_has_data, value.values() if isinstance(value, Mapping) else value))
    return value is not None and not isinstance(value, int | float | str)


def cut(batch: Batch, size: int) -> Iterator[Batch]:
    """Views of at most `size` samples each."""
    if batch.size <= size:
        yield batch
        return
    if odd := odd_length(batch):
        raise InputError(
            f"cannot be cut to {size} samples: one tensor's first axis has {batch.size} and another's {odd}. "
            "Give the batches as the model takes them, without `--batch-size`, and let `--max-samples` end "
            "on a whole batch."
        )
    for start in range(0, batch.size, size):
        yield take_rows(batch, slice(start, start + size))


def take_rows(batch: Batch, rows: slice) -> Batch:
    total = batch.size

    def take(value: Any, is_listed: bool = batch.is_listed) -> Any:
        if _has_items(value, total) and (is_listed or is_text(value)):
            return value[rows]
        return map_tensors(lambda tensor: tensor[rows] if _length(tensor) == total else tensor, value)

    return replace(
        batch,
        args=tuple(map(take, batch.args)),
        kwargs={key: take(value) for key, value in batch.kwargs.items()},
        labels=take(batch.labels, is_listed=True),
        names=batch.names[rows],
    )


def odd_length(batch: Batch) -> int | None:
    """A first axis that is neither one entry a sample nor one entry for them all."""
    size = batch.size
    stacked = [value for value in _parts(batch) if not (batch.is_listed and _has_items(value, size))]
    return next((length for length in map(_length, tensors_in(stacked)) if length not in (1, size)), None)


def _has_items(value: object, count: int) -> bool:
    return isinstance(value, list | tuple) and len(value) == count


def _length(tensor: torch.Tensor) -> int:
    return len(tensor) if tensor.ndim else 1


def _parts(batch: Batch) -> list[Any]:
    return [*batch.args, *batch.kwargs.values(), batch.labels if torch.is_tensor(batch.labels) else None]


def _from_numpy(array: "np.ndarray[Any, Any]") -> Any:
    if array.dtype.kind == "U":
        return array.tolist()
    # A mapped file may be too large to copy. Models get copies of their batches, so nothing writes to it.
    is_locked = not array.flags.writeable and not isinstance(array, np.memmap)
    if not array.dtype.isnative or is_locked or any(step < 0 for step in array.strides):
        array = array.astype(array.dtype.newbyteorder("="), order="C")
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The given NumPy array is not writable")
            return torch.from_numpy(array)
    except TypeError:
        raise InputError(f"An input array has dtype `{array.dtype}`. Convert it to numbers.") from None

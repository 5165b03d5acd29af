"""Tells what kind of collection the inputs are, and walks it a batch at a time."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import chain, islice
from typing import Any

import numpy as np
import torch
from torch.utils.data import Dataset, IterableDataset, default_collate

from nsreport.config.importing import running_user_code
from nsreport.errors import InputError, explaining
from nsreport.inputs.cutting import to_tensors
from nsreport.inputs.labels import is_mask
from nsreport.inputs.parameters import Parameters

_END = object()


def is_one_block(source: object, parameters: Parameters, labels: str) -> bool:
    """Whether these are all the samples side by side, as in `x` or `(x, y)`, and not a series of batches."""
    if isinstance(source, np.ndarray):
        return bool(source.dtype.kind != "U")
    if isinstance(source, torch.Tensor | Mapping):
        return True
    if not isinstance(source, list | tuple) or len(source) < 2:
        return False
    if not all(isinstance(item, torch.Tensor | np.ndarray) and item.ndim for item in source):
        return False
    if len({len(item) for item in source}) > 1:
        return False
    first, *others = to_tensors(source)
    if any((t.ndim, t.is_floating_point()) != (first.ndim, first.is_floating_point()) for t in others):
        return True
    if isinstance(source, list):
        return False
    if labels == "last" or parameters.least_positional > 1 or (is_mask(others[0]) and not is_mask(first)):
        return True
    if len(others) == 1 and others[0].shape != first.shape:
        raise InputError(
            "The inputs are ambiguous: a tuple of two tensors could be two batches, or samples and their "
            "labels. Give a list for batches, `[(a, b)]` for one batch of arguments, or pass `--labels last`."
        )
    return False


def walk(source: Any, size: int, max_samples: int | None) -> Iterator[Any]:
    """The user's batches. A Dataset's samples and lines of text are gathered `size` at a time."""
    is_indexed = hasattr(source, "__getitem__") and hasattr(source, "__len__")
    if isinstance(source, str | bytes) or not (is_indexed or isinstance(source, Iterable | Dataset)):
        found = "None" if source is None else f"of type `{type(source).__name__}`"
        raise InputError(
            f"The inputs are {found}. Expected a tensor, a list or generator of batches, a Dataset or a "
            "DataLoader, or a function that returns one."
        )
    # Hugging Face's datasets have `column_names` and are no subclass of torch's.
    is_dataset = isinstance(source, Dataset) or hasattr(source, "column_names")
    is_dataset = is_dataset or not isinstance(source, Iterable)
    if is_dataset and is_indexed and not isinstance(source, IterableDataset):
        items = _guarded(source[index] for index in range(len(source)))
    else:
        items = _guarded(source)
    first = next(items, _END)
    if first is _END:
        return
    items = chain([first], items)
    if not is_dataset and not isinstance(first, str):
        yield from items
        return
    samples = (to_tensors(sample, copy=True) for sample in islice(items, max_samples))
    while group := list(islice(samples, size)):
        yield _collate(group)


def _guarded(items: Iterable[Any]) -> Iterator[Any]:
    with running_user_code("Reading the inputs", InputError):
        yield from items


def _collate(samples: list[Any]) -> Any:
    advice = "Give a DataLoader with a `collate_fn`, or pass `--batch-size 1` if their lengths vary."
    with explaining(InputError, "The Dataset's samples cannot be stacked", advice):
        return default_collate([_lists_to_tensors(sample) for sample in samples])


def _lists_to_tensors(value: Any) -> Any:
    """torch would collate a list of token ids into one tensor for each position."""
    if isinstance(value, dict):
        return {key: _lists_to_tensors(item) for key, item in value.items()}
    if isinstance(value, list) and value and all(isinstance(item, int | float) for item in value):
        return torch.tensor(value)
    return tuple(map(_lists_to_tensors, value)) if type(value) is tuple else value

"""Finding tensors inside arguments and results."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch
from torch import Tensor

from nsreport.tracing.graph import TensorType

_SPARSE_LAYOUTS = {torch.sparse_coo, torch.sparse_csr, torch.sparse_csc, torch.sparse_bsr, torch.sparse_bsc}


def tensors_in(value: Any) -> list[Tensor]:
    if isinstance(value, Tensor):
        return [value]
    if isinstance(value, (tuple, list)):
        return [tensor for item in value for tensor in tensors_in(item)]
    if isinstance(value, Mapping):
        return tensors_in(list(value.values()))
    return []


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
    items = [map_tensors(change, item) for item in value]
    return type(value)(*items) if hasattr(value, "_fields") else type(value)(items)


def named_tensors(value: Any, name: str = "") -> Iterator[tuple[str, Tensor]]:
    """The tensors of a model's result, by their dotted path. Caches are skipped."""
    if isinstance(value, Tensor):
        yield name or "output", value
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


def is_real(tensor: Tensor) -> bool:
    return tensor.is_quantized or tensor.is_floating_point()


def is_sparse(tensor: Tensor) -> bool:
    """In any of the sparse layouts: `Tensor.is_sparse` knows only COO."""
    return tensor.layout in _SPARSE_LAYOUTS


def real_tensors(value: Any) -> list[Tensor]:
    """Those of an op's tensors that get a logger."""
    return [tensor for tensor in tensors_in(value) if is_real(tensor) and not is_sparse(tensor)]


def real_values(tensor: Tensor) -> Tensor:
    """Dense real numbers of at least float32's precision, never raw integers."""
    if is_sparse(tensor):
        tensor = tensor.to_dense()
    if tensor.is_complex():
        return torch.view_as_real(tensor.resolve_conj())
    if tensor.is_quantized:
        return tensor.dequantize()
    return tensor if tensor.dtype in (torch.float32, torch.float64) else tensor.float()


def dtype_name(dtype: object) -> str:
    return str(dtype).rpartition(".")[2]


def type_of(tensor: Tensor) -> TensorType:
    shape = () if tensor.is_nested else tuple(tensor.shape)
    return TensorType(dtype_name(tensor.dtype), shape, is_sparse(tensor))


def memory_of(tensor: Tensor) -> int:
    """As `storage_of`, but it stays the same when the memory is resized, and tells empty tensors apart."""
    try:
        return int(tensor.untyped_storage()._cdata)
    except (RuntimeError, NotImplementedError):
        return id(tensor)


def storage_of(tensor: Tensor) -> int:
    """Equal for tensors that share memory."""
    try:
        return tensor.untyped_storage().data_ptr()
    except (RuntimeError, NotImplementedError):  # sparse tensors and wrapper subclasses have none
        return id(tensor)

"""What a tensor holds, however it is stored."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from nsreport.graph.nests import tensors_in
from nsreport.graph.ops import TensorType

_SPARSE_LAYOUTS = {torch.sparse_coo, torch.sparse_csr, torch.sparse_csc, torch.sparse_bsr, torch.sparse_bsc}


def is_real(tensor: Tensor) -> bool:
    return tensor.is_quantized or tensor.is_floating_point()


def is_sparse(tensor: Tensor) -> bool:
    """In any of the sparse layouts: `Tensor.is_sparse` knows only COO."""
    return tensor.layout in _SPARSE_LAYOUTS


def real_tensors(value: Any) -> list[Tensor]:
    """Those of an op's tensors that get a logger."""
    return [tensor for tensor in tensors_in(value) if is_real(tensor) and not is_sparse(tensor)]


def unwrapped(tensor: Tensor) -> Tensor:
    """A library's quantized activation, which claims a float dtype, as plain floats."""
    return tensor if type(tensor).dequantize is Tensor.dequantize else tensor.dequantize()


def real_values(tensor: Tensor) -> Tensor:
    """Dense real numbers of at least float32's precision, never raw integers."""
    if is_sparse(tensor):
        tensor = tensor.to_dense()
    if tensor.is_complex():
        return torch.view_as_real(tensor.resolve_conj())
    if tensor.is_quantized:
        return tensor.dequantize()
    tensor = unwrapped(tensor)
    return tensor if tensor.dtype in (torch.float32, torch.float64) else tensor.float()


def tiled(factor: Tensor, shape: Sequence[int]) -> Tensor:
    """A factor that broadcasts to this shape. It repeats along an axis whose length varies with the batch."""
    for axis in range(-min(factor.ndim, len(shape)), 0):
        if factor.shape[axis] not in (1, shape[axis]):
            factor = factor.index_select(axis, torch.arange(shape[axis]) % factor.shape[axis])
    return factor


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

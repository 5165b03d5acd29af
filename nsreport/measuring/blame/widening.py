"""Runs a half-precision reference in float32, op by op, without keeping a float32 copy of its weights."""

import weakref
from collections.abc import Callable, Container, Iterator
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from nsreport.graph.nests import map_tensors
from nsreport.graph.tensors import is_sparse, storage_of

_HALF = (torch.float16, torch.bfloat16)
# A larger matrix is widened this many values at a time.
_CHUNK = 1 << 22


class Widener:
    """Half precision is too coarse for a fraction of an error."""

    def __init__(self, weights: Container[int]) -> None:
        """`weights` holds the storages of the model's parameters."""
        self._weights = weights
        self._originals: dict[int, tuple[weakref.ref[Tensor], Tensor]] = {}

    def call(self, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        if len(args) > 1 and self._is_half_matrix(args[1]):
            if function is F.embedding and kwargs.get("max_norm") is None:
                return function(args[0], args[1].detach(), *args[2:], **kwargs).float()
            if function is F.linear and args[1].numel() > _CHUNK:
                product = _WideLinear.apply(self.operand(args[0]), args[1].detach())  # type: ignore[no-untyped-call]
                bias = args[2] if len(args) > 2 else kwargs.get("bias")
                return product if bias is None else product + self.operand(bias)
        args, kwargs = map_tensors(self.operand, (args, kwargs))
        result = function(*map(_wide_type, args), **{key: _wide_type(each) for key, each in kwargs.items()})
        return map_tensors(self.operand, result)

    def operand(self, tensor: Tensor) -> Tensor:
        """At least float32, usable by autograd, and with no gradient of its own."""
        if tensor.dtype in _HALF:
            wide = (tensor.detach() if tensor.is_leaf else tensor).float()
            if tensor.is_leaf and storage_of(tensor) in self._weights:
                self._originals[storage_of(wide)] = weakref.ref(wide), tensor.detach()
            return wide
        if tensor.is_inference():
            return tensor.clone()
        return tensor.detach() if tensor.requires_grad and tensor.is_leaf else tensor

    def remaker(self, tensor: Tensor) -> Callable[[], Tensor] | None:
        """For a widened weight or a view of one, what makes it again."""
        wide, original = self._originals.get(storage_of(tensor), (None, None))
        if wide is None or original is None or wide() is None or tensor._version:
            return None
        layout = tensor.shape, tensor.stride(), tensor.storage_offset()
        return lambda: original.float().as_strided(*layout)

    def _is_half_matrix(self, value: Any) -> bool:
        is_half = isinstance(value, Tensor) and value.dtype in _HALF and not is_sparse(value)
        return is_half and value.ndim == 2 and storage_of(value) in self._weights


def _wide_type(value: Any) -> Any:
    return torch.float32 if value is torch.float16 or value is torch.bfloat16 else value


class _WideLinear(torch.autograd.Function):
    """A vocabulary's matrix would take a gigabyte in float32."""

    @staticmethod
    def forward(context: Any, values: Tensor, weight: Tensor) -> Tensor:
        context.weight = weight
        result = values.new_empty(*values.shape[:-1], len(weight))
        for columns, rows in _widened_rows(weight, values.dtype):
            result[..., columns] = F.linear(values, rows)
        return result

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        if context.weight.dtype == torch.bfloat16 and _has_bfloat16():  # a gradient needs few digits
            return (gradient.bfloat16() @ context.weight).to(gradient.dtype), None
        result = gradient.new_zeros(*gradient.shape[:-1], context.weight.shape[1])
        for columns, rows in _widened_rows(context.weight, gradient.dtype):
            result += gradient[..., columns] @ rows
        return result, None


def _has_bfloat16() -> bool:
    """Without such instructions, it is several times slower than float32."""
    return torch.backends.cpu.get_cpu_capability() == "AVX512" and torch.cpu._is_avx512_bf16_supported()


def _widened_rows(weight: Tensor, dtype: torch.dtype) -> Iterator[tuple[slice, Tensor]]:
    """Each overwrites the one before."""
    count = max(_CHUNK // weight.shape[1], 1)
    buffer = weight.new_empty(count, weight.shape[1], dtype=dtype)
    for start in range(0, len(weight), count):
        rows = weight[start : start + count]
        yield slice(start, start + count), buffer[: len(rows)].copy_(rows)

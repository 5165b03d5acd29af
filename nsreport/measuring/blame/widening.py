"""Runs a half-precision reference in float32, op by op, without keeping a float32 copy of its weights."""

import weakref
from collections.abc import Callable, Container, Iterator
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from nsreport.graph.nests import map_tensors
from nsreport.graph.tensors import is_sparse, storage_of
from nsreport.graph.weights import is_subclass
from nsreport.measuring.products import LARGE_MATRIX, times_transposed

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
        if function is torch.addmm and len(args) == 3 and not kwargs and self._applies_matrix(*args[1:]):
            return self._linear(args[1], args[2].detach().T, args[0])
        if function is F.linear and self._applies_matrix(*args[:2]):
            return self._linear(*args, **kwargs)
        if function is F.embedding and kwargs.get("max_norm") is None and self._applies_matrix(*args[:2]):
            return function(args[0], args[1].detach(), *args[2:], **kwargs).float()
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

    def _linear(self, values: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
        product: Tensor = _WideLinear.apply(self.operand(values), weight.detach())  # type: ignore[no-untyped-call]
        return product if bias is None else product + self.operand(bias)

    def _applies_matrix(self, *operands: Tensor) -> bool:
        """Whether they are plain values and a large weight of the model's, which no error has reached."""
        if len(operands) < 2 or any(k.is_nested or is_sparse(k) or is_subclass(k) for k in operands):
            return False
        weight = operands[1]
        is_matrix = weight.is_leaf and weight.ndim == 2 and weight.dtype in (*_HALF, torch.float32)
        return is_matrix and weight.numel() >= LARGE_MATRIX and storage_of(weight) in self._weights


def _wide_type(value: Any) -> Any:
    return torch.float32 if value is torch.float16 or value is torch.bfloat16 else value


class _WideLinear(torch.autograd.Function):
    """A half-precision matrix is widened in parts, since a vocabulary's would take a gigabyte."""

    @staticmethod
    def forward(context: Any, values: Tensor, weight: Tensor) -> Tensor:
        context.weight = weight
        if weight.dtype == values.dtype:
            return times_transposed(values, weight)
        result = values.new_empty(*values.shape[:-1], len(weight))
        for columns, rows in _widened_rows(weight, values.dtype):
            result[..., columns] = times_transposed(values, rows)
        return result

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        if context.weight.dtype == gradient.dtype:
            return times_transposed(gradient, context.weight.T), None
        if context.weight.dtype == torch.bfloat16 and _has_bfloat16():  # a gradient needs few digits
            return (gradient.bfloat16() @ context.weight).to(gradient.dtype), None
        result = gradient.new_zeros(*gradient.shape[:-1], context.weight.shape[1])
        for columns, rows in _widened_rows(context.weight, gradient.dtype):
            result += times_transposed(gradient[..., columns], rows.T)
        return result, None


def _has_bfloat16() -> bool:
    """Without such instructions, it is several times slower than float32."""
    return torch.backends.cpu.get_cpu_capability() == "AVX512" and torch.cpu._is_avx512_bf16_supported()


def _widened_rows(weight: Tensor, dtype: torch.dtype) -> Iterator[tuple[slice, Tensor]]:
    """Each overwrites the one before."""
    count = min(max(_CHUNK // weight.shape[1], 1), len(weight))
    buffer = weight.new_empty(count, weight.shape[1], dtype=dtype)
    for start in range(0, len(weight), count):
        rows = weight[start : start + count]
        yield slice(start, start + count), buffer[: len(rows)].copy_(rows)

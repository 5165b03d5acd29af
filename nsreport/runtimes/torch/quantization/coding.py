"""Reads quantization settings off tensors, quantize ops and fake-quantize modules."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from nsreport.graph.ops import Grid
from nsreport.graph.tensors import dtype_name
from nsreport.graph.weights import UNKNOWN, Coding, StoredWeight, is_subclass
from nsreport.runtimes.torch.quantization.readers import reader_of
from nsreport.runtimes.torch.quantization.readers.reader import blocks_of
from nsreport.runtimes.torch.quantization.readers.unknown import unknown_weight

_INTEGER_RANGES = {"quint8": (0, 255), "qint8": (-128, 127), "qint32": (-(2**31), 2**31 - 1)}
_INTEGER_RANGES |= {"uint8": (0, 255), "int8": (-128, 127)}


def library_weight(tensor: Tensor) -> StoredWeight | None:
    """For a tensor that is not torch's own kind."""
    reader = reader_of(tensor)
    weight = reader.weight(tensor) if reader else None
    return weight or (unknown_weight(tensor) if is_subclass(tensor) and not tensor.is_nested else None)


def coding_of(tensor: Tensor) -> Coding | None:
    if tensor.is_quantized:
        dtype = dtype_name(tensor.dtype)
        if tensor.qscheme() in (torch.per_tensor_affine, torch.per_tensor_symmetric):
            return _coding(dtype, tensor, tensor.q_scale(), tensor.q_zero_point())
        scales, zero_points = tensor.q_per_channel_scales(), tensor.q_per_channel_zero_points()
        return _coding(dtype, tensor, scales, zero_points, tensor.q_per_channel_axis())
    if weight := library_weight(tensor):
        return weight.coding
    if tensor.ndim >= 2 and tensor.element_size() == 1 and tensor.dtype != torch.bool:
        return Coding(dtype_name(tensor.dtype))
    return None


def coding_of_call(arguments: Mapping[str, Any], result: Tensor) -> Coding:
    """What a quantize, dequantize or fake-quantize op on a weight says of it."""
    scale = arguments.get("scale", arguments.get("scales"))
    zero_point = arguments.get("zero_point", arguments.get("zero_points"))
    named = (arguments.get(name) for name in ("input_dtype", "dtype", "quant_dtype", "output_dtype"))
    bits = _bits_between(arguments.get("quant_min"), arguments.get("quant_max"))
    dtype = dtype_name(next(filter(None, named), "int8" if bits else UNKNOWN))
    if scale is None:
        return Coding(dtype, narrowed_bits=bits)
    if block := arguments.get("block_size"):
        blocks = (blocks_of(each, result.shape, block) for each in (scale, zero_point))
        return Coding(dtype, next(blocks), next(blocks), narrowed_bits=bits)
    axis = max(arguments.get("axis", arguments.get("ch_axis", 0)), 0)
    return replace(_coding(dtype, result, scale, zero_point, axis), narrowed_bits=bits)


def coding_of_module(module: Any, result: Tensor) -> Coding | None:
    if (reader := reader_of(module)) and reader.kind(module):
        return reader.coding(module, result) or Coding(UNKNOWN)
    scale, zero_point = getattr(module, "scale", None), getattr(module, "zero_point", None)
    dtype = dtype_name(getattr(module, "dtype", UNKNOWN))
    bits = _bits_between(getattr(module, "quant_min", None), getattr(module, "quant_max", None))
    if scale is None or "int" not in dtype:
        return Coding(dtype)
    axis = max(getattr(module, "ch_axis", 0), 0)
    return replace(_coding(dtype, result, scale, zero_point, axis), narrowed_bits=bits)


def _bits_between(low: int | None, high: int | None) -> int | None:
    """Seven bits, as `reduce_range` leaves, are never packed."""
    bits = None if low is None or high is None else (high - low).bit_length()
    return 8 if bits == 7 else bits


def _coding(dtype: str, weight: Tensor, scale: Any, zero_point: Any, axis: int = 0) -> Coding:
    def by_block(values: Any) -> Tensor:
        blocks = torch.as_tensor(values).detach().to(torch.float32, copy=True)
        if blocks.ndim == weight.ndim:
            return blocks
        return blocks.reshape([-1 if i == axis else 1 for i in range(weight.ndim)])

    return Coding(dtype, by_block(scale), None if zero_point is None else by_block(zero_point))


def grid_of(tensor: Tensor) -> Grid | None:
    if type(tensor) is not Tensor and (reader := reader_of(tensor)):
        return reader.grid(tensor)
    if not tensor.is_quantized or tensor.qscheme() != torch.per_tensor_affine:
        return None
    dtype = dtype_name(tensor.dtype)
    return Grid(dtype, *_INTEGER_RANGES.get(dtype, (0, 255)), tensor.q_scale(), tensor.q_zero_point())


def grid_of_step(name: str, arguments: Mapping[str, Any], result: Tensor, dynamic: bool) -> Grid:
    """The grid of a quantize op; `dynamic` if its scale is computed from the input."""
    dtype = dtype_name(arguments.get("dtype") or arguments.get("output_dtype") or "int8")
    low, high = _INTEGER_RANGES.get(dtype, (-128, 127))
    if arguments.get("quant_max") is not None:
        low, high = arguments["quant_min"], arguments["quant_max"]
    scale = arguments.get("scale", arguments.get("scales"))
    if dynamic or scale is None or torch.as_tensor(scale).numel() > 1:
        high = high // 2 if arguments.get("reduce_range") else high
        return Grid(dtype, low, high, per_token="per_tensor" not in name)
    return grid_of(result) or Grid(dtype, low, high, float(scale), int(arguments.get("zero_point") or 0))


def grid_of_module(module: nn.Module) -> Grid:
    """The grid of a fake-quantize module."""
    fake: Any = module
    observer = getattr(fake, "activation_post_process", fake)
    low, high = getattr(observer, "quant_min", -128), getattr(observer, "quant_max", 127)
    dtype = dtype_name(getattr(fake, "dtype", "int8"))
    scale = getattr(fake, "scale", None)
    if scale is None or scale.numel() != 1 or getattr(observer, "is_dynamic", False):
        return Grid(dtype, low, high)
    if not torch.as_tensor(getattr(observer, "min_val", 0.0)).isfinite().all() or not scale.isfinite().all():
        return Grid(
            dtype, low, high, 1.0, 0
        )  # never observed anything: the defaults that it would convert to
    return Grid(dtype, low, high, float(scale), int(fake.zero_point))


def input_grid(name: str, arguments: Mapping[str, Any]) -> Grid | None:
    """The grid onto which a dynamically quantized kernel puts its own input."""
    if name.endswith("_dynamic") or name in ("aten.quantized_lstm", "aten.quantized_gru"):
        return Grid("quint8", 0, 127 if arguments.get("reduce_range", True) else 255)
    weight = arguments.get("weight")
    reader = reader_of(weight) if isinstance(weight, Tensor) else None
    return reader.input_grid(weight) if reader else None

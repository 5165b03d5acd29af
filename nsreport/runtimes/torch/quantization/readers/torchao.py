"""torchao's tensor subclasses: int8, intx, int4, float8, NF4 and MX, with SmoothQuant's and AWQ's scale."""

import math
from dataclasses import replace
from typing import Any

from torch import Tensor

from nsreport.graph.ops import Grid
from nsreport.graph.tensors import dtype_name
from nsreport.graph.weights import Coding, StoredWeight, bytes_in
from nsreport.runtimes.torch.quantization.readers.reader import (
    Reader,
    blocks_of,
    float_grid,
    integer_grid,
    runs_of,
    static_scale,
)
from nsreport.runtimes.torch.quantization.readers.unknown import decoded, unknown_weight


class Torchao(Reader):
    flow, package = "torchao", "torchao"

    def weight(self, tensor: Any) -> StoredWeight | None:
        inner = getattr(tensor, "original_weight_tensor", tensor)
        holder = getattr(inner, "tensor_impl", inner)
        data = next((getattr(holder, name) for name in _DATA if hasattr(holder, name)), None)
        dtype = None if data is None else _dtype(inner, data)
        if dtype is None:
            return unknown_weight(tensor)
        coding = _nf4(inner) if dtype == "nf4" else _affine(dtype, inner, holder)
        # A zero point of 0 need not be stored.
        spare = getattr(holder, "zero_point", None) if coding.symmetric else None
        coding = replace(coding, scale_bytes=bytes_in(tensor) - bytes_in(data, spare))
        weight = StoredWeight("", tensor, coding, decode=lambda: decoded(tensor), held=bytes_in(tensor))
        if dtype == "nf4":
            return replace(weight, decode=tensor.get_original_weight)
        if holder is tensor and coding.scale is not None and data.shape == tensor.shape:  # type: ignore[union-attr]
            return replace(weight, integers=data, column_factor=_pre_scale(tensor))
        # Where the values come from a probe, the scale on the input is in them already.
        return weight

    def input_grid(self, weight: Any) -> Grid | None:
        setting = next(filter(None, (getattr(weight, name, None) for name in _ACTIVATIONS)), None)
        if setting is None:
            return None
        fields: dict[str, Any] = {"per_token": "PerTensor" not in repr(getattr(setting, "granularity", ""))}
        scale = getattr(weight, "act_quant_scale", None)
        if scale is not None:
            fields = static_scale(scale, getattr(weight, "act_quant_zero_point", None))
        if (pre_scale := _pre_scale(weight)) is not None:
            fields |= {
                "pre_scale": tuple(pre_scale.flatten().tolist()),
                "pre_scale_shape": (pre_scale.numel(),),
            }
        if hasattr(setting, "block_size"):
            return float_grid(_microscaled(setting), group_size=setting.block_size)
        if hasattr(setting, "float8_dtype"):
            return float_grid(dtype_name(setting.float8_dtype), **fields)
        return replace(integer_grid(7 if getattr(setting, "reduce_range", 0) else 8, **fields), dtype="int8")


_DATA = ("qdata", "int_data", "float8_data", "quantized_data", "packed_weights", "packed_weight")
_ACTIVATIONS = ("act_quant_kwargs", "activation_quantization", "input_quant_func", "act_mapping_type")


def _dtype(tensor: Any, data: Tensor) -> str | None:
    name = type(tensor).__name__
    if name == "NF4Tensor" or name.startswith("Int4"):
        return "nf4" if name == "NF4Tensor" else "int4"
    if name in ("MXTensor", "NVFP4Tensor"):
        return _microscaled(tensor)
    if name == "IntxOpaqueTensor":
        return f"int{tensor.bit_width}"
    if name == "AffineQuantizedTensor" and tensor.quant_max is not None:
        return f"int{(tensor.quant_max - tensor.quant_min).bit_length()}"
    if name.startswith(("Int8Tensor", "IntxUnpacked", "AffineQuantized")) or "Float8" in name:
        return dtype_name(getattr(tensor, "target_dtype", data.dtype))
    return None


def _microscaled(item: Any) -> str:
    dtype = dtype_name(getattr(item, "elem_dtype", "float4_e2m1"))
    return "float4_e2m1" if dtype.startswith("float4") else dtype.replace("fp6", "float6")


def _affine(dtype: str, tensor: Any, holder: Any) -> Coding:
    block = getattr(tensor, "block_size", None) or ()
    if isinstance(block, int):  # microscaling, whose scales are coded and reordered
        return Coding(dtype, symmetric=True, group_size=block, axis="inputs")
    scale, zero_point = (
        blocks_of(getattr(holder, n, None), tensor.shape, block) for n in ("scale", "zero_point")
    )
    if scale is not None:
        return Coding(dtype, scale, zero_point, symmetric=zero_point is None or not zero_point.any())
    if not block:
        return Coding(dtype)
    symmetric = False if hasattr(holder, "scale_and_zero") else None
    return Coding(
        dtype, symmetric=symmetric, group_size=math.prod(block), axis="inputs" if block[0] == 1 else None
    )


def _nf4(tensor: Any) -> Coding:
    peaks = tensor.dequantize_scalers(
        tensor.quantized_scalers, tensor.quantization_factor, tensor.scaler_block_size
    )
    return Coding(
        "nf4", runs_of(peaks, tensor.shape), symmetric=True, group_size=tensor.block_size, axis="inputs"
    )


def _pre_scale(tensor: Any) -> Tensor | None:
    scale: Tensor | None = getattr(tensor, "act_pre_scale", None)
    return None if scale is None else scale.detach().float().reshape(1, -1)

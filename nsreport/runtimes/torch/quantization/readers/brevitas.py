"""Brevitas, whose layers hold a proxy for each tensor. A proxy gives the values with their scale."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from torch import Tensor

from nsreport.graph.ops import Grid
from nsreport.graph.weights import Coding, StoredWeight, bytes_in
from nsreport.runtimes.torch.quantization.readers.reader import (
    ModuleParts,
    Reader,
    class_names,
    float_grid,
    integer_grid,
    layer_kind,
    runs_of,
    static_scale,
)

_KINDS = {
    "QuantIdentity": "quantize",
    "QuantReLU": "relu",
    "QuantSigmoid": "sigmoid",
    "QuantTanh": "tanh",
    "QuantHardTanh": "hardtanh",
    "QuantHardSwish": "hardswish",
    "QuantEltwiseAdd": "add",
    "QuantCat": "cat",
}


class Brevitas(Reader):
    flow, package = "brevitas", "brevitas"

    def kind(self, module: Any) -> str | None:
        kind = layer_kind(module) or next(
            (_KINDS[name] for name in class_names(module) & _KINDS.keys()), None
        )
        return "identity" if kind == "quantize" and not module.act_quant.is_quant_enabled else kind

    def read(self, module: Any, inputs: Sequence[Tensor], output: Tensor) -> ModuleParts:
        last = getattr(module, "act_quant", None) or getattr(module, "output_quant", None)
        input_grid = _grid(getattr(module, "input_quant", None), inputs[0]) if inputs else None
        weight = _weight(module, inputs) if hasattr(module, "weight_quant") else None
        return ModuleParts(weight, input_grid, _grid(last, output))


def _dtype(quantized: Any) -> str:
    if not hasattr(quantized, "mantissa_bit_width"):
        return f"{'' if quantized.signed else 'u'}int{int(quantized.bit_width)}"
    exponent, mantissa = int(quantized.exponent_bit_width), int(quantized.mantissa_bit_width)
    name = f"float{1 + exponent + mantissa}_e{exponent}m{mantissa}"
    return name + "fn" * (name == "float8_e4m3")


def _weight(module: Any, inputs: Sequence[Tensor]) -> StoredWeight:
    needs_input = getattr(module.weight_quant, "requires_quant_input", False)
    arguments = [module.input_quant(inputs[0])] if needs_input else []
    weight, quantized = module.weight, module.quant_weight(*arguments)
    if isinstance(quantized, Tensor):
        return StoredWeight("", weight, None)
    coding = Coding(_dtype(quantized), symmetric=not quantized.zero_point.any())
    if not hasattr(quantized, "group_size"):
        scale, zero_point = (each.detach().float() for each in (quantized.scale, quantized.zero_point))
        coding = replace(coding, scale=scale, zero_point=zero_point)
    elif weight.ndim == 2 and quantized.group_dim in (1, -1):
        scale, zero_point = (
            runs_of(each, weight.shape) for each in (quantized.scale_, quantized.zero_point_)
        )
        coding = replace(coding, scale=scale, zero_point=zero_point, group_size=quantized.group_size)
    else:
        coding = replace(coding, group_size=quantized.group_size, scale_bytes=bytes_in(quantized.scale_))
    return StoredWeight(
        "", weight, coding, decode=lambda: module.quant_weight(*arguments).value, held=bytes_in(weight)
    )


def _grid(proxy: Any, values: Tensor) -> Grid | None:
    if proxy is None or not proxy.is_quant_enabled:
        return None
    quantized = proxy(values)
    if hasattr(quantized, "group_size"):
        fields = {"group_size": quantized.group_size}
    elif any(name.startswith("Dynamic") for name in class_names(proxy)):
        fields = {"per_token": quantized.scale.numel() > 1}
    else:
        fields = static_scale(quantized.scale, quantized.zero_point)
    if hasattr(quantized, "mantissa_bit_width"):
        return float_grid(_dtype(quantized), **fields)
    return integer_grid(int(quantized.bit_width), signed=quantized.signed, **fields)

"""compressed-tensors, which llm-compressor writes. It patches the `forward` of torch's own layers."""

import math
from collections.abc import Sequence
from functools import partial
from importlib import import_module
from typing import Any

from torch import Tensor

from nsreport.graph.ops import Grid
from nsreport.graph.weights import UNKNOWN, Coding, StoredWeight, bytes_in
from nsreport.runtimes.torch.quantization.readers.reader import (
    ModuleParts,
    Reader,
    blocks_of,
    float_grid,
    integer_grid,
    layer_kind,
    runs_of,
    static_scale,
)

_FLOATS = {4: "float4_e2m1", 6: "float6_e2m3", 8: "float8_e4m3fn"}


class CompressedTensors(Reader):
    flow, mark = "compressed-tensors", "quantization_scheme"

    def settle(self, module: Any) -> None:
        """A packed model unpacks itself in a hook, which replaces its parameters."""
        if handle := vars(module).get("ct_decompress_hook"):
            module._forward_pre_hooks[handle.id](module, ())

    def kind(self, module: Any) -> str | None:
        is_on = getattr(module, "quantization_enabled", True) and module.quantization_scheme is not None
        return layer_kind(module) if is_on else None

    def read(self, module: Any, inputs: Sequence[Tensor], output: Tensor) -> ModuleParts:
        scheme = module.quantization_scheme
        return ModuleParts(
            _weight(module, scheme.weights),
            _grid(module, "input", scheme.input_activations),
            _grid(module, "output", scheme.output_activations),
        )


def _dtype(settings: Any) -> str:
    if settings.type == "int":
        return f"int{settings.num_bits}"
    return _FLOATS.get(settings.num_bits, UNKNOWN) if settings.type == "float" else UNKNOWN


def _weight(module: Any, settings: Any) -> StoredWeight:
    weight = module.weight
    if settings is None:
        return StoredWeight("", weight, None)
    stored = [getattr(module, f"weight_{name}", None) for name in ("scale", "zero_point", "global_scale")]
    block = settings.block_structure
    scale, zero_point = (
        blocks_of(each, weight.shape, block) if block else runs_of(each, weight.shape) for each in stored[:2]
    )
    if scale is not None and stored[2] is not None:
        scale = scale / stored[2].detach().float()
    if getattr(module, "weight_g_idx", None) is not None or _dtype(settings) == UNKNOWN:
        scale = None  # a group's columns are not neighbours, or a step is not a scale
    coding = Coding(
        _dtype(settings),
        scale,
        None if settings.symmetric else zero_point,
        symmetric=settings.symmetric,
        narrowed_bits=settings.num_bits,
        scale_bytes=bytes_in(stored[0], None if settings.symmetric else stored[1]),
        group_size=math.prod(block) if block else settings.group_size,
        axis=None if block else "inputs",
    )
    quantize = import_module("compressed_tensors.quantization.lifecycle.forward").forward_quantize
    decode = partial(quantize, module, weight.data, "weight", settings)
    return StoredWeight("", weight, coding, decode=decode, held=bytes_in(weight, *stored))


def _grid(module: Any, side: str, settings: Any) -> Grid | None:
    if settings is None:
        return None
    if settings.dynamic:
        fields = {"per_token": settings.strategy != "tensor", "group_size": settings.group_size}
    else:
        fields = static_scale(getattr(module, f"{side}_scale"), getattr(module, f"{side}_zero_point", None))
    if settings.type == "int":
        return integer_grid(settings.num_bits, **fields)
    return float_grid(_dtype(settings), **fields)

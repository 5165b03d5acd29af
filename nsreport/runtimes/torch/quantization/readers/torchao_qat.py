"""torchao's quantization-aware training, whose layers hold a fake quantizer for each tensor."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from nsreport.graph.tensors import dtype_name
from nsreport.graph.weights import Coding
from nsreport.runtimes.torch.quantization.readers.reader import (
    ModuleParts,
    Reader,
    class_names,
    float_grid,
    integer_grid,
    runs_of,
)


class TorchaoQat(Reader):
    flow, package = "torchao-qat", "torchao.quantization.qat"
    caching_classes = ("FakeQuantizerBase", "FakeQuantizer")

    def kind(self, module: Any) -> str | None:
        if not class_names(module) & {"FakeQuantizerBase", "FakeQuantizer"}:
            return None
        return "quantize" if module.enabled else "identity"

    def read(self, module: Any, inputs: Sequence[Tensor], output: Tensor) -> ModuleParts:
        if not module.enabled:
            return ModuleParts()
        dtype, granularity = _dtype(module.config), module.config.granularity
        fields = {
            "per_token": type(granularity).__name__ != "PerTensor",
            "group_size": getattr(granularity, "group_size", None),
        }
        if "float" in dtype:
            return ModuleParts(grid=float_grid(dtype, **fields))
        return ModuleParts(grid=integer_grid(Coding(dtype).bits or 8, signed=dtype[0] != "u", **fields))

    def coding(self, quantizer: Any, weight: Tensor) -> Coding | None:
        config = quantizer.config
        if getattr(quantizer, "scale", None) is not None:
            scale, zero_point = (
                runs_of(each, weight.shape) for each in (quantizer.scale, quantizer.zero_point)
            )
            return Coding(_dtype(config), scale, zero_point, symmetric=config.is_symmetric)
        if not hasattr(config, "granularity"):
            is_symmetric = "float8" in dtype_name(config.activation_dtype)
            scale_bytes = 4 * weight.numel() // config.group_size
            return Coding("int4", None, None, is_symmetric, None, scale_bytes, config.group_size, "inputs")
        rows = (
            weight.detach()
            .float()
            .reshape(len(weight) if type(config.granularity).__name__ == "PerRow" else 1, -1)
        )
        return Coding(_dtype(config), rows.abs().amax(1, keepdim=True) / float_grid(_dtype(config)).quant_max)


def _dtype(config: Any) -> str:
    return dtype_name(config.dtype).lower()

"""optimum-quanto. Its layers quantize their activations in hooks, and pass them on as tensor subclasses."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from torch import Tensor, nn

from nsreport.graph.ops import Grid
from nsreport.graph.tensors import dtype_name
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


class Quanto(Reader):
    flow, package = "quanto", "optimum.quanto"

    def kind(self, module: Any) -> str | None:
        return "layer_norm" if isinstance(module, nn.LayerNorm) else layer_kind(module)

    def read(self, module: Any, inputs: Sequence[Tensor], output: Tensor) -> ModuleParts:
        weight = self.weight(module.qweight)
        if module.weight is not None:
            weight = weight or StoredWeight("", module.weight, None)
            weight = replace(weight, tensor=module.weight, held=bytes_in(module.weight))
        quantizes_input = "input" in module._quantize_hooks and not any(map(self.grid, inputs))
        input_grid = _grid(module.activation_qtype, module.input_scale) if quantizes_input else None
        return ModuleParts(weight, input_grid, self.grid(output))

    def weight(self, tensor: Any) -> StoredWeight | None:
        if not class_names(tensor) & {"WeightQBytesTensor", "WeightQBitsTensor"}:
            return None
        if "TinyGemmWeightQBitsTensor" in class_names(tensor):
            return _kernel_weight(tensor)
        scale, shift = tensor._scale.detach().float(), getattr(tensor, "_shift", None)
        dtype, size = dtype_name(tensor.qtype.name), bytes_in(tensor)
        if shift is None:
            coding = Coding(dtype, scale, symmetric=True, scale_bytes=bytes_in(tensor._scale))
            return StoredWeight("", tensor, coding, integers=tensor._data, held=size)
        coding = Coding(dtype, symmetric=False, scale_bytes=bytes_in(tensor._scale, shift))
        if tensor.axis == 0:
            zero_point = shift / scale if shift.is_floating_point() else shift
            coding = replace(
                coding, scale=runs_of(scale, tensor.shape), zero_point=runs_of(zero_point, tensor.shape)
            )
        return StoredWeight("", tensor, coding, decode=tensor.dequantize, held=size)

    def grid(self, activation: Any) -> Grid | None:
        is_quantized = "ActivationQBytesTensor" in class_names(activation)
        return _grid(activation.qtype, activation._scale) if is_quantized else None


def _kernel_weight(tensor: Any) -> StoredWeight:
    """bfloat16 layers keep int4 as torch's kernel takes it: a weight is `(integer - 8) * scale + middle`."""
    scale, middle = tensor._scale_shift.detach().float().permute(2, 1, 0)
    zero_point = 8 - (middle / scale).nan_to_num(0, 0, 0)
    dtype, scale_bytes = dtype_name(tensor.qtype.name), bytes_in(tensor._scale_shift)

    def decode() -> Tensor:
        # quanto's own `dequantize` rounds the shifts again, which the kernel does not.
        groups: Tensor = tensor._data.unpack().float().reshape(*scale.shape, -1)
        return groups.sub_(8).mul_(scale[..., None]).add_(middle[..., None]).flatten(1)

    coding = Coding(dtype, scale, zero_point, symmetric=False, scale_bytes=scale_bytes)
    return StoredWeight("", tensor, coding, decode=decode, held=bytes_in(tensor))


def _grid(qtype: Any, scale: Tensor) -> Grid:
    if qtype.is_floating_point:
        return float_grid(dtype_name(qtype.dtype), **static_scale(scale))
    return integer_grid(qtype.bits, **static_scale(scale))

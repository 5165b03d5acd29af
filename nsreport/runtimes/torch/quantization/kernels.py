"""Holds an integer kernel against exact arithmetic on the same operands."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from nsreport.graph.calls import Call
from nsreport.graph.differences import energy
from nsreport.runtimes.torch.quantization.stored import unpack
from nsreport.runtimes.torch.tracing.arguments import bind

_INT16_MAX = 2**15 - 1


def kernel_error(call: Call, result: Any) -> float:
    """The energy of the differences beyond rounding. A few samples may have nearly all of it."""
    if not call.name.startswith("quantized.") or "transpose" in call.name or "fp16" in call.name:
        return 0
    if call.kinds[0] not in ("conv", "linear") or call.kinds[1:] not in ((), ("relu",)):
        return 0
    operand, packed = call.args[:2]
    if not operand.is_quantized:
        if bind(call.function, call.args, call.kwargs)[0].get("reduce_range") or not operand.numel():
            return 0
        operand = torch.quantize_per_tensor_dynamic(operand, torch.quint8, False)
    if operand.ndim < 2 or not operand.numel():
        return 0
    actual = result
    # Without VNNI, two products of an input and a weight are summed in 16 bits.
    if 2 * int(operand.int_repr().max()) * 128 <= _INT16_MAX:
        return 0
    exact = _exact(call, operand.dequantize(), packed)
    exact = exact.relu_() if call.kinds[1:] else exact
    if actual.is_quantized:
        tolerance = 1.5 * actual.q_scale()
        exact = torch.quantize_per_tensor(
            exact, actual.q_scale(), actual.q_zero_point(), actual.dtype
        ).dequantize()
        actual = actual.dequantize()
    else:
        tolerance = float(exact.abs().max()) / 255
    difference = (actual - exact).nan_to_num_(0, 0, 0)
    return energy(difference.masked_fill_(difference.abs() < tolerance, 0))


def _exact(call: Call, values: Tensor, packed: Any) -> Tensor:
    (weight,), biases = unpack(packed)
    weight, bias = weight.dequantize(), next(iter(biases), None)
    if call.kinds[0] == "linear":
        return F.linear(values, weight, bias)
    is_1d = "conv1d" in call.name  # packed as a 2-D convolution of height one
    convolve = F.conv3d if weight.ndim == 5 else F.conv2d
    geometry = packed.stride(), packed.padding(), packed.dilation(), packed.groups()
    exact = convolve(values.unsqueeze(-2) if is_1d else values, weight, bias, *geometry)
    return exact.squeeze(-2) if is_1d else exact

"""bitsandbytes: NF4 and FP4 in blocks, and LLM.int8()."""

from collections.abc import Sequence
from functools import partial
from importlib import import_module
from typing import Any

import torch
from torch import Tensor, nn

from nsreport.graph.weights import Coding, StoredWeight, bytes_in, probe_linear
from nsreport.runtimes.torch.quantization.readers.reader import (
    ModuleParts,
    Reader,
    class_names,
    integer_grid,
    layer_kind,
    runs_of,
)

_FOUR_BITS, _EIGHT_BITS = {"Linear4bit", "Embedding4bit"}, {"Linear8bitLt", "Embedding8bit"}


class BitsAndBytes(Reader):
    flow, package = "bitsandbytes", "bitsandbytes"
    caching_classes = ("Linear4bit", "Linear8bitLt")

    def kind(self, module: Any) -> str | None:
        return layer_kind(module) if class_names(module) & (_FOUR_BITS | _EIGHT_BITS) else None

    def read(self, module: Any, inputs: Sequence[Tensor], output: Tensor) -> ModuleParts:
        if class_names(module) & _FOUR_BITS:
            return ModuleParts(_four_bits(module))
        if isinstance(module, nn.Embedding):
            return ModuleParts(_eight_bits(module.weight, module.weight.SCB))  # type: ignore[attr-defined]
        input_grid = integer_grid(8, per_token=True, spares_outliers=module.state.threshold > 0)
        return ModuleParts(_eight_bits(module.weight, module.state.SCB), input_grid)


def _four_bits(module: Any) -> StoredWeight:
    functional, packed, state = (
        import_module("bitsandbytes.functional"),
        module.weight,
        module.weight.quant_state,
    )
    peaks, scale_bytes = state.absmax, bytes_in(state.absmax)
    if state.nested:
        peaks = functional.dequantize_blockwise(state.absmax, state.state2) + state.offset
        scale_bytes += bytes_in(state.state2.absmax)
    decode = partial(functional.dequantize_4bit, packed.data, state)
    if getattr(state, "packing_format_for_cpu", False):  # reordered for AVX-512 on the first call
        peaks, decode = peaks.T, partial(probe_linear, module, state.shape[1], torch.float32)
    coding = Coding(
        state.quant_type,
        runs_of(peaks, state.shape),
        symmetric=True,
        scale_bytes=scale_bytes,
        group_size=state.blocksize,
        axis="inputs",
    )
    return StoredWeight("", packed, coding, decode=decode, unpacked_shape=tuple(state.shape))


def _eight_bits(stored: Tensor, peaks: Tensor) -> StoredWeight:
    if not stored.is_floating_point():
        return StoredWeight(
            "", stored, Coding("int8", peaks.float().reshape(-1, 1) / 127), integers=stored.data
        )
    # With `has_fp16_weights`, each call quantizes them.
    scale = stored.data.half().abs().amax(1, keepdim=True).float() / 127

    def decode() -> Tensor:
        return (stored.data.half() / scale).nan_to_num_(0).round_().mul_(scale)

    return StoredWeight("", stored, Coding("int8", scale), decode=decode, held=bytes_in(stored))

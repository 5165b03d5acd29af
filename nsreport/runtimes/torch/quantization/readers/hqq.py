"""Half-quadratic quantization: `HQQLinear`, from 1 to 8 bits."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from torch import Tensor

from nsreport.graph.weights import Coding, StoredWeight, bytes_in
from nsreport.runtimes.torch.quantization.readers.reader import ModuleParts, Reader, class_names, runs_of


class Hqq(Reader):
    flow, package = "hqq", "hqq"

    def kind(self, module: Any) -> str | None:
        return "linear" if "HQQLinear" in class_names(module) else None

    def read(self, module: Any, inputs: Sequence[Tensor], output: Tensor) -> ModuleParts:
        meta = module.meta
        shape, along_inputs = tuple(meta["shape"]), meta["axis"] == 1
        coding = Coding(
            f"uint{math.ceil(meta['nbits'])}",
            symmetric=False,
            scale_bytes=bytes_in(*(value for value in meta.values() if isinstance(value, Tensor))),
            group_size=meta["group_size"] or shape[along_inputs],
            axis="inputs" if along_inputs else "outputs",
        )
        scale, zero_point = meta.get("scale"), meta.get("zero")
        # Along the outputs, a group's rows are not neighbours.
        if scale is not None and zero_point is not None and (along_inputs or scale.numel() == 1):
            coding = replace(coding, scale=runs_of(scale, shape), zero_point=runs_of(zero_point, shape))
        held = bytes_in(module.W_q) + (coding.scale_bytes or 0)
        return ModuleParts(
            StoredWeight("", module.W_q, coding, decode=module.dequantize, unpacked_shape=shape, held=held)
        )

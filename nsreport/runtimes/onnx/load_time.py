"""Finds float weights that ONNX Runtime quantizes by itself when it loads the file.

Its optimiser does that to a layer between two quantize steps, even if the quantizer excluded it.
"""

from collections.abc import Mapping
from typing import Any

import torch

from nsreport.graph.differences import compare
from nsreport.matching.layers import Pair
from nsreport.matching.wiring import Wiring
from nsreport.runtimes.onnx.graph.lifting import FileGraph
from nsreport.wording import listed

# Float arithmetic in another order leaves less of the signal than this as error.
_FLOAT_NOISE = 1e-9


def is_quantized_on_load(pair: Pair, wiring: Wiring, file: FileGraph, arrays: Mapping[str, Any]) -> bool:
    """Releases differ in when they do it, so this one is asked. `arrays` are from the unoptimised file."""
    op = next(iter(pair.candidate.ops), None)
    if (
        op is None
        or op.kind not in ("conv", "linear")
        or op.quantized_weights
        or op.result.dtype != "float32"
    ):
        return False
    readers = wiring.readers(op, ("relu", "clamp", "identity"))
    step = next((reader for reader in readers if reader.kind == "quantize"), None)
    before = wiring.ops[op.operands[0].producer] if op.operands else op
    if step is None or before.kind != "dequantize":
        return False
    source = file.inputs_of(before)[0]
    outputs = [file.outputs_of(each)[0] for each in (op, step)]
    if not all(name in arrays for name in (source, *outputs)):
        return False
    given = {source: arrays[source]}
    optimised = file.builder.part(file.builder.nodes, given, outputs, optimised=True).run(None, given)[0]
    sums = compare(torch.from_numpy(arrays[outputs[0]]), torch.from_numpy(optimised))
    return sums.error > _FLOAT_NOISE * sums.signal


def note_on(names: list[str]) -> str:
    return (
        f"The file keeps the weights of {listed(names)} in float, and ONNX Runtime quantizes them when it "
        "loads it, because they lie between two quantize steps. To keep them in float, exclude the layer "
        'before or after each too, or give the session `disabled_optimizers=["WeightBiasQuantization"]`.'
    )

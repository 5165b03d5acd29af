"""The demo's small classifier, quantized with PT2E and lowered to ExecuTorch's XNNPACK backend."""

from functools import cache

import torch
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.backends.xnnpack.quantizer import xnnpack_quantizer
from executorch.exir import to_edge_transform_and_lower
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

from nsreport.demo.models import float_model, textures

CALIBRATION = textures(256, seed=1)[0].split(16)
EXAMPLE = (CALIBRATION[0],)


@cache
def int8_model():
    """The twin: it runs in PyTorch, so its layers can be watched."""
    settings = xnnpack_quantizer.get_symmetric_quantization_config(is_per_channel=True)
    quantizer = xnnpack_quantizer.XNNPACKQuantizer().set_global(settings)
    prepared = prepare_pt2e(torch.export.export(float_model(), EXAMPLE).module(), quantizer)
    for batch in CALIBRATION:
        prepared(batch)
    return convert_pt2e(prepared)


def program():
    """What ships. The path of a `.pte` file would do as well."""
    exported = torch.export.export(int8_model(), EXAMPLE)
    return to_edge_transform_and_lower(exported, partitioner=[XnnpackPartitioner()]).to_executorch()

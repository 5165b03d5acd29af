"""The demo's small classifier, exported to ONNX and quantized statically by ONNX Runtime."""

import os
import tempfile
from functools import cache
from pathlib import Path

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

import onnx
import torch
from onnxruntime.quantization import CalibrationDataReader, quantize_static

import nsreport
from nsreport.demo.models import float_model, textures

CALIBRATION = textures(256, seed=1)[0].split(16)


class Reader(CalibrationDataReader):
    def __init__(self):
        self.feeds = ({"images": batch.numpy()} for batch in CALIBRATION)

    def get_next(self):
        return next(self.feeds, None)


@cache
def exported():
    shapes = ({0: torch.export.Dim("batch")},)
    program = torch.onnx.export(
        float_model(),
        CALIBRATION[:1],
        input_names=["images"],
        dynamic_shapes=shapes,
        dynamo=True,
        verbose=False,
    )
    return program.model_proto


def int8_model(keep_float=()):
    """Returns a `ModelProto`. The path of a file would do as well."""
    excluded = nsreport.keep_float_nodes(float_model(), exported(), CALIBRATION[0], keep_float)
    with tempfile.TemporaryDirectory() as folder:
        source, target = Path(folder, "float.onnx"), Path(folder, "int8.onnx")
        onnx.save(exported(), source)
        # Seven-bit weights cannot overflow on a CPU without VNNI.
        quantize_static(
            source, target, Reader(), per_channel=True, reduce_range=True, nodes_to_exclude=excluded
        )
        return onnx.load(target)

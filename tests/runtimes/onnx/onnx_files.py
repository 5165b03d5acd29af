"""Files made by ONNX Runtime's own tools, faults to plant in them, and plain sessions' values."""

import os

import numpy as np
import pytest
import torch

from tests.runtimes.exportable import IMAGES, ROWS, TOKENS, Attention, Block, Text, Vision, built, mlp, noise  # noqa: F401

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
onnx = pytest.importorskip("onnx")
onnxruntime = pytest.importorskip("onnxruntime")
quantization = pytest.importorskip("onnxruntime.quantization")
IS_OLD_RUNTIME = tuple(map(int, onnxruntime.__version__.split(".")[:2])) < (1, 24)


def export(model, batch, file, names=("x",), **options):
    settings = {"dynamo": False, "dynamic_axes": {name: {0: "batch"} for name in names}} | options
    arguments = batch if isinstance(batch, tuple) else (batch,)
    torch.onnx.export(model, arguments, file, input_names=list(names), verbose=False, **settings)
    return file


def static(source, file, batches, **options):
    """Seven-bit weights give the same figures with and without VNNI."""
    feeds = iter([{"x": batch.numpy()} for batch in batches])

    class Reader(quantization.CalibrationDataReader):
        def get_next(self):
            return next(feeds, None)

    quantization.quantize_static(
        source, file, Reader(), **{"per_channel": True, "reduce_range": True} | options
    )
    return file


def qoperator(source, file, batches, **options):
    form = {
        "quant_format": quantization.QuantFormat.QOperator,
        "activation_type": quantization.QuantType.QUInt8,
    }
    return static(source, file, batches, **form | options)


def dynamic(source, file, batches, **options):
    if IS_OLD_RUNTIME and any(node.op_type == "Conv" for node in onnx.load(source).graph.node):
        pytest.skip("this ONNX Runtime has no ConvInteger kernel for signed weights")
    quantization.quantize_dynamic(source, file, **{"per_channel": True, "reduce_range": True} | options)
    return file


def blocks(source, file, batches, **options):
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    if IS_OLD_RUNTIME and "bits" in options:
        pytest.skip("this ONNX Runtime's quantizer takes no `bits`")
    quantizer = MatMulNBitsQuantizer(onnx.load(source), **{"block_size": 16} | options)
    quantizer.process()
    quantizer.model.save_model_to_file(str(file))
    return file


def float16(source, file, batches, **options):
    from onnxruntime.transformers.float16 import convert_float_to_float16

    onnx.save(convert_float_to_float16(onnx.load(source), **options), file)
    return file


def scrambled(file):
    """No name of a node, a tensor or a weight says anything, and the nodes are stored backwards."""
    model = file if isinstance(file, onnx.ModelProto) else onnx.load(file)
    model = onnx.ModelProto.FromString(model.SerializeToString())
    graph, names = model.graph, {"": "", "x": "x"}
    nodes = list(graph.node)[::-1]
    for node in nodes:
        node.ClearField("name")
        for held in (node.input, node.output):
            held[:] = [names.setdefault(name, f"t{len(names)}") for name in held]
    for each in (*graph.initializer, *graph.output, *graph.value_info):
        each.name = names.setdefault(each.name, f"t{len(names)}")
    graph.ClearField("node")
    graph.node.extend(nodes)
    return model


def node_of(model, name):
    return next(node for node in model.graph.node if node.name in (name, f"{name}_quant"))


def initializer(model, name):
    """Through the DequantizeLinear that makes this tensor, if there is one."""
    name = next((node.input[0] for node in model.graph.node if name in node.output), name)
    return next(tensor for tensor in model.graph.initializer if tensor.name == name)


def weight_of(model, name):
    node = node_of(model, name)
    return initializer(model, node.input[3 if node.op_type.startswith(("QLinear", "QGemm")) else 1])


def output_scale_of(model, name):
    node = node_of(model, name)
    if node.op_type.startswith("QLinear"):
        return initializer(model, node.input[6])
    return initializer(
        model, next(step for step in model.graph.node if node.output[0] in step.input).input[1]
    )


def edit(tensor, change):
    values = onnx.numpy_helper.to_array(tensor)
    tensor.CopyFrom(onnx.numpy_helper.from_array(np.asarray(change(values), values.dtype), tensor.name))


def values(model, batches, tensor=None):
    """The first output, or an inner tensor, from a session with default options."""
    copy = onnx.ModelProto()
    copy.CopyFrom(model if isinstance(model, onnx.ModelProto) else onnx.load(model))
    if tensor:
        copy.graph.output.insert(0, onnx.ValueInfoProto(name=tensor))
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = (
        torch.get_num_threads()
    )  # an LSTM chooses a scale for each thread's samples
    session = onnxruntime.InferenceSession(copy.SerializeToString(), options)
    halves = session.get_inputs()[0].type == "tensor(float16)"
    return [
        torch.from_numpy(session.run(None, {"x": (x.half() if halves else x).numpy()})[0]) for x in batches
    ]

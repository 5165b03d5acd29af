"""Files made by ONNX Runtime's own tools, faults to plant in them, and plain sessions' values."""

import os

import numpy as np
import pytest
import torch
from torch import nn

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
onnx = pytest.importorskip("onnx")
onnxruntime = pytest.importorskip("onnxruntime")
quantization = pytest.importorskip("onnxruntime.quantization")
IS_OLD_RUNTIME = tuple(map(int, onnxruntime.__version__.split(".")[:2])) < (1, 24)


class Block(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.conv1, self.bn1 = nn.Conv2d(width, width, 3, padding=1, bias=False), nn.BatchNorm2d(width)
        self.conv2, self.bn2 = nn.Conv2d(width, width, 3, padding=1, bias=False), nn.BatchNorm2d(width)
        self.relu = nn.ReLU(inplace=True)

    def forward(self, x):
        y = self.bn2(self.conv2(self.relu(self.bn1(self.conv1(x)))))
        y += x
        return self.relu(y)


class Vision(nn.Module):
    """Residual blocks of one shape, a depthwise and a transposed convolution, and two like branches."""

    def __init__(self):
        super().__init__()
        self.stem, self.pool = nn.Conv2d(3, 8, 3, padding=1), nn.MaxPool2d(2)
        self.first, self.second = Block(8), Block(8)
        self.depthwise, self.six = nn.Conv2d(8, 8, 3, padding=1, groups=8), nn.ReLU6()
        self.left, self.right, self.silu = nn.Conv2d(8, 6, 1), nn.Conv2d(8, 6, 1), nn.SiLU()
        self.up, self.head = nn.ConvTranspose2d(12, 8, 2, 2), nn.Linear(8 * 16, 10)

    def forward(self, x):
        x = self.six(self.depthwise(self.second(self.first(self.pool(self.stem(x).relu())))))
        x = self.up(torch.cat([self.silu(self.left(x)), self.right(x)], 1))
        return self.head(nn.functional.avg_pool2d(x, 2).flatten(1))


class Attention(nn.Module):
    def __init__(self, is_causal=False):
        super().__init__()
        self.mask = torch.full((6, 6), torch.finfo(torch.float32).min).triu(1) if is_causal else None
        self.query, self.key, self.value, self.out = (nn.Linear(32, 32) for _ in range(4))
        self.norm, self.expand, self.gelu = nn.LayerNorm(32), nn.Linear(32, 64), nn.GELU()
        self.contract = nn.Linear(64, 32)

    def forward(self, x):
        parts = (layer(x) for layer in (self.query, self.key, self.value))
        heads = [part.reshape(part.shape[0], -1, 4, 8).transpose(1, 2) for part in parts]
        mixed = nn.functional.scaled_dot_product_attention(*heads, self.mask).transpose(1, 2).flatten(2)
        x = self.norm(x + self.out(mixed))
        return x + self.contract(self.gelu(self.expand(x)))


class Text(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.block = nn.Embedding(50, 32), Attention()
        self.lstm = nn.LSTM(32, 16, 2, batch_first=True, bidirectional=True)
        self.gru, self.head = nn.GRU(32, 32, batch_first=True), nn.Linear(32, 8)

    def forward(self, x):
        return self.head(self.gru(self.lstm(self.block(self.embed(x)))[0])[0])


def built(make):
    """With weights that keep the signal alive, and norms that are not the identity."""
    torch.manual_seed(0)
    model = make()
    for module in model.modules():
        if isinstance(module, nn.Conv2d | nn.Linear):
            nn.init.kaiming_normal_(module.weight, nonlinearity="linear")
        if isinstance(module, nn.BatchNorm2d | nn.LayerNorm):
            nn.init.uniform_(module.weight, 0.5, 2)
            nn.init.normal_(module.bias, std=0.2)
    return model.eval()


def mlp():
    names = ("fc1", "act1", "fc2", "act2", "fc3")
    layers = nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 32)
    model = nn.Sequential()
    for name, layer in zip(names, layers, strict=True):
        model.add_module(name, layer)
    return model


def noise(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


IMAGES, ROWS = list(noise(12, 3, 8, 8).split(6)), list(noise(64, 64).split(32))
TOKENS = list(torch.randint(50, (12, 6), generator=torch.Generator().manual_seed(0)).split(6))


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

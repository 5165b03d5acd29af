"""The table of ONNX's operators and ONNX Runtime's own: their kinds, and where their scales are."""

from onnx import NodeProto

from nsreport.runtimes.graphs.lifting import kind_in
from nsreport.runtimes.onnx.graph.nodes import attribute, input_at

_OPERATORS = {
    "conv": "Conv ConvTranspose ConvInteger",
    "matmul": "MatMul Gemm QGemm MatMulInteger MatMulIntegerToFloat DynamicQuantizeMatMul FusedMatMul "
    "MatMulNBits MatMulBnb4",
    "lstm": "LSTM DynamicQuantizeLSTM",
    "gru": "GRU",
    "rnn": "RNN",
    "attention": "Attention QAttention MultiHeadAttention GroupQueryAttention",
    "batch_norm": "BatchNormalization",
    "layer_norm": "LayerNormalization",
    "instance_norm": "InstanceNormalization",
    "group_norm": "GroupNormalization GroupNorm",
    "rms_norm": "RMSNormalization SimplifiedLayerNormalization",
    "prelu": "PRelu",
    "gelu": "Gelu FastGelu",
    "hardswish": "HardSwish",
    "hardsigmoid": "HardSigmoid",
    "clamp": "Clip",
    "max_pool": "MaxPool GlobalMaxPool",
    "avg_pool": "AveragePool GlobalAveragePool",
    "mean": "ReduceMean",
    "sum": "ReduceSum",
    "maximum": "Max",
    "minimum": "Min",
    "interpolate": "Resize Upsample",
    "pixel_shuffle": "DepthToSpace",
    "cat": "Concat ConcatFromSequence",
    "scatter": "ScatterND ScatterElements",
    "identity": "Identity Cast CastLike Dropout",
    "reshape": "Reshape Squeeze Unsqueeze",
    "permute": "Transpose",
    "select": "Slice Split Gather GatherElements GatherND GatherBlockQuantized Expand Tile SplitToSequence "
    "SequenceAt",
    "quantize": "QuantizeLinear DynamicQuantizeLinear",
    "dequantize": "DequantizeLinear",
    # They read no values, as the choice of a scale is taken not to.
    "qparams": "Shape Size",
}
_BINARY = ("QLinearConv", "QLinearMatMul", "QLinearAdd", "QLinearMul")
_PADDINGS = {"edge": "replicate", "wrap": "circular"}

# A tensor of integers, its scale and its zero point.
Triple = tuple[str, str, str]


def kind_of(node: NodeProto) -> str:
    return kind_in(_OPERATORS, node.op_type.removeprefix("QLinear"))


def settings_of(node: NodeProto) -> dict[str, object]:
    """The attributes that `constants-differ` holds against the reference's arguments."""
    if node.op_type == "Pad":
        return {"mode": _PADDINGS.get(mode := attribute(node, "mode", "constant"), mode)}
    if node.op_type == "AveragePool" and any(attribute(node, "pads", ())):
        return {"count_include_pad": bool(attribute(node, "count_include_pad"))}
    if attribute(node, "training_mode"):
        return {"training": True}
    return {name: attribute(node, name) for name in ("epsilon", "alpha", "axis", "approximate")}


def coded_inputs(node: NodeProto) -> list[Triple]:
    if node.op_type in (*_BINARY, "QGemm"):
        starts = [0, 3]
    elif node.op_type == "QLinearConcat":
        starts = list(range(2, len(node.input), 3))
    elif node.op_type == "QLinearWhere":
        starts = [1, 4]
    else:
        starts = [0] if node.op_type.startswith(("QLinear", "DequantizeLinear")) else []
    return [(node.input[at], node.input[at + 1], input_at(node, at + 2)) for at in starts]


def coded_output(node: NodeProto) -> Triple | None:
    places = {"QuantizeLinear": 1, "QLinearConcat": 0, "QGemm": 7, "QLinearWhere": 7}
    at = places.get(node.op_type, 6 if node.op_type in _BINARY else 3)
    if not (node.op_type in places or node.op_type.startswith("QLinear")) or not input_at(node, at):
        return None
    return node.output[0], node.input[at], input_at(node, at + 1)


def weight_position(node: NodeProto) -> int:
    """Which input of a convolution or a product is the second factor."""
    return 3 if node.op_type.startswith(("QLinear", "QGemm")) else 1


def bias_of(node: NodeProto) -> str:
    places = {"Conv": 2, "ConvTranspose": 2, "Gemm": 2, "QLinearConv": 8, "QGemm": 6}
    places |= {"MatMulNBits": 5, "MatMulIntegerToFloat": 6, "DynamicQuantizeMatMul": 4}
    return input_at(node, places[node.op_type]) if node.op_type in places else ""

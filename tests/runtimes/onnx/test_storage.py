"""The types and the sizes that a report gives are those that the file stores."""

import numpy as np
import pytest
import torch
from pytest import approx
from torch import nn

from tests.oracle import layers, measured, outputs, sqnr
from tests.runtimes.onnx import onnx_files as files
from tests.runtimes.onnx.onnx_files import ROWS, TOKENS, onnx

node, KINDS = onnx.helper.make_node, onnx.TensorProto
pytestmark = pytest.mark.skipif(files.IS_OLD_RUNTIME, reason="this ONNX Runtime lacks some of these kernels")
# Each type's number, and its largest level.
TYPES = {
    "int4": (KINDS.INT4, 7),
    "uint4": (KINDS.UINT4, 15),
    "int8": (KINDS.INT8, 127),
    "uint8": (KINDS.UINT8, 255),
    "int16": (KINDS.INT16, 32767),
    "uint16": (KINDS.UINT16, 65535),
    "float8_e4m3fn": (KINDS.FLOAT8E4M3FN, 448),
    "float8_e4m3fnuz": (KINDS.FLOAT8E4M3FNUZ, 240),
    "float8_e5m2": (KINDS.FLOAT8E5M2, 57344),
    "float8_e5m2fnuz": (KINDS.FLOAT8E5M2FNUZ, 57344),
}
POSITIVE = [batch.abs() for batch in ROWS]


def file_of(nodes, constants, input_type=KINDS.FLOAT):
    ends = (
        [onnx.helper.make_tensor_value_info(*each, None)] for each in (("x", input_type), ("y", KINDS.FLOAT))
    )
    tensors = [
        each if isinstance(each, KINDS) else onnx.numpy_helper.from_array(np.asarray(each), name)
        for name, each in constants.items()
    ]
    opsets = [onnx.helper.make_opsetid(*each) for each in (("", 21), ("com.microsoft", 1))]
    return onnx.helper.make_model(
        onnx.helper.make_graph(nodes, "g", *ends, tensors), opset_imports=opsets, ir_version=10
    )


def stored_bytes(proto):
    """Shapes and axes are no weights."""
    weights = (each for each in proto.graph.initializer if each.data_type != KINDS.INT64)
    return sum(len(each.raw_data) or len(each.int32_data) for each in weights)


def stepped(place, dtype, has_zero_point):
    """A layer whose weight `w`, input `x` or `product` goes through this type. No number is negative."""
    model = files.built(lambda: nn.Sequential(nn.Linear(64, 32, bias=False)))
    weight = model[0].weight.data.abs_().T
    number, largest = TYPES[dtype]
    peak = {"w": weight, "x": torch.cat(POSITIVE), "product": torch.cat(POSITIVE) @ weight}[place].max()
    constants = {"w": weight.numpy(), "scale": (peak / largest).numpy()}
    if has_zero_point:
        constants["zero"] = onnx.helper.make_tensor("zero", number, [], [0])
    grid, named = list(constants)[1:], {} if has_zero_point else {"output_dtype": number}
    is_last = place == "product"
    nodes = [
        node("QuantizeLinear", [place, *grid], ["levels"], **named),
        node("DequantizeLinear", ["levels", *grid], ["y" if is_last else "real"]),
        node("MatMul", ["real" if each == place else each for each in "xw"], ["product" if is_last else "y"]),
    ]
    if is_last:  # only a quantized layer owns the step after it
        constants |= {
            "q": (weight / weight.max() * 60).round().char().numpy(),
            "s": (weight.max() / 60).numpy(),
        }
        del constants["w"]
        nodes.append(node("DequantizeLinear", ["q", "s"], ["w"]))
    return model, file_of(nodes, constants)


@pytest.mark.parametrize("has_zero_point", [False, True])
@pytest.mark.parametrize("place", ["w", "x", "product"])
@pytest.mark.parametrize("dtype", TYPES)
def test_a_step_has_its_type_and_all_the_error(dtype, place, has_zero_point):
    model, file = stepped(place, dtype, has_zero_point)
    result = measured(model, file, POSITIVE)
    settings = [layer.settings for layer in result.layers]
    found = [each.weight if place == "w" else each.output or each.input for each in settings]
    assert {each.dtype for each in found if each} == {dtype}
    expected = sqnr(outputs(model, POSITIVE), files.values(file, POSITIVE))
    assert result.layers[-1].cumulative_sqnr_db == approx(expected, abs=0.1)
    assert min(layer.local_sqnr_db for layer in result.layers) > 10
    assert sum(layer.share for layer in result.layers) == approx(1, abs=0.05)
    assert not result.doubts and "weights-differ" not in [each.cause for each in result.findings]


@pytest.mark.parametrize(
    ("dtype", "move"), [("int4", "Transpose"), ("float8_e4m3fn", "Identity"), ("int8", "Flatten")]
)
def test_levels_keep_their_type_on_the_way_to_their_reader(dtype, move):
    model, file = stepped("w", dtype, False)
    file.graph.node[0].output[0] = "first"
    file.graph.node.extend([node(move, ["first"], ["second"]), node(move, ["second"], ["levels"])])
    (layer,) = measured(model, file, POSITIVE).layers
    assert layer.settings.weight.dtype == dtype and layer.weights[0].sqnr_db > 15


@pytest.mark.parametrize("dtype", ["int8", "int4"])
def test_a_file_with_signed_levels_and_no_zero_point_agrees_with_itself(dtype):
    _, file = stepped("x", dtype, False)
    result = measured(file, file, ROWS)
    assert result.outputs[0].sqnr_db > 100
    assert all(layer.cumulative_sqnr_db > 100 for layer in result.layers)


class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.head = nn.Embedding(50, 64), nn.Linear(64, 50, bias=False)
        self.head.weight = self.embed.weight

    def forward(self, x):
        return self.head(self.embed(x))


def in_nibbles(levels):
    return levels[..., ::2] | levels[..., 1::2] << 4


def tied_blocks(weight, zero=None):
    blocks = weight.reshape(50, 2, 32)
    scales = np.abs(blocks).max(-1, keepdims=True) / 6
    levels = ((blocks / scales).round() + (zero or 8)).astype(np.uint8)
    constants = {"q": in_nibbles(levels), "shape": np.array([50, 32]), "s": scales[..., 0]}
    constants |= {"z": in_nibbles(np.full((50, 2), zero, np.uint8))} if zero else {}
    grid, settings = list(constants)[2:], {"domain": "com.microsoft", "bits": 4, "block_size": 32}
    return constants, [
        node("Reshape", ["q", "shape"], ["table"]),
        node("GatherBlockQuantized", ["table", "x", *grid], ["rows"], **settings),
        node("MatMulNBits", ["rows", "q", *grid], ["y"], K=64, N=50, **settings),
    ]


def tied_floats(weight):
    return {"w": weight.T}, [
        node("Transpose", ["w"], ["table"]),
        node("Gather", ["table", "x"], ["rows"]),
        node("MatMul", ["rows", "w"], ["y"]),
    ]


def tied_steps(weight):
    scale = np.float32(np.abs(weight).max() / 63)
    return {"q": (weight / scale).round().astype(np.int8), "s": scale}, [
        node("Gather", ["q", "x"], ["levels"]),
        node("DequantizeLinear", ["levels", "s"], ["rows"]),
        node("DequantizeLinear", ["q", "s"], ["table"]),
        node("Transpose", ["table"], ["w"]),
        node("MatMul", ["rows", "w"], ["y"]),
    ]


@pytest.mark.parametrize(
    "form", [tied_blocks, lambda weight: tied_blocks(weight, 7), tied_floats, tied_steps]
)
def test_a_table_that_is_also_the_head_counts_once(form):
    model = files.built(Tied)
    constants, nodes = form(model.embed.weight.detach().numpy())
    file = file_of(nodes, constants, KINDS.INT64)
    result = measured(model, file, TOKENS)
    assert result.coverage.weight_bytes == stored_bytes(
        file
    ) and not result.coverage.held_bytes > stored_bytes(file)
    assert min(layers(result)[name].weights[0].sqnr_db for name in ("embed", "head")) > 15
    assert "weights-differ" not in [each.cause for each in result.findings]


@pytest.mark.parametrize("is_symmetric", [True, False])
@pytest.mark.parametrize(("width", "axis"), [(64, 1), (40, 1), (64, 0)])
def test_a_table_and_a_matrix_in_blocks_have_the_file_s_size(tmp_path, is_symmetric, width, axis):
    model = files.built(lambda: nn.Sequential(nn.Embedding(64, width), nn.Linear(width, 8, bias=False)))
    options = {"op_types_to_quantize": ("Gather", "MatMul"), "quant_axes": (("Gather", axis), ("MatMul", 0))}
    source = files.export(model, TOKENS[0], tmp_path / "f.onnx")
    file = files.blocks(source, tmp_path / "q.onnx", TOKENS, is_symmetric=is_symmetric, **options)
    result = measured(model, file, TOKENS)
    assert result.coverage.weight_bytes == stored_bytes(onnx.load(file))
    table = result.layers[0]
    assert table.settings.weight.dtype == ("int4" if is_symmetric else "uint4")
    assert table.weights[0].sqnr_db > 15 and not result.findings
    if width == 64:
        assert (table.settings.weight.group_size, table.settings.weight.symmetric) == (16, is_symmetric)


def test_half_precision_scales_and_zero_points_count_as_they_are_stored():
    model = files.built(lambda: nn.Sequential(nn.Linear(64, 32, bias=False)))
    weight = model[0].weight.detach().numpy().T
    scales = (np.abs(weight).max(0) / 100).astype(np.float16)
    constants = {
        "q": (weight / scales + 128).round().astype(np.uint8),
        "s": scales,
        "z": np.full(32, 128, np.uint8),
    }
    nodes = [
        node("DequantizeLinear", list(constants), ["half"]),
        node("Cast", ["half"], ["w"], to=KINDS.FLOAT),
        node("MatMul", ["x", "w"], ["y"]),
    ]
    assert measured(model, file_of(nodes, constants), ROWS).coverage.weight_bytes == 64 * 32 + 32 * (2 + 1)

"""Healthy files: every layer pairs, with the figures of plain sessions and forward hooks."""

import numpy as np
import pytest
import torch
from pytest import approx
from torch import nn

from tests.flows import needs_recent_onnx_exporter
from tests.oracle import layers, measured, outputs, sqnr, tapped, total_share
from tests.runtimes.onnx import onnx_files as files
from tests.runtimes.onnx.onnx_files import onnx, onnxruntime

WEIGHTED = (nn.Conv2d, nn.ConvTranspose2d, nn.Linear, nn.Embedding, nn.LSTM, nn.GRU)


def weighted(model):
    return {name for name, module in model.named_modules() if isinstance(module, WEIGHTED)}


def check_healthy(model, file, batches, floor_db):
    result = measured(model, file, batches)
    found = layers(result)
    assert result.outputs[0].sqnr_db == approx(
        sqnr(outputs(model, batches), files.values(file, batches)), abs=0.01
    )
    assert all(min(weight.sqnr_db for weight in found[name].weights) > floor_db for name in weighted(model))
    assert all(layer.local_sqnr_db > floor_db for layer in result.layers)
    assert total_share(result) == approx(1, abs=0.1)
    assert not result.unmatched and not result.doubts
    assert {finding.cause for finding in result.findings} <= {"left-float", "per-tensor-weights"}
    return result


@pytest.mark.parametrize("name", ["vision", "text"])
@pytest.mark.parametrize(
    ("flow", "floor_db"), [("static", 20), ("qoperator", 20), ("dynamic", 20), ("float16", 50)]
)
def test_every_layer_pairs_although_no_name_says_anything(made, name, flow, floor_db):
    model, batches, file = made(name, flow)
    result = check_healthy(model, files.scrambled(file), batches, floor_db)
    assert result.flow == {"qoperator": "onnx-static"}.get(flow, f"onnx-{flow}")
    assert result.layers[-1].source.file.endswith("exportable.py")


@needs_recent_onnx_exporter
def test_the_exporter_that_uses_dynamo_and_keeps_its_weights_in_a_second_file(made, tmp_path):
    pytest.importorskip("onnxscript")
    model, batches, _ = made("vision")
    shapes = {"dynamic_axes": None, "dynamic_shapes": ({0: torch.export.Dim("batch")},)}
    source = files.export(model, batches[0], tmp_path / "float.onnx", dynamo=True, **shapes)
    file = files.static(source, tmp_path / "int8.onnx", batches, use_external_data_format=True)
    assert (tmp_path / "int8.onnx.data").exists()
    check_healthy(model, file, batches, 20)


@pytest.mark.parametrize("options", [{"is_symmetric": True}, {"is_symmetric": False}, {"bits": 8}])
def test_packed_weights_are_those_that_the_kernel_applies(tmp_path, options):
    model, units = files.built(lambda: nn.Linear(48, 16, bias=False)), [torch.eye(48)[None]]
    file = files.blocks(
        files.export(model, units[0], tmp_path / "f.onnx"), tmp_path / "q.onnx", units, **options
    )
    (layer,) = measured(model, file, units).layers
    assert layer.weights[0].sqnr_db == approx(sqnr([model.weight.T], files.values(file, units)), abs=0.01)
    assert (layer.settings.weight.bits, layer.settings.weight.group_size) == (options.get("bits", 4), 16)


def test_a_layers_figures_are_those_of_its_tensor_after_the_step_that_took_its_relu(made):
    model, batches, file = made("vision", "static")
    proto = onnx.load(file)
    before, after = (
        files.values(proto, batches, files.node_of(proto, f"/first/{conv}/Conv").input[0])
        for conv in ("conv1", "conv2")
    )
    block, layer = model.first, layers(measured(model, file, batches))["first.conv1"]
    # A tap on real values has the session run this convolution in float, so a few values round the other way.
    assert layer.cumulative_sqnr_db == approx(sqnr(tapped(model, "first.relu", batches), after), abs=0.1)
    assert layer.local_sqnr_db == approx(
        sqnr([block.bn1(block.conv1(x)).relu() for x in before], after), abs=0.1
    )
    assert (layer.ops, layer.nodes) == (["first.conv1", "first.bn1", "first.relu"], ["/first/conv1/Conv"])


def test_nodes_that_the_session_optimiser_fused_are_layers_again(made, tmp_path):
    model, batches, source = made("vision")
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(tmp_path / "fused.onnx")
    onnxruntime.InferenceSession(source, options)
    assert "FusedConv" in {node.op_type for node in onnx.load(tmp_path / "fused.onnx").graph.node}
    result = measured(model, tmp_path / "fused.onnx", batches)
    assert weighted(model) < set(layers(result)) and not result.unmatched and not result.doubts
    assert min(layer.local_sqnr_db for layer in result.layers) > 100


def test_query_key_and_value_inside_one_attention_node_are_three_layers(tmp_path):
    model, batches = files.built(files.Attention), list(files.noise(4, 6, 32).split(2))
    state = {name: tensor.numpy() for name, tensor in model.state_dict().items()}
    state |= {name: array.T for name, array in state.items() if array.ndim == 2}
    for part in ("weight", "bias"):
        state[part] = np.concatenate([state.pop(f"{name}.{part}") for name in ("query", "key", "value")], -1)
    node, own = onnx.helper.make_node, {"domain": "com.microsoft"}
    norm = ["projected", "x", "norm.weight", "norm.bias", "out.bias"]
    nodes = [
        node("Attention", ["x", "weight", "bias"], ["mixed"], "attention", num_heads=4, **own),
        node("MatMul", ["mixed", "out.weight"], ["projected"]),
        node("SkipLayerNormalization", norm, ["normed"], epsilon=1e-5, **own),
        node("MatMul", ["normed", "expand.weight"], ["wide"]),
        node("BiasGelu", ["wide", "expand.bias"], ["active"], **own),
        node("MatMul", ["active", "contract.weight"], ["narrow"]),
        node("Add", ["narrow", "contract.bias"], ["biased"]),
        node("Add", ["normed", "biased"], ["y"]),
    ]
    x, y, *inner = (
        onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None)
        for name in ("x", "y", "mixed", "active", "normed")
    )
    weights = [onnx.numpy_helper.from_array(array, name) for name, array in state.items()]
    graph = onnx.helper.make_graph(nodes, "fused", [x], [y], weights, value_info=inner)
    opsets = [onnx.helper.make_opsetid("", 14), onnx.helper.make_opsetid("com.microsoft", 1)]
    onnx.save(onnx.helper.make_model(graph, opset_imports=opsets, ir_version=8), tmp_path / "f.onnx")
    file = files.dynamic(tmp_path / "f.onnx", tmp_path / "q.onnx", batches)
    assert "QAttention" in {node.op_type for node in onnx.load(file).graph.node}
    result = check_healthy(model, file, batches, 25)
    assert layers(result)["key"].nodes == ["attention"] and result.runtime_gap_db > 40


def test_a_factor_on_a_layers_input_counts_in_its_weights(made, tmp_path):
    model, batches, source = made("mlp")
    proto, factor = onnx.load(source), np.linspace(0.5, 2, 64, dtype=np.float32)
    layer = files.node_of(proto, "/fc2/Gemm")
    files.edit(files.weight_of(proto, "/fc2/Gemm"), lambda weight: weight / factor)
    proto.graph.initializer.append(onnx.numpy_helper.from_array(factor, "factor"))
    proto.graph.node.insert(2, onnx.helper.make_node("Mul", [layer.input[0], "factor"], ["smooth"], "smooth"))
    files.node_of(proto, "/fc2/Gemm").input[0] = "smooth"
    onnx.save(proto, tmp_path / "f.onnx")
    result = measured(model, files.static(tmp_path / "f.onnx", tmp_path / "q.onnx", batches), batches)
    assert layers(result)["fc2"].weights[0].sqnr_db > 30 and layers(result)["fc2"].local_sqnr_db > 25
    assert [each.name for each in result.unmatched] == ["smooth"] and not result.findings


def test_a_skipped_module_is_one_layer(made):
    model, batches, file = made("vision", "static")
    found = layers(measured(model, file, batches, skip=["first"]))
    proto = onnx.load(file)
    theirs = files.values(proto, batches, files.node_of(proto, "/second/conv1/Conv").input[0])
    assert found["first"].cumulative_sqnr_db == approx(sqnr(tapped(model, "first", batches), theirs), abs=0.3)
    assert "first.conv1" not in found and found["second.conv1"].local_sqnr_db > 25


@pytest.mark.parametrize(("first", "second"), [(None, "static"), ("qoperator", "static"), (None, "dynamic")])
def test_two_files_need_no_pytorch_model(made, first, second):
    (_, batches, ours), theirs = made("vision", first), made("vision", second)[2]
    result = measured(ours, theirs, batches)
    expected = sqnr(files.values(ours, batches), files.values(theirs, batches))
    assert result.outputs[0].sqnr_db == approx(expected, abs=0.01)
    assert sum(layer.kind == "conv" for layer in result.layers) == 9 and not result.unmatched
    assert result.layers[-1].name.startswith("/head/Gemm") and result.layers[-1].share is None
    if first is None:
        assert result.layers[-1].cumulative_sqnr_db == approx(expected, abs=0.3)


def test_float_weights_that_the_session_quantizes_on_load_count_as_quantized(made, tmp_path):
    model, batches, source = made("mlp")
    file = files.static(source, tmp_path / "q.onnx", batches, nodes_to_exclude=["/fc2/Gemm"])
    result = measured(model, file, batches)
    layer = layers(result)["fc2"]
    assert layer.weights[0].sqnr_db == 200 and not result.doubts
    assert (
        layer.quantized
        == (layer.local_sqnr_db < 100)
        == any("`fc2` in float" in note for note in result.notes)
    )


def test_a_norm_that_is_spelt_out_keeps_its_shift_although_that_is_zero(tmp_path):
    model, batches = files.Attention().eval(), list(files.noise(4, 6, 32).split(2))
    source = files.export(model, batches[0], tmp_path / "f.onnx", opset_version=14)
    result = check_healthy(model, files.float16(source, tmp_path / "h.onnx", batches), batches, 50)
    assert layers(result)["norm"].candidate_ops[-2:] == ["Mul", "Add"]


def test_a_relu_that_a_symmetric_range_keeps_ends_its_layer(made, tmp_path):
    model, batches, source = made("mlp")
    file = files.static(source, tmp_path / "q.onnx", batches, extra_options={"ActivationSymmetric": True})
    assert layers(check_healthy(model, file, batches, 25))["fc1"].ops == ["fc1", "act1"]


def test_a_factor_that_moved_from_one_layer_into_the_next_is_taken_out(made, tmp_path):
    model, batches, source = made("mlp")
    proto, factor = onnx.load(source), np.geomspace(0.25, 4, 64, dtype=np.float32)
    files.edit(files.weight_of(proto, "/fc1/Gemm"), lambda weight: weight * factor[:, None])
    files.edit(files.initializer(proto, "fc1.bias"), lambda bias: bias * factor)
    files.edit(files.weight_of(proto, "/fc2/Gemm"), lambda weight: weight / factor)
    onnx.save(proto, tmp_path / "f.onnx")
    check_healthy(model, files.dynamic(tmp_path / "f.onnx", tmp_path / "q.onnx", batches), batches, 15)


def test_padding_that_both_models_reflect_is_no_difference(tmp_path):
    model = files.built(lambda: nn.Conv2d(3, 8, 3, padding=1, padding_mode="reflect"))
    source = files.export(model, files.IMAGES[0], tmp_path / "f.onnx")
    result = measured(model, files.dynamic(source, tmp_path / "q.onnx", files.IMAGES), files.IMAGES)
    assert not any(layer.evidence and layer.evidence.constants for layer in result.layers)

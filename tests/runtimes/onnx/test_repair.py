"""Keeping layers in float, and following the advice."""

import ast
import re

import pytest
import torch

import nsreport
from nsreport.config.options import Options
from nsreport.inputs.batch import Batch
from nsreport.measuring.loop import Loop
from nsreport.models.loading import as_model
from nsreport.rendering import render_markdown
from nsreport.repairing.trials import Trials
from nsreport.repairing.tuning import tune
from tests.oracle import causes, measured, outputs, sqnr
from tests.runtimes.onnx import onnx_files as files


@pytest.mark.parametrize(
    ("name", "flow", "keyword", "kept"),
    [
        ("vision", "static", "nodes_to_exclude", ["first.conv2", "right"]),
        ("vision", "qoperator", "nodes_to_exclude", ["stem", "head"]),
        ("mlp", "dynamic", "nodes_to_exclude", ["fc2"]),
        ("text", "dynamic", "nodes_to_exclude", ["embed", "block.key", "lstm"]),
        ("text", "blocks", "nodes_to_exclude", ["block.value"]),
        ("mlp", "float16", "node_block_list", ["fc1"]),
    ],
)
def test_the_helper_keeps_just_those_weights_in_float(made, tmp_path, name, flow, keyword, kept):
    model, batches, source = made(name)

    def floats(file):
        found = measured(model, file, batches, blame_batches=0).layers
        return {layer.name for layer in found if layer.weights and layer.settings.weight is None}

    nodes = nsreport.keep_float_nodes(model, source, batches[0], kept)
    file = getattr(files, flow)(source, tmp_path / "q.onnx", batches, **{keyword: nodes})
    assert floats(file) - floats(made(name, flow)[2]) == set(kept)


def test_the_helper_refuses_a_name_that_is_no_layer_and_nodes_without_names(made):
    model, batches, source = made("mlp")
    assert nsreport.keep_float_nodes(model, source, batches[0], ["quantize"]) == []
    with pytest.raises(nsreport.NsreportError, match="Did you mean `fc3`"):
        nsreport.keep_float_nodes(model, source, batches[0], ["fc33"])
    with pytest.raises(nsreport.NsreportError, match="have no names"):
        nsreport.keep_float_nodes(model, files.scrambled(source), batches[0], ["fc1"])


def followed(report, keyword):
    """The keywords of the call in the report's advice that has this one."""
    blocks = re.findall(r"```python\n(\w+\(\.\.\., .*?)\n```", render_markdown(report), re.DOTALL)
    call = ast.parse(next(block for block in blocks if keyword in block), mode="eval").body
    return {each.arg: ast.literal_eval(each.value) for each in call.keywords}


def gain_db(report, model, file, batches):
    return (
        sqnr(outputs(model, batches), files.values(file, batches)) - report.runs[0].current.outputs[0].sqnr_db
    )


def with_an_outlier():
    """One channel of `fc2` is always huge, and nothing reads it."""
    model = files.built(files.mlp)
    with torch.no_grad():
        model.fc2.bias[0], model.fc3.weight[:, 0] = 300, 0
    return model


@pytest.mark.parametrize("flow", ["static", "dynamic"])
def test_the_advice_for_one_scale_on_unlike_channels_repairs_it(tmp_path, flow):
    model, batches, quantize = files.built(files.mlp), files.ROWS, getattr(files, flow)
    with torch.no_grad():  # a dead channel with huge weights
        model.fc2.weight[0] = -30
    source = files.export(model, batches[0], tmp_path / "f.onnx")
    report = nsreport.compare(
        model, quantize(source, tmp_path / "q.onnx", batches, per_channel=False), batches
    )
    assert causes(report.runs[0].current)["per-tensor-weights"].layers == ["fc2"]
    repaired = quantize(
        source, tmp_path / "r.onnx", batches, **{"per_channel": False} | followed(report, "per_channel")
    )
    assert gain_db(report, model, repaired, batches) > 10


@pytest.mark.parametrize("flow", ["static", "qoperator", "dynamic"])
def test_overflow_is_named_where_it_happens_and_its_advice_repairs_it(tmp_path, flow):
    model, batches, quantize = (
        files.built(lambda: torch.nn.Linear(64, 32)),
        [files.ROWS[0].sign()],
        getattr(files, flow),
    )
    model.weight.data.sign_()
    source = files.export(model, batches[0], tmp_path / "f.onnx")
    report = nsreport.compare(
        model, quantize(source, tmp_path / "q.onnx", batches, reduce_range=False), batches
    )
    current = report.runs[0].current
    # Weights and inputs of one size lose nothing to rounding, so only a CPU without VNNI ends up this low.
    assert ("saturation" in causes(current)) == (current.outputs[0].sqnr_db < 20)
    if "saturation" in causes(current):
        repaired = quantize(
            source, tmp_path / "r.onnx", batches, **{"reduce_range": False} | followed(report, "reduce_range")
        )
        assert gain_db(report, model, repaired, batches) > 10


def test_the_nodes_that_the_advice_lists_repair_an_outlier(tmp_path):
    model, batches = with_an_outlier(), files.ROWS
    source = files.export(model, batches[0], tmp_path / "f.onnx")
    report = nsreport.compare(model, files.dynamic(source, tmp_path / "q.onnx", batches), batches)
    assert causes(report.runs[0].current)["wide-range"].layers == ["fc3"]
    repaired = files.dynamic(source, tmp_path / "r.onnx", batches, **followed(report, "nodes_to_exclude"))
    assert gain_db(report, model, repaired, batches) > 10


def test_the_advice_for_a_quantized_attention_mask_repairs_it(tmp_path):
    model, batches = (
        files.built(lambda: files.Attention(is_causal=True)),
        list(files.noise(8, 6, 32).split(4)),
    )
    source = files.export(model, batches[0], tmp_path / "f.onnx")
    report = nsreport.compare(model, files.static(source, tmp_path / "q.onnx", batches), batches)
    finding = causes(report.runs[0].current)["wide-range"]
    assert (finding.variant, finding.layers) == ("mask", ["attention"])
    repaired = files.static(source, tmp_path / "r.onnx", batches, **followed(report, "op_types_to_quantize"))
    assert gain_db(report, model, repaired, batches) > 10


def test_tune_rebuilds_a_factorys_file_until_the_target_is_met(tmp_path):
    model, batches, file = with_an_outlier(), files.ROWS, tmp_path / "q.onnx"
    source = files.export(model, batches[0], tmp_path / "f.onnx")

    def rebuild(keep_float):
        nodes = nsreport.keep_float_nodes(model, source, batches[0], keep_float)
        return as_model(files.dynamic(source, file, batches, nodes_to_exclude=nodes), "It is", False)

    tuning = tune(
        Trials(model, Loop([Batch((x,)) for x in batches], Options(), torch.backends.quantized.engine)),
        rebuild,
        25,
    )
    assert (tuning.outcome, tuning.chosen.keep_float) == ("confirmed", ["fc3"])
    assert tuning.starts[0].held_out_db < 20

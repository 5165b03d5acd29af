"""A fault that is planted in a file is named, and every other layer still pairs."""

from copy import deepcopy

import numpy as np
import pytest
import torch

import nsreport
from tests.oracle import causes, layers, measured, sqnr
from tests.runtimes.onnx import onnx_files as files
from tests.runtimes.onnx.onnx_files import onnx


def stale(node):
    return lambda model: files.edit(files.weight_of(model, node), lambda weight: np.roll(weight, 1, 1))


def scaled(node, factor):
    return lambda model: files.edit(files.output_scale_of(model, node), lambda scale: scale * factor)


def copied(node, source):
    def plant(model):
        files.edit(
            files.weight_of(model, node), lambda _: onnx.numpy_helper.to_array(files.weight_of(model, source))
        )

    return plant


def judged(made, name, flow, plant):
    model, batches, file = made(name, flow)
    faulty = onnx.load(file)
    plant(faulty)
    report = nsreport.compare(file, files.scrambled(faulty), batches, reference=model)
    assert report.verdict == "fail"
    return report.runs[0]


@pytest.mark.parametrize(
    ("name", "flow", "plant", "culprit", "cause"),
    [
        ("vision", "static", stale("/stem/Conv"), "stem", "weights-differ"),
        ("vision", "static", stale("/left/Conv"), "left", "weights-differ"),
        (
            "vision",
            "qoperator",
            copied("/first/conv1/Conv", "/second/conv1/Conv"),
            "first.conv1",
            "weights-differ",
        ),
        pytest.param(
            *("vision", "static", scaled("/second/conv1/Conv", 40), "second.conv1", "wide-range"),
            marks=pytest.mark.skipif(
                files.IS_OLD_RUNTIME, reason="this ONNX Runtime then misreads the next layer's bias too"
            ),
        ),
        ("vision", "static", scaled("/first/Add", 40), "first:add", "wide-range"),
        ("vision", "qoperator", scaled("/depthwise/Conv", 0.05), "depthwise", "clipping"),
        ("text", "dynamic", stale("/block/key/MatMul"), "block.key", "weights-differ"),
        ("text", "dynamic", stale("/lstm/LSTM_1"), "lstm", "weights-differ"),
    ],
)
def test_the_culprit_and_its_cause(made, name, flow, plant, culprit, cause):
    run = judged(made, name, flow, plant)
    assert run.change.culprits[:1] == [culprit] and culprit in causes(run.current)[cause].layers
    assert list(layers(run.current)) == list(layers(run.previous)) and not run.current.unmatched


def test_two_layers_whose_weights_changed_places_keep_their_names(made):
    def plant(model):
        first, second = (files.node_of(model, f"/{block}/conv2/Conv") for block in ("first", "second"))
        first.input[1], second.input[1] = second.input[1], first.input[1]

    run = judged(made, "vision", "static", plant)
    assert set(causes(run.current)["weights-differ"].layers) == {"first.conv2", "second.conv2"}


def test_layers_that_nothing_tells_apart_are_unmatched_and_names_then_help(made):
    model, batches, file = made("vision", "static")
    faulty = onnx.load(file)
    for node in ("/left/Conv", "/right/Conv"):
        stale(node)(faulty)
    nameless = measured(model, files.scrambled(faulty), batches)
    assert {"left", "right"} <= {each.name for each in nameless.unmatched}
    tapped, tensor = deepcopy(faulty), files.node_of(faulty, "/Flatten").input[0]
    tapped.graph.output.add(name=tensor)  # a tap changes what is fused, so both sessions get it
    exact = [model.head(x.flatten(1)).detach() for x in files.values(faulty, batches, tensor)]
    expected = sqnr(exact, files.values(tapped, batches))
    assert layers(nameless)["head"].local_sqnr_db == pytest.approx(expected, abs=1)
    if not files.IS_OLD_RUNTIME:  # its quantizer gives the flattened tensor a tighter range, which clips here
        assert layers(nameless)["head"].local_sqnr_db > 25
    assert layers(measured(model, faulty, batches))["right"].nodes == ["/right/Conv"]


@pytest.mark.parametrize(("op_type", "paired_by"), [("Identity", "identity"), ("Tanh", "position")])
def test_an_activation_that_the_file_lost_or_changed_takes_the_blame(made, op_type, paired_by):
    model, batches, file = made("mlp", "dynamic")
    faulty = onnx.load(file)
    files.node_of(faulty, "/act2/Relu").op_type = op_type
    layer = layers(measured(model, faulty, batches))["act2"]
    assert layer.share > 0.9 and layer.paired_by == paired_by


def test_changed_settings_are_listed(made, tmp_path):
    model, batches, source = made("mlp")
    coarse = files.static(source, tmp_path / "q.onnx", batches, per_channel=False)
    change = nsreport.compare(made("mlp", "static")[2], coarse, batches, reference=model).runs[0].change
    settings = {(row.name, each.before, each.after) for row in change.layers for each in row.settings}
    assert settings == {(name, "per-channel", "per-tensor") for name in ("fc1", "fc2", "fc3")}


def test_two_files_without_a_pytorch_model_name_the_node(made):
    (_, batches, source), file = made("vision"), made("vision", "static")[2]
    faulty = onnx.load(file)
    stale("/second/conv1/Conv")(faulty)
    assert nsreport.compare(file, faulty, batches, reference=source).runs[0].change.culprits[:1] == [
        "/second/conv1/Conv"
    ]


def test_another_models_file_has_no_layers(made):
    model = files.built(lambda: torch.nn.Linear(64, 32))
    other = files.built(lambda: torch.nn.Sequential(torch.nn.Linear(64, 8), torch.nn.Linear(8, 32)))
    assert "another model" in measured(other, made("mlp", "dynamic")[2], files.ROWS).why_no_layers
    assert measured(model, made("mlp", "dynamic")[2], files.ROWS).layers == []


def test_the_residuals_after_an_op_that_only_the_file_has_still_pair(made):
    model, batches, file = made("vision", "dynamic")
    faulty = onnx.load(file)
    pool = files.node_of(faulty, "/pool/MaxPool")
    faulty.graph.node.append(onnx.helper.make_node("Tanh", ["pooled"], [pool.output[0]], "extra"))
    pool.output[0] = "pooled"
    result = measured(model, faulty, batches)
    assert layers(result)["extra"].share > 0.9 and not result.unmatched

"""Faults in files, of kinds that people have reported, each beside a healthy twin."""

import copy

import numpy as np
import pytest
import torch
from torch import nn

import nsreport
from tests.oracle import causes, diagnosed, layers
from tests.runtimes.onnx import onnx_files as files
from tests.runtimes.onnx.onnx_files import onnx

IMAGES = list(files.noise(16, 3, 12, 12).split(8))


def around(*middle):
    torch.manual_seed(0)
    return nn.Sequential(nn.Conv2d(3, 16, 3), *middle, nn.Conv2d(16, 8, 1)).eval()


@pytest.fixture
def exported(tmp_path):
    return lambda model, name="float", **options: files.export(
        model, IMAGES[0], tmp_path / f"{name}.onnx", **options
    )


def test_a_relu_that_was_dropped_before_a_symmetric_range(exported, tmp_path):
    model, symmetric = around(nn.ReLU()), {"ActivationSymmetric": True}
    healthy = files.static(exported(model), tmp_path / "q.onnx", IMAGES, extra_options=symmetric)
    faulty = onnx.load(healthy)
    files.node_of(faulty, "/1/Relu").op_type = "Identity"
    assert diagnosed(model, healthy, faulty, IMAGES).found == ("1", "constants-differ", "missing")


@pytest.mark.parametrize(
    ("other", "cause"),
    [
        (nn.AvgPool2d(3, 1, 1, count_include_pad=False), "constants-differ"),
        (nn.AvgPool2d(5, 1, 2), "export-differs"),
    ],
)
def test_a_pool_that_computes_something_else_does_not_accuse_the_owner_of_its_scale(
    exported, tmp_path, other, cause
):
    model = around(nn.ReLU(), nn.AvgPool2d(3, 1, 1))
    healthy, faulty = (
        files.static(exported(each, name), tmp_path / f"{name}.q.onnx", IMAGES)
        for name, each in (("healthy", model), ("faulty", around(nn.ReLU(), other)))
    )
    assert diagnosed(model, healthy, faulty, IMAGES).found == ("2", cause, "")


@pytest.mark.filterwarnings("ignore")
def test_a_norm_that_was_exported_in_training_mode(exported):
    model = around(nn.ReLU(), nn.BatchNorm2d(16))
    options = {"training": torch.onnx.TrainingMode.PRESERVE, "do_constant_folding": False}
    faulty = exported(copy.deepcopy(model).train(), "faulty", **options)
    run = diagnosed(model, exported(model), faulty, IMAGES, others={"left-float"})
    assert run.found == ("2", "constants-differ", "training")


class BoxesAndScores(nn.Module):
    def __init__(self):
        super().__init__()
        self.body, self.boxes, self.scores = around(nn.ReLU()), nn.Conv2d(8, 4, 1), nn.Conv2d(8, 8, 1)

    def forward(self, x):
        x = self.body(x)
        return torch.cat([self.boxes(x) * 640, self.scores(x).sigmoid()], 1).flatten(2)


def test_a_join_that_rounds_the_scores_away_leads_though_the_whole_output_hides_it(exported, tmp_path):
    model = BoxesAndScores().eval()
    healthy = files.static(exported(model), tmp_path / "a.onnx", IMAGES, op_types_to_quantize=["Conv"])
    faulty = files.static(exported(model), tmp_path / "b.onnx", IMAGES)
    assert diagnosed(model, healthy, faulty, IMAGES).found == ("cat", "shared-scale", "")
    assert list(causes(nsreport.compare(model, faulty, IMAGES).runs[0].current)) == ["shared-scale"]


@pytest.mark.parametrize(("factor", "cause"), [(1 / 8, "clipping"), (40, "wide-range")])
def test_activations_with_a_scale_for_each_channel(exported, factor, cause):
    model = around()
    model[0].weight.data *= torch.logspace(-1, 1, 16).view(-1, 1, 1, 1)
    with torch.no_grad():
        hidden = model[0](torch.cat(IMAGES))
    peaks = hidden.abs().amax((0, 2, 3))

    def rounded(scales):
        file = onnx.load(exported(model))
        reader = files.node_of(file, "/1/Conv")
        constants = {"scale": scales.numpy(), "zero": np.zeros(16, np.int8)}
        file.graph.initializer.extend(onnx.numpy_helper.from_array(v, name) for name, v in constants.items())
        for op_type, name in (("QuantizeLinear", "levels"), ("DequantizeLinear", "rounded")):
            file.graph.node.append(
                onnx.helper.make_node(op_type, [reader.input[0], *constants], [name], axis=1)
            )
            reader.input[0] = name
        return file

    scales = peaks / 127 * factor
    (run,) = nsreport.compare(rounded(peaks / 127), rounded(scales), IMAGES, reference=model).runs
    layer, levels = layers(run.current)["1"], hidden / scales.view(-1, 1, 1)
    assert run.change.culprits == causes(run.current)[cause].layers == ["1"]
    assert layer.settings.input.granularity == "per-channel" and layer.error_sources.input > 0.95
    assert layer.sampled.input.clipped_values == int(((levels < -128) | (levels > 127.0001)).sum())


@pytest.mark.parametrize("flow", [files.static, files.dynamic])
def test_channels_in_another_order_are_no_rounding_of_the_input(exported, tmp_path, flow):
    model, flipped = around(nn.ReLU()), around(nn.ReLU())
    flipped.register_forward_pre_hook(lambda module, args: args[0].flip(1))
    healthy, faulty = (
        flow(exported(each), tmp_path / f"{name}.onnx", IMAGES)
        for name, each in (("a", model), ("b", flipped))
    )
    assert diagnosed(model, healthy, faulty, IMAGES).found == ("0", "export-differs", "")


def test_a_softmax_that_only_the_file_ends_in(exported, tmp_path):
    model = around(nn.ReLU())
    healthy, faulty = (
        files.dynamic(exported(each), tmp_path / f"{name}.onnx", IMAGES)
        for name, each in (("a", model), ("b", nn.Sequential(model, nn.Softmax(1))))
    )
    assert diagnosed(model, healthy, faulty, IMAGES).found == ("/1/Softmax", "constants-differ", "extra")

"""The causes that compare a file's biases and constants with the reference's."""

import copy

import pytest
import torch

from tests.advice import subjects
from tests.oracle import causes, measured
from tests.runtimes.onnx import onnx_files as files

STATIC = [files.static, files.qoperator]


def found(tmp_path, subject, quantize, change=lambda model: None, **options):
    model, data = subject()
    other = copy.deepcopy(model)
    change(other)
    file = quantize(
        files.export(other, data[0], tmp_path / "float.onnx"), tmp_path / "int8.onnx", data, **options
    )
    return {cause: finding.layers for cause, finding in causes(measured(model, file, data)).items()}


@pytest.mark.parametrize("quantize", [*STATIC, files.dynamic])
def test_a_lost_bias(tmp_path, quantize):
    lost = found(tmp_path, subjects.biased, quantize, lambda model: model[2].bias.zero_())
    assert lost == {"bias-differs": ["2"]} and found(tmp_path, subjects.biased, quantize) == {}


@pytest.mark.parametrize("quantize", STATIC)
def test_other_statistics_in_a_folded_norm(tmp_path, quantize):
    def change(model):
        model[1].running_var.mul_(torch.linspace(0.3, 3, 16))

    assert found(tmp_path, subjects.convolutional, quantize, change) == {"constants-differ": ["0"]}
    assert found(tmp_path, subjects.convolutional, quantize) == {}


def test_a_norms_eps(tmp_path):
    other = found(tmp_path, subjects.normed, files.dynamic, lambda model: setattr(model[1], "eps", 0.1))
    assert other == {"constants-differ": ["1"]}


def test_a_bias_that_overflows_unless_the_quantizer_raises_the_scale(tmp_path):
    unguarded = {"QDQDisableWeightAdjustForInt32Bias": True}
    assert found(tmp_path, subjects.dead_channels, files.static, extra_options=unguarded) == {
        "bias-overflow": ["2"]
    }
    assert found(tmp_path, subjects.dead_channels, files.static) == {}

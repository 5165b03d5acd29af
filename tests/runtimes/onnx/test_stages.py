"""Error that arises in the export, in a fused kernel, or in the runtime's optimiser."""

import numpy as np
import pytest
import torch
from torch import nn

import nsreport
from nsreport.rendering import render_comment
from tests.oracle import causes, layers, measured
from tests.runtimes.onnx import onnx_files as files
from tests.runtimes.onnx.onnx_files import onnx


class ByRow(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc, self.head = nn.Linear(16, 16), nn.Linear(16, 8)

    def forward(self, x):
        keep = torch.ones_like(x)
        for row in range(len(x)):
            keep[row] = x[row] > 0
        return self.head(self.fc(x) * keep)


def test_a_loop_that_tracing_froze_is_the_exports_fault(tmp_path):
    model, x = ByRow().eval(), files.noise(16, 16)
    file = files.export(model, x[:2], tmp_path / "frozen.onnx")
    assert list(causes(measured(model, file, [x], min_sqnr=20))) == ["export-differs"]


class Scaled(nn.Linear):
    def forward(self, x):
        return torch.addmm(self.bias, x, self.weight.t(), alpha=3.0)


def test_a_fused_gemm_scales_its_bias_too_and_an_unfused_one_is_sound(tmp_path):
    model, x = nn.Sequential(Scaled(16, 16)).eval(), files.noise(64, 16)
    source = files.export(model, x, tmp_path / "float.onnx")
    assert not measured(model, files.static(source, tmp_path / "sound.onnx", [x]), [x]).findings
    fused = measured(model, files.qoperator(source, tmp_path / "fused.onnx", [x]), [x])
    assert list(causes(fused)) == ["bias-differs"]


def test_the_error_of_a_layer_is_split_against_a_file_too(tmp_path):
    model, x = nn.Sequential(nn.Linear(16, 16), nn.ReLU(), nn.Linear(16, 8)).eval(), files.noise(64, 16)
    source = files.export(model, x, tmp_path / "float.onnx")
    file = files.dynamic(source, tmp_path / "dynamic.onnx", [x])
    of_model, of_file = (
        [k.error_sources for k in measured(each, file, [x]).layers if k.weights] for each in (model, source)
    )
    assert [dict(each) for each in of_file] == [pytest.approx(dict(each), abs=0.02) for each in of_model]


@pytest.mark.skipif(files.IS_OLD_RUNTIME, reason="it has no blocks of int4")
def test_an_optimiser_that_rounds_a_float_input_is_named(tmp_path):
    """The weights are exact. The optimiser fuses them into a kernel that rounds its input to 8 bits."""
    helper, real = onnx.helper, onnx.TensorProto.FLOAT
    levels = np.random.default_rng(0).integers(-7, 8, (64, 32))
    levels[0] = 0
    model, x = nn.Sequential(nn.Linear(64, 32, bias=False)).eval(), files.noise(16, 64)
    model[0].weight.data, x[:, 0] = torch.tensor(levels.T / 8).float(), 100
    nodes = [
        helper.make_node("DequantizeLinear", ["levels", "scales"], ["weight"], axis=0, block_size=32),
        helper.make_node("MatMul", ["x", "weight"], ["y"]),
    ]
    constants = [
        helper.make_tensor("levels", onnx.TensorProto.INT4, levels.shape, levels.flatten().tolist()),
        helper.make_tensor("scales", real, (2, 32), [1 / 8] * 64),
    ]
    ends = (
        [helper.make_tensor_value_info(name, real, ["n", width])] for name, width in (("x", 64), ("y", 32))
    )
    graph, file = helper.make_graph(nodes, "blocks", *ends, constants), tmp_path / "blocks.onnx"
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10), file)
    report = nsreport.compare(model, file, [x])
    current = report.runs[0].current
    if current.outputs[0].sqnr_db > 60:
        pytest.skip("this CPU's kernel keeps the input in float")
    assert causes(current)["runtime-differs"].layers == ["0"]
    assert layers(current)["0"].error_sources.other == pytest.approx(1, abs=0.01)
    assert "optimiser costs" in render_comment(report)

"""ONNX files and torchao need neither `torch.ao.quantization` nor the quantized dtypes."""

import json
import subprocess
import sys

from pytest import approx

SCRIPT = """
import copy, json, sys
import onnxruntime.quantization as oq, torch
from torchao.quantization import Int8WeightOnlyConfig, quantize_

torch.manual_seed(0)
model = torch.nn.Sequential(torch.nn.Linear(32, 32), torch.nn.ReLU(), torch.nn.Linear(32, 8)).eval()
x = torch.randn(64, 32)
torch.onnx.export(model, (x,), "float.onnx", input_names=["x"], dynamo=False)
feeds = iter([{"x": x.numpy()}])
reader = type("Reader", (), {"get_next": lambda self: next(feeds, None)})()
oq.quantize_static("float.onnx", "int8.onnx", reader)
weight_only = copy.deepcopy(model)
quantize_(weight_only, Int8WeightOnlyConfig())

for name in [n for n in dir(torch) if any(word in n for word in ("qint", "quint", "_affine", "quantize"))]:
    delattr(torch, name)
del torch.backends.quantized, torch.ao.quantization
sys.modules["torch.ao.quantization"] = None

import nsreport, onnxruntime
ships = onnxruntime.InferenceSession("int8.onnx").run(None, {"x": x.numpy()})[0]
found = []
for candidate, result in (("int8.onnx", torch.tensor(ships)), (weight_only, weight_only(x))):
    current = nsreport.compare(model, candidate, [x]).runs[0].current
    plain = 10 * (model(x).square().sum() / (result - model(x)).square().sum()).log10().item()
    blamed = [k.name for k in current.layers if k.weights and k.harm]
    found.append([current.outputs[0].sqnr_db, plain, blamed])
print(json.dumps(found))
"""


def test_files_and_torchao_are_measured_with_those_names_removed(tmp_path, monkeypatch):
    monkeypatch.setenv("ORT_DISABLE_TELEMETRY", "1")
    done = subprocess.run([sys.executable, "-c", SCRIPT], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    figures, plain, blamed = zip(*json.loads(done.stdout.splitlines()[-1]), strict=True)
    assert figures == approx(plain, abs=0.01) and blamed == (["0", "2"], ["0", "2"])

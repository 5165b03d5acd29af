import json
import os
import platform
import subprocess
import sys
from types import SimpleNamespace

import pytest
import torch

from nsreport.config.backends import variables_for
from nsreport.errors import ConfigError
from nsreport.runtimes.torch.engine import use_engine

pytestmark = pytest.mark.skipif(
    not {"x86", "qnnpack"} <= set(torch.backends.quantized.supported_engines), reason="needs x86 Linux"
)

# With oneDNN limited to AVX2, all that a CPU's VNNI changes is one flag in torch's table of its features.
ON_BOTH_CPUS = """
import ctypes, json, pathlib, torch
from torch.ao.nn import quantized
from nsreport.runtimes.torch.avx2 import hold_to_avx2_if_asked

library = ctypes.CDLL(str(pathlib.Path(torch.__file__).parent / "lib/libtorch_cpu.so"))
flags = (ctypes.c_bool * 80).in_dll(library, "cpuinfo_isa")
torch.manual_seed(0)
a, b = torch.randint(-128, 128, (2, 64, 64), dtype=torch.int8)
image = torch.quantize_per_tensor(torch.rand(1, 3, 8, 8), 1 / 255, 0, torch.quint8)
weight = torch.quantize_per_tensor(torch.rand(8, 3, 3, 3) * 2 - 1, 1 / 127, 0, torch.qint8)

def results():
    torch.backends.quantized.engine = "x86"
    conv = quantized.Conv2d(3, 8, 3, bias=False)
    conv.set_weight_bias(weight, None)
    conv.scale, conv.zero_point = 0.05, 128
    products = [torch._int_mm(a, b), torch._int_mm(a, b, out=torch.empty(64, 64, dtype=torch.int32))]
    return {
        "is exact": [product.long().equal(a.long() @ b.long()) for product in products],
        "conv": conv(image).int_repr().flatten().tolist(),
        "engine": torch.backends.quantized.engine,
        "float convolutions use oneDNN": torch.backends.mkldnn.enabled,
    }

def is_exact():
    return torch._int_mm(a, b).long().equal(a.long() @ b.long())

# The flag's place differs between releases. It is the one that decides whether the product overflows.
at_first = is_exact()
for index in range(len(flags)):
    flags[index] = not flags[index]
    is_vnni = is_exact() != at_first
    flags[index] = not flags[index]
    if is_vnni:
        break
else:
    raise SystemExit("no such flag")
found = {}
for name, has_vnni in [("without VNNI", False), ("with VNNI", True), ("held", True)]:
    flags[index] = has_vnni
    if name == "held":
        hold_to_avx2_if_asked()
    found[name] = results()
print(json.dumps(found))
"""


def test_avx2_on_a_cpu_with_vnni_computes_what_a_cpu_without_it_does():
    environment = os.environ | variables_for("x86:avx2")
    done = subprocess.run(
        [sys.executable, "-c", ON_BOTH_CPUS], env=environment, capture_output=True, text=True
    )
    if "no such flag" in done.stderr or "undefined symbol: cpuinfo_isa" in done.stderr:
        pytest.skip("this torch cannot be told that the CPU has VNNI")
    assert done.returncode == 0, done.stderr
    found = json.loads(done.stdout)
    assert found["with VNNI"]["is exact"] == [False, False]
    assert found["with VNNI"]["conv"] != found["without VNNI"]["conv"]
    assert found["held"] == found["without VNNI"]
    assert found["held"]["is exact"] == [True, True]


@pytest.fixture
def on_arm(monkeypatch):
    before = torch.backends.quantized.engine
    monkeypatch.setattr(platform, "machine", lambda: "arm64")
    yield
    torch.backends.quantized.engine = before


def test_on_arm_a_default_of_x86_gives_way_to_qnnpack_and_asking_for_it_is_refused(on_arm):
    torch.backends.quantized.engine = "x86"
    with use_engine(None) as engine:
        assert engine == torch.backends.quantized.engine == "qnnpack"
    with pytest.raises(ConfigError, match="no `x86` engine"), use_engine("x86"):
        pass


def test_a_default_of_none_gives_way_to_qnnpack(on_arm, monkeypatch):
    # This build refuses to be set to `none`, which is where Apple Silicon's starts.
    monkeypatch.setattr(
        torch.backends, "quantized", SimpleNamespace(engine="none", supported_engines=["qnnpack", "none"])
    )
    with use_engine(None) as engine:
        assert engine == torch.backends.quantized.engine == "qnnpack"
    monkeypatch.undo()


def test_an_engine_that_works_is_left_as_it_is():
    with use_engine("qnnpack"), use_engine(None) as engine:
        assert engine == "qnnpack"

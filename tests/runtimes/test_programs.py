"""ExecuTorch programs and AOTInductor packages. The right figure comes from the model that was exported."""

import copy
import json
import runpy
import shutil
import subprocess
import sys
import zipfile

import pytest
import torch
from pytest import approx
from torch import nn

import nsreport
from tests import flows, libraries
from tests.heads import current
from tests.oracle import outputs, sqnr


def lower(model, *args, **kwargs):
    exir = pytest.importorskip("executorch.exir")
    return exir.to_edge(torch.export.export(model, args, kwargs)).to_executorch()


def conv(factor=1.0):
    model = flows.ready(nn.Conv2d(3, 4, 1))
    torch.manual_seed(0)
    model.reset_parameters()
    model.weight.data *= factor
    return model


def check(reference, exported, source, batches, **options):
    report = nsreport.compare(reference, exported, batches, **options)
    expected = sqnr(outputs(reference, batches), outputs(source, batches))
    assert current(report).outputs[0].sqnr_db == approx(expected, abs=0.01)
    return report


IMAGES = flows.noise(2, 3, 4, 4)
LAYOUTS = [torch.contiguous_format, torch.channels_last]


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    path = tmp_path_factory.mktemp("programs") / "model.pte"
    path.write_bytes(lower(conv(1.1), IMAGES[0]).buffer)
    return path


@pytest.mark.parametrize("exported_in", LAYOUTS)
def test_inputs_get_the_memory_order_that_the_program_was_exported_in(exported_in):
    lowered = lower(conv(1.1), IMAGES[0].contiguous(memory_format=exported_in))
    for given_in in LAYOUTS:
        check(conv(), lowered, conv(1.1), [x.contiguous(memory_format=given_in) for x in IMAGES])


def test_a_file_alone_says_why_it_has_no_layers_and_records_its_runtime(program):
    report = check(conv(), program, conv(1.1), IMAGES)
    assert "--shipped" in current(report).why_no_layers and "executorch" in report.runs[0].machine.packages


LOOK_UP = """
import torch
IDS = [torch.arange(12).view(3, 4)]
model = torch.nn.Embedding.from_pretrained(torch.arange(96.0).view(12, 8).sin())
"""


def test_a_new_process_finds_the_kernel_of_a_quantized_embedding(tmp_path):
    exir, ao = pytest.importorskip("executorch.exir"), libraries.torchao_api()
    pytest.importorskip("executorch.kernels.quantized")
    (tmp_path / "look_up.py").write_text(LOOK_UP)
    given = runpy.run_path(str(tmp_path / "look_up.py"))
    quantized, ids = copy.deepcopy(given["model"]), given["IDS"]
    ao.quantize_(quantized, ao.IntxWeightOnlyConfig(torch.int8), lambda *_: True)
    expected = sqnr(outputs(given["model"], ids), outputs(quantized, ids))
    fusing = exir.ExecutorchBackendConfig(do_quant_fusion_and_const_prop=True)
    lowered = exir.to_edge(torch.export.export(quantized, (ids[0],))).to_executorch(fusing)
    assert b"embedding_byte" in lowered.buffer
    (tmp_path / "model.pte").write_bytes(lowered.buffer)
    flags = "--baseline look_up.py:model --candidate model.pte --inputs look_up.py:IDS --out out"
    subprocess.run([sys.executable, "-m", "nsreport", "build", *flags.split()], cwd=tmp_path, check=True)
    (run,) = json.loads((tmp_path / "out" / "report.json").read_text(encoding="utf-8"))["runs"]
    assert run["current"]["outputs"][0]["sqnr_db"] == approx(expected, abs=0.01)


class Mixer(nn.Module):
    def __init__(self, factor):
        super().__init__()
        self.factor = factor

    def forward(self, a, b, c):
        return {"mix": a + 2 * b + self.factor * c}


def test_arguments_reach_the_program_by_name_whatever_their_order():
    a, b, c = flows.noise(2, 5)
    lowered = lower(Mixer(3.3), a, c=c, b=b)
    for batch in ({"c": c, "a": a, "b": b}, (a, b, c)):
        (output,) = current(nsreport.compare(Mixer(3), lowered, [batch], labels="none")).outputs
        expected = sqnr([a + 2 * b + 3 * c], [a + 2 * b + 3.3 * c])
        assert (output.name, output.sqnr_db) == ("mix", approx(expected, abs=0.01))
    with pytest.raises(nsreport.NsreportError, match="exported with 1 positional argument and `c`"):
        nsreport.compare(lambda a: {"mix": a}, lowered, [a])


class Total(nn.Module):
    def __init__(self, rate):
        super().__init__()
        self.rate = rate
        self.register_buffer("total", torch.zeros(2, 5))

    def forward(self, x):
        self.total.add_(x * self.rate)
        return self.total + 1


def test_a_program_with_state_gets_the_figure_of_calls_in_order():
    data = flows.noise(2, 5)
    found = current(nsreport.compare(Total(1), lower(Total(1.1), data[0]), data))
    expected = sqnr(outputs(Total(1), data), outputs(Total(1.1), data))
    assert found.keeps_state and found.outputs[0].sqnr_db == approx(expected, abs=0.01)


def test_a_short_last_batch_is_told_the_programs_shape(program):
    with pytest.raises(nsreport.NsreportError, match=r"(?s)batch 1.*takes float32 \[2, 3, 4, 4\]"):
        nsreport.compare(conv(), program, [IMAGES[0], IMAGES[1][:1]])


@pytest.mark.parametrize("damage", [lambda data: data[: len(data) // 2], lambda data: b"some text"])
def test_a_damaged_program_is_named(program, tmp_path, damage):
    (tmp_path / "bad.pte").write_bytes(damage(program.read_bytes()))
    with pytest.raises(nsreport.NsreportError, match=r"bad\.pte` is cut short"):
        nsreport.compare(conv(), tmp_path / "bad.pte", IMAGES)


def test_without_the_runtime_the_message_names_the_extra(tmp_path, monkeypatch):
    (tmp_path / "model.pte").write_bytes(b"\0\0\0\0ET12")
    monkeypatch.setitem(sys.modules, "executorch.runtime", None)
    with pytest.raises(nsreport.NsreportError, match="extra `executorch`"):
        nsreport.compare(conv(), tmp_path / "model.pte", IMAGES)


@pytest.mark.skipif(
    not shutil.which("g++") or torch.__version__ < "2.7", reason="needs a compiler and torch 2.7"
)
def test_an_aotinductor_package_is_run_and_refuses_another_shape(tmp_path):
    from torch._inductor import aoti_compile_and_package

    path = tmp_path / "model.pt2"
    aoti_compile_and_package(torch.export.export(conv(1.1), (IMAGES[0],)), package_path=str(path))
    for layout in LAYOUTS:
        check(
            conv(), path, conv(1.1), [x.contiguous(memory_format=layout) for x in IMAGES], allow_pickle=True
        )
    with pytest.raises(nsreport.NsreportError, match=r"(?s)batch 1.*no short last batch"):
        nsreport.compare(conv(), path, [IMAGES[0], IMAGES[1][:1]], allow_pickle=True)


@pytest.mark.parametrize("role", ["baseline", "candidate", "shipped"])
@pytest.mark.parametrize("folder", ["model/data/aotinductor/model/", "model/data/aotinductor\\model\\"])
def test_an_aotinductor_package_is_refused_unopened_without_consent(tmp_path, role, folder):
    with zipfile.ZipFile(tmp_path / "model.pt2", "w") as archive:
        archive.writestr("model/archive_format", "pt2")
        archive.writestr(f"{folder}model.so", "Loading this would give another error.")
    models = {"baseline": conv(), "candidate": conv(1.1), role: tmp_path / "model.pt2"}
    with pytest.raises(nsreport.NsreportError, match=r"native code.*--allow-pickle"):
        nsreport.compare(inputs=IMAGES, **models)

"""A file that both commits read hides a change, whichever runtime it is for."""

import sys

import numpy as np
import pytest

from tests.projects import Project

MODELS = """
import subprocess
import numpy, torch

def reference():
    torch.manual_seed(0)
    return torch.nn.Linear(4, 4, bias=False)

def batches():
    return torch.from_numpy(numpy.fromfile("samples.raw", "f4").reshape(-1, 4))

def engine(data):
    weight = numpy.frombuffer(data, "f4").reshape(4, 4)
    return lambda x: x.numpy() @ weight.T

def by_python():
    return engine(open("weights.engine", "rb").read())

def natively():
    return engine(subprocess.check_output(["cat", "weights.engine"]))

def at_the_first_call(x):
    return by_python()(x)

def calibrated():
    batches()
    return engine(reference().weight.detach().half().float().numpy().tobytes())
"""
ON_LINUX = pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells of native reads")


def run(tmp_path, candidate, more=""):
    exec(MODELS, names := {})
    weights = names["reference"]().weight.detach().half().float().numpy().tobytes()
    samples = np.random.default_rng(0).normal(size=(16, 4)).astype("f4").tobytes()
    project = Project.create(
        tmp_path, {"m.py": MODELS + more, ".gitignore": "*.engine\n*.raw\nnsreport-out\n"}
    )
    project.commit({"weights.engine": weights, "samples.raw": samples})
    project.commit({"notes.txt": "a change"})
    specs = ("--baseline", "m.py:reference", "--inputs", "m.py:batches", "--candidate", f"m.py:{candidate}")
    return project.run("build", *specs, "--base-ref", "HEAD~1")


@pytest.mark.parametrize(
    ("candidate", "more"),
    [
        ("by_python", ""),
        pytest.param("natively", "", marks=ON_LINUX),
        ("at_the_first_call", ""),
        ("on_import", "on_import = by_python()"),
    ],
)
def test_an_ignored_file_that_only_the_candidate_reads_is_an_error(tmp_path, candidate, more):
    code, printed = run(tmp_path, candidate, more)
    assert code == 2 and "weights.engine" in printed and "--prepare" in printed, printed


def test_samples_and_files_that_nothing_reads_are_no_models(tmp_path):
    code, printed = run(tmp_path, "calibrated")
    assert code == 0, printed

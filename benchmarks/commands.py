"""Start-up times, and the cost of a pull request that changes nothing: python -m benchmarks.commands"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import torch
from torch import nn

import nsreport
from benchmarks.subjects import vision

NSREPORT = (sys.executable, "-m", "nsreport")
# Each factory logs the time that it takes, which is then set aside.
TIMED_SPECS = """
import os, time
import models

def timed(work):
    start = time.perf_counter()
    result = work()
    with open(os.environ["BUILD_LOG"], "a") as log:
        print(time.perf_counter() - start, file=log)
    return result

def baseline():
    return timed(models.float_model)

def candidate(backend):
    return timed(lambda: models.int8_model(backend))

def batches():
    return timed(lambda: [models.pictures(start, 8) for start in range(0, 256, 8)])
"""


def seconds(*command, **settings):
    start = time.perf_counter()
    subprocess.run(command, check=True, capture_output=True, **settings)
    return time.perf_counter() - start


def start_up(folder):
    model = nn.Sequential(*(nn.Linear(8, 8) for _ in range(100))).eval()
    nsreport.compare(model, torch.ao.quantization.quantize_dynamic(model), [torch.randn(4, 8)]).save(folder)
    commands = {
        "import torch": (sys.executable, "-c", "import torch"),
        "nsreport --help": (*NSREPORT, "--help"),
        "render of 100 layers": (*NSREPORT, "render", folder / "report.json", "--out", folder / "again"),
    }
    times = {
        name: statistics.median(seconds(*command) for _ in range(7)) for name, command in commands.items()
    }
    for name, taken in times.items():
        print(f"{name}: {taken:.2f} s, {taken / times['import torch']:.2f} of the time of import torch")


def unchanged_pull_request(folder):
    repository, log = folder / "repository", folder / "log"
    repository.mkdir()
    (repository / "models.py").write_text(Path(vision.__file__).read_text())
    (repository / "specs.py").write_text(TIMED_SPECS)
    identity = ("-c", "user.name=benchmark", "-c", "user.email=benchmark@example.com")
    for words in (("init",), ("add", "."), (*identity, "commit", "-m", "Add a model")):
        seconds("git", *words, cwd=repository)

    def build(*flags):
        log.write_text("")
        specs = (
            "--baseline=specs.py:baseline",
            "--candidate=specs.py:candidate",
            "--inputs=specs.py:batches",
        )
        total = seconds(
            *NSREPORT,
            "build",
            *specs,
            "--logits",
            *flags,
            cwd=repository,
            env=os.environ | {"BUILD_LOG": str(log)},
        )
        return total - sum(map(float, log.read_text().split()))

    for flags in ((), ("--blame-batches=0",)):
        alone, against_base = build(*flags), build(*flags, "--base-ref=HEAD")
        print(f"256 photos {flags}: {alone:.1f} s; with --base-ref {against_base / alone:.2f} times")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as scratch:
        start_up(Path(scratch))
        unchanged_pull_request(Path(scratch))

"""Start-up times: python -m benchmarks.commands"""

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

NSREPORT = (sys.executable, "-m", "nsreport")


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


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as scratch:
        start_up(Path(scratch))

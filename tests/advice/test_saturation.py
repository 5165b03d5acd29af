"""Saturation needs a CPU without VNNI, and the instruction set is chosen once for a process."""

import os
import platform
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from torch import nn

from tests.advice.factories import eager, fx
from tests.advice.test_following import Fault, follow
from tests.oracle import outputs, sqnr


def large_positive_inputs():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(64, 64)).eval(), [torch.rand(32, 64)]


@pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="needs an x86 CPU")
def test_seven_bit_activations_cure_saturation():
    command = [sys.executable, "-m", "tests.advice.test_saturation"]
    environment = os.environ | {"FBGEMM_ENABLE_INSTRUCTIONS": "AVX2"}
    done = subprocess.run(
        command, cwd=Path(__file__).parents[2], env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    gains_db = list(map(float, done.stdout.split()))
    assert len(gains_db) == 2 and min(gains_db) > 6


if __name__ == "__main__":
    torch.backends.quantized.engine = "fbgemm"
    for factory in (eager, fx):
        model, data, *both = follow(
            Fault("saturation", (), large_positive_inputs, {"reduce_range": False}), factory
        )
        before, after = (sqnr(outputs(model, data), outputs(candidate, data)) for candidate in both)
        print(after - before)

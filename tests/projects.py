"""A user's project in a temporary folder, and the `nsreport` command run on it."""

import json
import math
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from textwrap import dedent

from nsreport.cli import build, main
from nsreport.cli.options import read_options

MODELS = """\
import torch
from torch import nn

BITS = 8


def float_model():
    return nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, 8)).eval()


def rounded(bits):
    model = float_model()
    for layer in (model[0], model[2]):
        step = layer.weight.abs().max().item() / (2 ** (bits - 1) - 1)
        layer.weight.data = (layer.weight.data / step).round() * step
    return torch.ao.quantization.quantize_dynamic(model, {nn.Linear})


def int8_model():
    return rounded(BITS)


def int4_model():
    return rounded(4)


def batches():
    return [torch.randn(8, 16) for _ in range(5)]
"""
SPECS = ("--baseline", "models.py:float_model", "--candidate", "models.py:int8_model")
SPECS += ("--inputs", "models.py:batches")
CONFIG = """\
baseline = "models.py:float_model"
candidate = "models.py:int8_model"
inputs = "models.py:batches"
blame-batches = 0
"""
FILES = ["comment.md", "report.html", "report.json", "report.md"]
_GIT = ("git", "-c", "user.name=test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false")


def plain_sqnr_db(bits):
    """Of the models in MODELS, by plain calls."""
    import torch

    def seeded(name, *arguments):
        torch.manual_seed(0)
        return names[name](*arguments)

    exec(MODELS, names := {})
    reference, candidate, batches = seeded("float_model"), seeded("rounded", bits), seeded("batches")
    with torch.no_grad():
        signal = sum(reference(x).double().square().sum() for x in batches)
        error = sum((reference(x).double() - candidate(x)).square().sum() for x in batches)
    return 10 * math.log10(signal / error)


@dataclass
class Project:
    root: Path
    temporary: Path
    """The TMPDIR of its runs."""

    @classmethod
    def create(cls, folder, files=None):
        project = cls(folder.resolve() / "project", folder.resolve() / "tmp")
        project.root.mkdir(parents=True)
        project.temporary.mkdir()
        project.write({"models.py": MODELS} if files is None else files)
        return project

    def write(self, files):
        for name, content in files.items():
            path = self.root / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content if isinstance(content, bytes) else dedent(content).encode())

    def git(self, *words, folder="."):
        done = subprocess.run([*_GIT, *words], cwd=self.root / folder, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def commit(self, files=None):
        self.write(files or {})
        if not (self.root / ".git").exists():
            self.git("init", "--quiet", "--initial-branch=main")
        self.git("add", "--all")
        self.git("commit", "--quiet", "--allow-empty", "--message=change")
        return self.git("rev-parse", "HEAD")

    def start(self, *words, folder=".", **variables):
        return subprocess.Popen(
            [sys.executable, "-c", "from nsreport.cli import main; main()", *words],
            cwd=self.root / folder,
            env={**os.environ, "TMPDIR": str(self.temporary), "PYTHONDONTWRITEBYTECODE": "1", **variables},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )

    def run(self, *words, **settings):
        """The exit code and all that was printed."""
        process = self.start(*words, **settings)
        printed = process.communicate()[0]
        return process.returncode, printed

    def report(self, out="nsreport-out"):
        return json.loads((self.root / out / "report.json").read_text())

    def files(self, out="nsreport-out"):
        return {path.name: path.read_bytes() for path in (self.root / out).iterdir()}

    def leftovers(self):
        return list(self.temporary.iterdir())


def options_of_build(flags):
    """With the group's settings, since click keeps the help flags that a command first gets."""
    return read_options(build.command.make_context("build", list(flags), **main.context_settings).params)

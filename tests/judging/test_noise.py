"""`nsreport noise`, against plain calls and SciPy's Student distribution."""

import math
import re
import statistics

import pytest
import torch
from pytest import approx
from scipy import stats

import nsreport
from nsreport.judging.noise import noise_of, student_quantile
from nsreport.rendering.terminal.noise import describe_noise
from tests import flows
from tests.heads import current
from tests.oracle import outputs, sqnr
from tests.projects import SPECS, Project

MODELS = """
import torch
from torch import nn

def float_model():
    with torch.random.fork_rng():
        torch.manual_seed(7)
        return nn.Linear(16, 8).eval()

def int8_model():
    model = float_model()
    step = 0.01 + 0.01 * float(torch.rand(()))
    model.weight.data = (model.weight.data / step).round() * step
    return model

def batches():
    return [torch.randn(8, 16) for _ in range(2)]
"""


@pytest.mark.parametrize("freedom", [1, 2, 7, 99])
def test_the_quantile_is_students(freedom):
    assert student_quantile(0.99, freedom) == approx(stats.t.ppf(0.99, freedom), rel=1e-3)


def test_each_seed_builds_the_candidate_again_on_the_same_inputs(tmp_path):
    project = Project.create(tmp_path, {"models.py": MODELS})
    code, printed = project.run("noise", *SPECS, "--seeds", "3", "--prepare", "echo $NSREPORT_SEED >> seeds")
    assert code == 0, printed
    assert (project.root / "seeds").read_text().split() == ["0", "1", "2", "0"]
    exec(MODELS, names := {})
    torch.manual_seed(0)
    batches, figures = names["batches"](), []
    for seed in range(3):
        torch.manual_seed(seed)
        figures.append(sqnr(*(outputs(names[name](), batches) for name in ("float_model", "int8_model"))))
    assert list(map(float, re.findall(r"(?m)^ +\d +([\d.]+) dB", printed))) == approx(figures, abs=0.01)
    bound = stats.t.ppf(0.99, 2) * math.sqrt(2) * statistics.stdev(figures)
    assert float(re.search(r"max-drop = ([\d.]+)", printed)[1]) == approx(bound + 0.05, abs=0.07)
    assert "reference's weights" not in printed


def described(models):
    data = flows.noise(8, 16)
    by_seed = {s: current(nsreport.compare(m, flows.dynamic(m), data, seed=s)) for s, m in enumerate(models)}
    return describe_noise(noise_of(by_seed), 2)


def test_a_factory_that_ignores_the_seed_supports_no_limit():
    text = described([flows.mlp()] * 3)
    assert "does not depend on the seed" in text and "max-drop =" not in text


def test_a_reference_that_follows_the_seed_is_named():
    assert "reference's weights change with the seed" in described([flows.mlp(), flows.mlp()])

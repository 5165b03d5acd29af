"""A candidate that runs outside PyTorch is gated on its outputs."""

import numpy as np
import pytest
import torch
from pytest import approx
from torch import nn

import nsreport
from tests import flows
from tests.heads import X, current, said
from tests.oracle import sqnr

torch.manual_seed(0)
MODEL = nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, 8)).eval()


def in_numpy(bits):
    """The model with rounded weights, as another runtime would run it."""
    layers = [(m.weight.detach().numpy(), m.bias.detach().numpy()) for m in MODEL if isinstance(m, nn.Linear)]

    def run(x):
        y = x.numpy()
        for number, (weight, bias) in enumerate(layers):
            step = np.abs(weight).max() / (2 ** (bits - 1) - 1)
            y = (np.maximum(y, 0) if number else y) @ (np.round(weight / step) * step).T + bias
        return y

    return run


class Wrapper(nn.Module):
    def forward(self, x):
        return torch.from_numpy(in_numpy(8)(x)) * 1


@pytest.mark.parametrize("candidate", [in_numpy(8), Wrapper()])
def test_it_gets_the_figure_of_plain_calls_and_claims_no_layers_or_size(candidate, tmp_path):
    labels = MODEL(X).argmax(1)
    report = nsreport.compare(
        MODEL, candidate, [(X, labels)], min_sqnr=20, max_metric_loss=0.1, labels="last"
    )
    measured, theirs = current(report), torch.as_tensor(candidate(X))
    assert (report.verdict, measured.layers, measured.coverage.weight_bytes) == ("pass", [], 0)
    assert measured.outputs[0].sqnr_db == approx(sqnr([MODEL(X)], [theirs]), abs=1e-3)
    assert measured.accuracy.candidate_correct == int((theirs.argmax(1) == labels).sum())
    report.save(tmp_path)
    assert "no layer that PyTorch can see" in (tmp_path / "comment.md").read_text("utf-8")


@pytest.mark.parametrize("previous", [in_numpy(8), flows.dynamic(MODEL)])
def test_it_is_gated_against_a_previous_model_of_any_runtime(previous):
    report = nsreport.compare(previous, in_numpy(4), X, reference=MODEL)
    assert (said(report), report.runs[0].change.layers) == ([("dropped", "fail")], [])
    assert nsreport.compare(previous, in_numpy(12), X, reference=MODEL).verdict == "pass"


def test_one_that_gives_the_references_outputs_shows_nothing():
    report = nsreport.compare(MODEL, in_numpy(30), X, min_sqnr=20)
    assert said(report) == [("shows-nothing", "warn")]

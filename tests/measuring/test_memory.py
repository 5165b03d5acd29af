"""What keeps a large model within a small machine, shown on small ones."""

import json
import weakref
from pathlib import Path

import pytest
import torch
from pytest import approx
from torch import nn

import nsreport
from nsreport.measuring.blame import widening
from nsreport.measuring.layers.store import Store
from nsreport.report.verify import options_to_repeat
from nsreport.runtimes.torch import runner
from tests import flows
from tests.oracle import measured

VOCABULARY, TOKENS = 1000, 10


class Words(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.hidden = nn.Embedding(VOCABULARY, 32), nn.Linear(32, 32)
        self.mix, self.head = nn.Parameter(torch.randn(32, 32) / 6), nn.Linear(32, VOCABULARY)

    def forward(self, input_ids):
        return self.head(self.hidden(self.embed(input_ids)).tanh() @ self.mix.T)


def tokenize(lines):
    return torch.tensor([[int(line) + place for place in range(TOKENS)] for line in lines])


def half_precision_pair():
    model, noisy = Words().bfloat16().eval(), Words().bfloat16().eval()
    noisy.load_state_dict(
        {name: w + w.std() * torch.randn_like(w) / 20 for name, w in model.state_dict().items()}
    )
    return model, noisy, flows.tokens(2, 3, count=1)


def test_the_blame_keeps_no_float32_copy_of_a_weight(monkeypatch):
    model, noisy, data = half_precision_pair()
    shapes, hold = set(), Store.hold

    def recording(store, tensor, **how):
        shapes.add(tuple(sorted(tensor.shape)))
        return hold(store, tensor, **how)

    monkeypatch.setattr(Store, "hold", recording)
    assert measured(model, noisy, data).blame.unexplained == approx(0, abs=0.05)
    assert shapes and shapes.isdisjoint({(32, 32), (32, VOCABULARY)})


@pytest.mark.parametrize(("has_bfloat16", "within"), [(False, 1e-4), (True, 2**-9)])
def test_a_matrix_that_is_widened_in_parts_gives_the_same_blame(monkeypatch, has_bfloat16, within):
    monkeypatch.setattr("nsreport.measuring.blame.widening._has_bfloat16", lambda: has_bfloat16)
    model, noisy, data = half_precision_pair()
    whole = measured(model, noisy, data).layers
    monkeypatch.setattr(widening, "_CHUNK", 700)
    for ours, theirs in zip(measured(model, noisy, data).layers, whole, strict=True):
        assert (ours.share, ours.harm) == approx((theirs.share, theirs.harm), abs=within)


def test_no_call_finds_more_than_two_earlier_results_alive():
    model, results, alive = Words().eval(), [], []
    candidate = flows.dynamic(model)
    for each in (model, candidate):
        each.register_forward_pre_hook(lambda *_: alive.append(sum(r() is not None for r in results)))
        each.register_forward_hook(lambda module, args, result: results.append(weakref.ref(result)))
    measured(model, candidate, flows.tokens(2, 3))
    assert max(alive) == 2


def test_a_large_first_result_is_let_go_before_the_traces(monkeypatch):
    model, results, alive = Words().eval(), [], []
    candidate = flows.dynamic(model)
    for each in (model, candidate):
        each.register_forward_hook(lambda module, args, result: results.append(weakref.ref(result)))
    trace = runner.trace

    def counting(*args):
        alive.append(sum(result() is not None for result in results))
        return trace(*args)

    monkeypatch.setattr(runner, "trace", counting)
    assert not measured(model, candidate, flows.tokens(2, 3)).doubts
    assert alive[0] == 0


@pytest.mark.parametrize(
    ("settings", "batches"),
    [
        ({}, 1),
        ({"max_memory": 5 * 24 * VOCABULARY * TOKENS}, 4),
        ({"max_memory": "1.2MB", "batch_size": 6}, 3),
    ],
)
def test_texts_come_in_batches_whose_logits_fit_the_memory(settings, batches):
    model, lines = Words().eval(), list(map(str, range(16)))
    report = nsreport.compare(
        model, flows.dynamic(model), lines, tokenizer=f"{__name__}:tokenize", **settings
    )
    assert (report.inputs.samples, report.inputs.batches) == (16, batches)
    assert any("batches of 4 samples" in note for note in report.inputs.notes) == (batches == 4)


def test_an_older_report_is_verified_on_the_batches_of_text_that_it_had(tmp_path):
    model, lines = Words().eval(), list(map(str, range(20)))
    report = nsreport.compare(model, flows.dynamic(model), lines, tokenizer=f"{__name__}:tokenize")
    report = report.replace(command=["nsreport", "build"])
    older = {key: value for key, value in report.options.items() if key != "local_batches"}
    stored = tmp_path / "report.json"
    stored.write_text(json.dumps(report.model_dump(mode="json") | {"format": 1, "options": older}))
    assert options_to_repeat(nsreport.read_report(stored)).batch_size == 16
    assert options_to_repeat(report).batch_size is None


@pytest.mark.parametrize("kind", [str, Path])
def test_the_inputs_may_be_the_path_of_a_file(tmp_path, kind):
    torch.save(torch.randn(12, 16), tmp_path / "inputs.pt")
    model = flows.mlp()
    assert nsreport.compare(model, flows.dynamic(model), kind(tmp_path / "inputs.pt")).inputs.samples == 12

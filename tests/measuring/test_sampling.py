"""The local pass and the blame take a sample. Expected values come from hooks and planted faults."""

import copy
import json
from functools import reduce

import pytest
import torch
from pytest import approx
from torch import nn

import nsreport
from nsreport.config.options import Options
from nsreport.errors import ConfigError
from nsreport.inputs.batch import Batch
from nsreport.judging.figures.measurement import judge_measurement
from nsreport.measuring import comparison
from nsreport.measuring.comparison import Models
from nsreport.measuring.earlier import measure_earlier
from nsreport.measuring.loop import Loop
from nsreport.measuring.reference_results import ReferenceResults
from nsreport.rendering.markdown.documents import render_comment
from nsreport.report.sums import add
from nsreport.report.verify import differing_figures, options_to_repeat
from tests import flows
from tests.matching.test_pairing import Formula
from tests.oracle import layers, measured, outputs, sqnr, tapped


def chain():
    return Formula(lambda m, x: m.c(m.b(m.a(x).relu()).relu()))


def rare_fault(count, showing):
    """The fault in `a` shows only where the first feature is not zero."""
    model, data = chain(), flows.noise(8, 16, count=count)
    for index, batch in enumerate(data):
        batch[:, 0] = 3 if index in showing else 0
    faulty = copy.deepcopy(model)
    faulty.a.weight.data[:, 0].neg_()
    return model, flows.dynamic(faulty), data


def in_shards(model, candidate, data, count):
    batches, backend = [Batch((x,)) for x in data], flows.engine()
    return [
        comparison.measure_models(
            Models(model, candidate), Loop(batches, Options(shard=(i + 1, count)), backend)
        )[0]
        for i in range(count)
    ]


@pytest.mark.parametrize(
    ("count", "showing", "local_batches"),
    [(40, [21], None), (8, [2], None), (40, range(1, 40, 4), None), (40, [21], 2), (40, [21], "all")],
)
def test_a_drop_that_few_batches_make_has_its_culprit(count, showing, local_batches):
    model, faulty, data = rare_fault(count, showing)
    report = nsreport.compare(
        flows.dynamic(model), faulty, data, reference=model, local_batches=local_batches
    )
    run = report.runs[0]
    assert (report.verdict, run.change.culprits) == ("fail", ["a"])
    assert run.previous.sampling == run.current.sampling
    assert "Raise --blame-batches" not in render_comment(report)


@pytest.mark.parametrize("showing", [[21], [7], range(1, 40, 4)])
def test_each_sampled_batch_counts_for_what_it_stands_for(showing):
    model, faulty, data = rare_fault(40, showing)
    result = measured(model, faulty, data)
    expected = sqnr(tapped(model, "a", data), tapped(faulty, "a", data))
    assert layers(result)["a"].local_sqnr_db == approx(expected, abs=0.7)
    blamed_db = 10 * torch.tensor(result.blame.signal / result.blame.error).log10().item()
    assert blamed_db == approx(sqnr(outputs(model, data), outputs(faulty, data)), abs=0.7)


@pytest.mark.parametrize(("count", "local_batches"), [(8, None), (20, "all"), (20, 20)])
def test_few_batches_or_all_are_taken_whole(count, local_batches):
    model, faulty, data = rare_fault(count, [2])
    report = nsreport.compare(model, faulty, data, local_batches=local_batches)
    expected = sqnr(tapped(model, "a", data), tapped(faulty, "a", data))
    assert layers(report.runs[0].current)["a"].local_sqnr_db == approx(expected, abs=1e-3)
    assert "Local figures" not in render_comment(report)


def test_the_report_says_what_was_sampled():
    model, faulty, data = rare_fault(40, [21])
    comment = render_comment(nsreport.compare(model, faulty, data))
    assert "from 9 of 40 batches: an even spread, and batch 21, which stands out" in comment
    comment = render_comment(nsreport.compare(model, flows.dynamic(model), data[:20], local_batches=3))
    assert "from 3 of 20 batches, spread evenly" in comment


def test_a_further_batch_runs_each_model_once():
    def calls(count):
        model, seen = chain(), []
        candidate = flows.dynamic(model)
        for each in (model, candidate):
            each.register_forward_pre_hook(lambda *_: seen.append(1))
        measured(model, candidate, flows.noise(8, 16, count=1) * count)
        return len(seen)

    assert calls(30) - calls(10) == 2 * 20


def test_shards_sample_what_one_run_does():
    model, data = chain(), flows.noise(32, 16, count=20)
    candidate = flows.dynamic(model)
    merged = judge_measurement(reduce(add, in_shards(model, candidate, data, 3)), 0)
    whole = measured(model, candidate, data)
    assert (merged.sampling, merged.blame, merged.layers) == (whole.sampling, whole.blame, whole.layers)


def test_a_shard_adds_its_own_outstanding_batch_and_verify_compares_like_with_like():
    model, faulty, data = rare_fault(40, [21])
    merged = judge_measurement(reduce(add, in_shards(model, faulty, data, 3)), 0)
    expected = sqnr(tapped(model, "a", data), tapped(faulty, "a", data))
    assert merged.sampling.added == [21] and layers(merged)["a"].local_sqnr_db == approx(expected, abs=0.7)
    whole = nsreport.compare(model, faulty, data)
    recorded = whole.replace(runs=[whole.runs[0].replace(current=merged)])
    assert list(differing_figures(recorded, whole)) == []


def test_a_report_from_before_sampling_is_verified_on_every_batch(tmp_path):
    model, data = chain(), flows.noise(8, 16, count=12)
    report = nsreport.compare(model, flows.dynamic(model), data, local_batches="all")
    options = {key: value for key, value in report.options.items() if key != "local_batches"}
    current = report.runs[0].current
    edited = [layer.replace(local_sqnr_db=1) if layer.name == "b" else layer for layer in current.layers]
    run = report.runs[0].replace(current=current.replace(sampling=None, layers=edited))
    stored = report.replace(options=options, command=["nsreport", "build"], runs=[run])
    (tmp_path / "report.json").write_text(json.dumps(stored.model_dump(mode="json") | {"format": 1}))
    stored = nsreport.read_report(tmp_path / "report.json")
    assert options_to_repeat(stored).local_batches == "all"
    assert [each.recorded for each in differing_figures(stored, report)] == [1]


def test_the_base_commit_takes_the_heads_batches(tmp_path):
    model, faulty, data = rare_fault(40, [21])
    loop = Loop([Batch((x,)) for x in data], Options(), flows.engine())
    with comparison.open_comparison(Models(model, faulty), loop) as opened:
        (head,) = opened.measure(ReferenceResults(tmp_path))
    with comparison.open_comparison(Models(model, flows.dynamic(model)), loop) as opened:
        base, _ = measure_earlier(lambda detail: opened, head, tmp_path)
    assert base.sampling == head.sampling and 21 in base.blame.batches


def test_a_batch_that_is_run_again_gets_the_state_that_it_had():
    class Counting(nn.Module):
        def __init__(self):
            super().__init__()
            self.a, self.calls = nn.Linear(16, 16), 0

        def forward(self, x):
            self.calls += 1
            return self.a(x * (100 if self.calls == 10 else 1))

    model, data = Counting().eval(), flows.noise(8, 16, count=20)
    candidate = flows.dynamic(model)
    result = measured(model, candidate, iter(data))
    exact = torch.cat(outputs(model, data))
    assert result.sampling.added == [9]
    assert layers(result)["a"].local.signal * 20 / 8 == approx(exact.square().sum().item(), rel=0.01)


def test_a_layer_that_one_batch_runs_gets_its_local_figure():
    model = Formula(lambda m, x: m.c(m.a(x) if x[0, 0] < 1 else m.b(x)))
    data = [x.tanh() for x in flows.noise(8, 16, count=20)]
    data[9][0, 0] = 1
    candidate = flows.dynamic(model)
    expected = sqnr(tapped(model, "b", data[9:10]), tapped(candidate, "b", data[9:10]))
    assert layers(measured(model, candidate, data))["b"].local_sqnr_db == approx(expected, abs=0.01)


@pytest.mark.parametrize("value", [0, -1, 2.5, "some", True])
def test_a_wrong_number_of_local_batches_is_refused(value):
    with pytest.raises(ConfigError, match="from 1 up, or `all`"):
        Options(local_batches=value)

"""What ships is gated, and the candidate beside it gives the layers."""

import copy

import pytest
import torch
from pytest import approx
from torch import nn

import nsreport
from nsreport.config.options import Options
from nsreport.inputs.batch import Batch
from nsreport.judging.change.description import describe_change
from nsreport.judging.figures.measurement import judge_measurement
from nsreport.measuring.comparison import Models, measure_models
from nsreport.measuring.loop import Loop
from nsreport.report.sums import add
from tests import flows
from tests.heads import current, said
from tests.oracle import outputs, sqnr, total_share

MODEL, DATA = flows.mlp(), flows.noise(8, 16)
INT8 = flows.dynamic(MODEL)


def comment(report, folder):
    report.save(folder)
    return (folder / "comment.md").read_text("utf-8")


def scaled(model, factor):
    return lambda x: model(x) * factor


def test_the_gate_takes_what_ships_and_the_shares_take_the_twin(tmp_path):
    shipped = scaled(INT8, 1.3)
    report = nsreport.compare(MODEL, INT8, DATA, shipped=shipped, min_sqnr=20)
    found, (ours, twin, ships) = current(report), (outputs(m, DATA) for m in (MODEL, INT8, shipped))
    assert said(report) == [("below-minimum", "fail")]
    assert found.outputs[0].sqnr_db == approx(sqnr(ours, ships), abs=0.01)
    assert found.twin.outputs[0].sqnr_db == approx(sqnr(ours, twin), abs=0.01)
    assert found.runtime_gap_db == approx(sqnr(twin, ships), abs=0.01)
    assert total_share(found) == approx(1, abs=0.1)
    assert "Culprit: the runtime gap" in comment(report, tmp_path)


def test_a_small_gap_is_shown_and_accuses_nobody(tmp_path):
    report = nsreport.compare(INT8, INT8, DATA, reference=MODEL, shipped=scaled(INT8, 1.0001))
    text = comment(report, tmp_path)
    assert report.verdict == "pass" and "Runtime gap: 80.0 dB" in text and "Culprit" not in text


def test_a_drop_that_only_the_runtime_makes_names_no_layer(tmp_path):
    report = nsreport.compare(INT8, INT8, DATA, reference=MODEL, shipped=scaled(INT8, 1.3))
    change = report.runs[0].change
    assert (report.verdict, change.culprits, change.twin_drop_db) == ("fail", [], 0)
    assert "Culprit: the runtime gap" in comment(report, tmp_path)


def test_a_drop_that_the_twin_shares_names_its_layer(tmp_path):
    damaged = copy.deepcopy(MODEL)
    name, last = [(n, m) for n, m in damaged.named_modules() if isinstance(m, nn.Linear)][-1]
    last.weight.data *= 1.3
    twin = flows.dynamic(damaged)
    report = nsreport.compare(INT8, twin, DATA, reference=MODEL, shipped=scaled(twin, 1.0001))
    assert report.runs[0].change.culprits == [name]
    assert "Culprit: the runtime gap" not in comment(report, tmp_path)


def test_shipping_the_float_model_by_mistake_is_no_plain_pass():
    report = nsreport.compare(MODEL, INT8, DATA, shipped=scaled(MODEL, 1), min_sqnr=20)
    assert said(report) == [("shows-nothing", "warn")]


def test_metrics_score_what_ships():
    labels = [MODEL(x).argmax(1) for x in DATA]
    batches = list(zip(DATA, labels, strict=True))
    report = nsreport.compare(
        MODEL, INT8, batches, labels="last", shipped=scaled(INT8, -1), max_metric_loss=0.1
    )
    assert (report.verdict, current(report).accuracy.candidate_correct) == ("fail", 0)


def test_shards_merge_to_the_gap_of_the_whole():
    def shipped(x):
        return INT8(x) + x.abs().max() / 10

    parts = [
        measure_models(
            Models(MODEL, INT8, shipped=shipped),
            Loop([Batch((x,)) for x in DATA], Options(shard=(i, 2)), flows.engine()),
        )[0]
        for i in (1, 2)
    ]
    merged = judge_measurement(add(*parts), 0)
    assert merged.runtime_gap_db == approx(sqnr(outputs(INT8, DATA), outputs(shipped, DATA)), abs=0.01)


def miscompile(graph, example_inputs):
    return lambda *inputs: [each * 1.1 for each in graph(*inputs)]


def whole(model):
    return torch.compile(model, backend=miscompile)


def in_place(model):
    model.compile(backend=miscompile)
    return model


def forward_only(model):
    model.forward = torch.compile(model.forward, backend=miscompile)
    return model


def in_a_function(model):
    inner = torch.compile(lambda x: model(x), backend=miscompile)
    return lambda x: inner(x)


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = copy.deepcopy(MODEL)

    def forward(self, x):
        return self.body(x)


@pytest.mark.parametrize("compile_it", [whole, in_place, forward_only, in_a_function])
def test_a_compiled_candidate_is_gated_as_compiled_and_watched_eagerly(compile_it):
    torch.compiler.reset()
    rounded = Net().eval()
    for weight in rounded.parameters():
        weight.data = (weight.data * 200).round() / 200
    eager, compiled = outputs(rounded, DATA), compile_it(rounded)
    found = current(nsreport.compare(Net().eval(), compiled, DATA))
    assert found.outputs[0].sqnr_db == approx(sqnr(outputs(MODEL, DATA), [y * 1.1 for y in eager]), abs=0.01)
    assert found.runtime_gap_db == approx(20, abs=0.01) and found.layers
    assert any("torch.compile" in note for note in found.notes)


def test_a_compiled_model_with_state_is_called_in_order_and_left_as_found():
    class Running(nn.Module):
        def __init__(self, rate):
            super().__init__()
            self.rate, self.inner = rate, copy.deepcopy(MODEL)
            self.register_buffer("mean", torch.zeros(()))

        def forward(self, x):
            self.mean.add_(x.mean() * self.rate)
            return self.inner(x) + self.mean

    compiled = torch.compile(Running(1.1), backend="eager")
    found = current(nsreport.compare(Running(1), Running(1.1), DATA, shipped=compiled))
    assert found.outputs[0].sqnr_db == approx(sqnr(*(outputs(Running(r), DATA) for r in (1, 1.1))), abs=0.01)
    assert (found.runtime_gap_db, float(compiled.mean)) == (200, 0)


def test_a_changed_layer_is_named_though_its_error_cancels_in_the_twin():
    model = flows.ready(nn.Sequential(nn.Linear(16, 16, bias=False), nn.Linear(16, 16, bias=False)))

    def with_gains(*gains):
        changed = copy.deepcopy(model)
        for layer, gain in zip(changed, gains, strict=True):
            layer.weight.data *= gain
        return changed

    data, twins = flows.noise(8, 16), (with_gains(1.001, 0.97), with_gains(1.06, 0.97))
    previous, head = (
        nsreport.compare(model, twin, data, shipped=scaled(twin, 1.02)).runs[0].current for twin in twins
    )
    change = describe_change(previous, head, warn_db=1, seed=0)
    assert change.drop_db > 10 and change.twin_drop_db < 1
    assert (change.culprits, change.runtime_is_culprit) == (["0"], False)

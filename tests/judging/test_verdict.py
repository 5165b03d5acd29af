"""The verdict's table, on real models whose error is planted."""

import copy
import math

import pytest
import torch
from pytest import approx
from torch import nn
from torch.ao import quantization as tq

import nsreport
from nsreport.config.options import Options
from nsreport.judging.verdict import judge
from nsreport.report.schema import Base, SettingChange, Sums
from tests import flows
from tests.matching.test_pairing import DATA, Formula
from tests.oracle import outputs, sqnr


def at(db, second_db=40):
    """A model whose two outputs are this far from those of `at(None)`."""
    gains = [1 if db is None else 1 + 10 ** (-each / 20) for each in (db, second_db)]
    return Formula(lambda m, x: (m.a(x) * gains[0], m.b(x) * gains[1]))


def three_way(previous, current, **options):
    return nsreport.compare(previous, current, DATA, reference=at(None), **options)


def codes(report):
    return [reason.code for reason in report.reasons]


@pytest.mark.parametrize(
    ("drop_db", "options", "verdict"),
    [
        (-5, {}, "pass"),
        (0.9, {}, "pass"),
        (1.1, {}, "warn"),
        (2.1, {}, "fail"),
        (2.1, {"max_drop": 5}, "pass"),
        (2.1, {"accept_drop": True}, "warn"),
        (0.5, {"min_sqnr": 30}, "fail"),
        (2.1, {"min_sqnr": 30, "accept_drop": True}, "fail"),
    ],
)
def test_the_drop_and_the_minimum_decide(drop_db, options, verdict):
    report = three_way(at(30), at(30 - drop_db, 40 - min(drop_db, 0)), **options)
    change = report.runs[0].change
    assert (report.verdict, change.drop_db) == (verdict, approx(drop_db, abs=0.01))
    assert (change.interval.low, change.interval.high) == approx((drop_db, drop_db), abs=0.01)
    has_culprits = drop_db > options.get("max_drop", 2) / 2 or verdict == "fail"
    assert change.culprits == ["mul"] * has_culprits


def test_the_output_that_drops_most_decides_even_if_it_is_not_the_lowest():
    report = three_way(at(20, 40), at(20, 30))
    assert (report.verdict, report.runs[0].change.output) == ("fail", "output.1")


def test_a_run_with_no_limit_is_gated_by_the_floors():
    assert codes(nsreport.compare(at(None), at(30), DATA)) == []
    assert codes(nsreport.compare(at(None), at(2), DATA)) == ["below-floor"]
    assert nsreport.compare(at(None), at(30), DATA, min_sqnr=29).verdict == "pass"


def test_a_reference_that_is_not_finite_never_passes():
    broken = Formula(lambda m, x: m.a(x) * math.nan)
    assert nsreport.compare(broken, copy.deepcopy(broken), DATA, min_sqnr=0).verdict == "error"


def test_a_candidate_that_is_no_longer_quantized_fails_though_it_is_perfect():
    model = flows.mlp()
    for candidate in (copy.deepcopy(model), flows.cast(model, torch.float16)):
        report = nsreport.compare(flows.dynamic(model), candidate, DATA, reference=model)
        assert (report.verdict, codes(report)[0]) == ("fail", "less-quantized")


@pytest.mark.parametrize(
    ("run", "report", "options", "expected"),
    [
        ({"reference_drift": Sums(signal=1, error=0.01, count=1)}, {}, {}, ("warn", "reference-changed")),
        (
            {},
            {"base": Base(ref="main", gate_changes=[SettingChange(what="max-drop", before="2", after="9")])},
            {},
            ("warn", "gate-changed"),
        ),
        ({"base_error": "It raised.", "previous": None}, {}, {}, ("error", "base-failed")),
        (
            {"base_error": "It raised.", "previous": None},
            {},
            {"accept_drop": True, "min_sqnr": 0},
            ("warn", "accepted"),
        ),
        ({"error": "It died.", "current": None}, {}, {"accept_drop": True}, ("error", "not-measured")),
    ],
)
def test_what_happened_around_the_measurement_is_judged(run, report, options, expected):
    passing = three_way(at(30), at(30))
    changed = passing.model_copy(update={"runs": [passing.runs[0].model_copy(update=run)], **report})
    judged = judge(changed, changed.runs, Options(**options))
    assert (passing.verdict, judged.verdict, *codes(judged)) == ("pass", *expected)


def test_judging_again_changes_nothing():
    report = three_way(at(30), at(20))
    assert judge(report, report.runs, Options()) == report


def test_a_few_ruined_samples_fail_with_an_interval_that_touches_zero():
    data = flows.noise(128, 16, count=1)
    ruined = torch.ones(128, 1).index_fill(0, torch.tensor([3, 50, 99]), 20)
    reference, previous, current = (
        Formula(lambda m, x, k=k: m.a(x) * (1 + 0.01 * k)) for k in (0, 1, ruined)
    )
    change = nsreport.compare(previous, current, data, reference=reference).runs[0].change
    truth = outputs(reference, data)
    assert change.drop_db == approx(
        sqnr(truth, outputs(previous, data)) - sqnr(truth, outputs(current, data)), abs=0.01
    )
    assert change.interval.low == approx(0, abs=0.01) and change.interval.high > change.drop_db > 2


def test_the_culprit_comes_with_the_setting_that_changed():
    model = flows.mlp()
    model[2].weight.data[0] *= 100
    model[4].weight.data[:, 0] = 0
    previous = flows.dynamic(model, spec={nn.Linear: tq.per_channel_dynamic_qconfig})
    current = flows.dynamic(
        model, spec={nn.Linear: tq.per_channel_dynamic_qconfig, "2": tq.default_dynamic_qconfig}
    )
    run = nsreport.compare(previous, current, DATA, reference=model).runs[0]
    (row,) = run.change.layers
    assert run.change.culprits == [row.name] == ["2"]
    assert row.settings == [SettingChange(what="weights", before="per-channel", after="per-tensor")]
    assert [(each.cause, each.new) for each in run.current.findings] == [("per-tensor-weights", True)]


def test_the_owner_of_a_scale_is_the_culprit_for_those_that_inherit_it():
    model, data = flows.ConvNet(), flows.images()
    previous, current = flows.fx(model, data), flows.fx(model, data)
    current.block_relu_scale_0 *= 8
    assert nsreport.compare(previous, current, data, reference=model).runs[0].change.culprits == ["block:add"]


def test_with_a_quantized_reference_culprits_are_ranked_by_local_error():
    model, data = flows.ConvNet(), flows.images()
    reference, current = flows.fx(model, data), flows.fx(model, data)
    current.block.conv2.scale /= 16
    change = nsreport.compare(flows.fx(model, data[:1]), current, data, reference=reference).runs[0].change
    assert (change.culprits[0], change.ranked_by) == ("block.conv2", "local-error")


def test_an_inserted_layer_is_added_and_those_after_it_are_renamed():
    old = flows.ready(
        nn.Sequential(nn.Linear(16, 16), nn.Linear(16, 16), nn.ReLU(), nn.Linear(16, 16), nn.Tanh())
    )
    new = nn.Sequential(old[0], nn.Linear(16, 16), *old[1:4]).eval()
    before, after = (nsreport.compare(model, flows.dynamic(model), DATA) for model in (old, new))
    run = after.runs[0].model_copy(update={"previous": before.runs[0].current})
    rows = judge(after, [run], Options(max_drop=99)).runs[0].change.layers
    assert [(row.status, row.name, row.previous_name) for row in rows] == [
        ("added", "1", None),
        ("renamed", "2", "1"),
        ("renamed", "3", "2"),
        ("renamed", "4", "3"),
        ("removed", "4", None),
    ]

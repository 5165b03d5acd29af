"""What fails against a previous model although the decibels allow it."""

import copy

import pytest
import torch
from pytest import approx
from scipy import stats

import nsreport
from nsreport.config.options import Options
from nsreport.judging.verdict import judge
from tests.heads import Heads, X, changed, current, int8, ruined, said
from tests.judging.test_floors import identity, scores, wrong_on

MODEL = identity(10)
INPUTS, LABELS = scores(10, 400)


def between(before, after, inputs=INPUTS, **options):
    """Both commits miss the samples that these functions pick."""
    options = {"logits": True, "max_drop": 99, "batch_size": 400, **options}
    return nsreport.compare(
        wrong_on(MODEL, before), wrong_on(MODEL, after), inputs, reference=MODEL, **options
    )


@pytest.mark.parametrize(
    ("more", "options", "expected"),
    [
        (20, {}, [("answers-lost", "fail")]),
        (20, {"max_answer_loss": 0.06}, [("answers-lost", "warn")]),
        (20, {"max_answer_loss": 0.2}, []),
        (20, {"accept_drop": True}, [("accepted", "warn")]),
        (7, {"max_answer_loss": 0.001}, []),
        (-20, {}, []),
    ],
)
def test_lost_answers_fail_past_the_limit_and_beyond_chance(more, options, expected):
    assert said(between(lambda row: row < 40, lambda row: row < 40 + more, **options)) == expected


def test_the_reason_holds_the_figures_and_the_run_gets_its_culprits():
    report = between(lambda row: row < 40, lambda row: (row >= 5) & (row < 65))
    figure = report.reasons[0].figure
    assert (figure.before, figure.value, figure.change, figure.limit) == approx((0.9, 0.85, 0.05, 0.02))
    assert figure.p_value == approx(stats.binomtest(5, 30).pvalue, rel=1e-3)
    assert report.runs[0].change.ranked_by is not None


def test_as_many_answers_lost_elsewhere_are_no_loss():
    assert between(lambda row: row < 60, lambda row: row >= 338).reasons == []


def test_lost_accuracy_fails_where_the_agreement_holds():
    """The previous model put right what the reference gets wrong, and this one spoils what it gets right."""
    labels = LABELS.where(torch.arange(400) >= 16, (LABELS + 1) % 10)
    (reason,) = between(lambda row: row < 16, lambda row: row >= 384, (INPUTS, labels)).reasons
    assert (reason.code, reason.verdict, reason.figure.kind) == ("answers-lost", "fail", "accuracy")
    assert (reason.figure.before, reason.figure.value) == approx((1, 0.92))


def test_a_limit_on_a_metric_replaces_the_rules_on_answers():
    for limit, expected in ((0.1, []), (0.04, [("metric", "fail")])):
        report = between(lambda row: row < 0, lambda row: row < 20, (INPUTS, LABELS), max_metric_loss=limit)
        assert said(report) == expected


def test_a_lost_class_fails_where_the_other_classes_make_up_for_it():
    (reason,) = between(lambda row: row < 32, lambda row: (row % 10 == 7) & (row < 320)).reasons
    assert (reason.code, reason.verdict, reason.figure.part) == ("class-lost", "fail", "class `7`")
    assert (reason.figure.before, reason.figure.value) == approx((37 / 40, 8 / 40))
    assert reason.figure.p_value == approx(10 * stats.fisher_exact([[3, 37], [32, 8]]).pvalue, rel=1e-3)


def test_the_tokens_of_one_ruined_sample_count_as_one():
    x = scores(10, 40 * 50)[0].view(40, 50, 10)
    for ruined_samples, verdict in ((2, "pass"), (10, "fail")):
        candidate = int8(MODEL, then=lambda y, n=ruined_samples: torch.cat([y[:n].roll(1, -1), y[n:]]))
        assert changed(MODEL, candidate, [x], logits=True, max_drop=99).verdict == verdict


def test_a_first_quantization_warns_and_is_left_to_the_floors_and_limits():
    model = Heads(lambda a, b: b)

    def first(candidate, **options):
        return said(nsreport.compare(copy.deepcopy(model), candidate, X, reference=model, **options))

    news = ("first-quantization", "warn")
    assert first(int8(model)) == [news]
    assert first(int8(model), min_sqnr=90) == [("below-minimum", "fail"), news]
    assert first(ruined(model), accept_drop=True) == [("below-floor", "fail"), news]


@pytest.mark.parametrize(("names", "expected"), [("ab", []), ("ba", [("outputs-changed", "fail")])])
def test_outputs_that_swap_their_names_fail(names, expected):
    old = Heads(lambda a, b: {"a": a, "b": b[:, :4]})
    new = Heads(lambda a, b: dict(zip(names, (a, b[:, :4]), strict=True)))
    before, after = (nsreport.compare(model, int8(model), X) for model in (old, new))
    assert said(judge(after, [after.runs[0].replace(previous=current(before))], Options())) == expected

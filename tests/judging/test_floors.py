"""What fails with no option and no previous model."""

import random

import numpy as np
import pytest
import torch
from pytest import approx
from scipy import stats
from torch import nn

import nsreport
from nsreport.judging.chance import binomial_tail, fisher_test
from tests.heads import Heads, X, int8, ruined, said


def scores(classes, count, samples=None):
    """Inputs that an identity takes for these classes in turn, and their labels."""
    labels = torch.arange(count) % classes if samples is None else samples
    noise = torch.randn(len(labels), classes, generator=torch.Generator().manual_seed(0))
    return noise + 12 * torch.eye(classes)[labels], labels


def identity(classes):
    model = nn.Sequential(nn.Linear(classes, classes, bias=False)).eval()
    nn.init.eye_(model[0].weight)
    return model


def wrong_on(model, rows):
    """An int8 copy that gives the next class for these samples."""
    return int8(model, then=lambda y: y.roll(1, -1).where(rows(torch.arange(len(y)))[:, None], y))


def alone(model, candidate, inputs, **options):
    return nsreport.compare(model, candidate, inputs, batch_size=10_000, blame_batches=0, **options)


@pytest.mark.parametrize(
    ("classes", "wrong", "options", "expected"),
    [
        (2, 80, {}, None),
        (2, 140, {}, ("below-floor", 0.75)),
        (10, 160, {}, None),
        (10, 220, {}, ("below-floor", 0.55)),
        (10, 220, {"min_agreement": 0.4}, None),
        (10, 4, {"min_agreement": 0.995}, ("below-minimum", 0.995)),
    ],
)
def test_agreement_must_be_halfway_from_the_best_constant_to_all(classes, wrong, options, expected):
    model, (x, _) = identity(classes), scores(classes, 400)
    report = alone(model, wrong_on(model, lambda row: row < wrong), x, logits=True, **options)
    assert [(each.code, each.figure.limit) for each in report.reasons] == [expected] * bool(expected)
    assert [each.figure.value for each in report.reasons] == approx([1 - wrong / 400] * bool(expected))


def test_the_floor_of_very_uneven_classes_is_nine_tenths():
    model, (x, _) = identity(2), scores(2, 0, (torch.arange(400) >= 396).long())
    assert alone(model, wrong_on(model, lambda row: row < 20), x, logits=True).verdict == "pass"
    reason = alone(model, wrong_on(model, lambda row: row < 80), x, logits=True).reasons[0]
    assert (reason.verdict, reason.figure.limit) == ("fail", 0.9)


@pytest.mark.parametrize(
    ("wrong", "options", "verdict"),
    [(36, {}, "pass"), (44, {}, "fail"), (44, {"max_metric_loss": 0.2}, "pass")],
)
def test_nine_tenths_of_the_accuracy_must_be_kept(wrong, options, verdict):
    model = identity(10)
    report = alone(model, wrong_on(model, lambda row: row < wrong), scores(10, 400), logits=True, **options)
    assert report.verdict == verdict
    assert all((each.figure.kind, each.figure.value) == ("accuracy", 0.89) for each in report.reasons)


def test_a_loss_of_accuracy_within_chance_passes():
    model = identity(10)
    assert alone(model, wrong_on(model, lambda row: row < 3), scores(10, 20), logits=True).verdict == "pass"


@pytest.mark.parametrize(("classes", "each"), [(10, 20), (200, 20)])
def test_a_dead_class_fails_and_is_named(classes, each):
    model, (x, _) = identity(classes), scores(classes, classes * each)
    candidate = int8(model, lambda model: model[0].weight[7].zero_())
    (reason,) = alone(model, candidate, x, logits=True).reasons
    assert (reason.verdict, reason.figure.part, reason.figure.value) == ("fail", "class `7`", 0)
    assert alone(model, candidate, x, logits=True, min_agreement=0).verdict == "pass"


def test_a_segmenters_small_class_cannot_vanish():
    labels = torch.arange(16 * 64).remainder(2).masked_fill(torch.arange(16 * 64) % 64 < 2, 2)
    model, x = identity(3), scores(3, 0, labels)[0].view(16, 8, 8, 3)
    candidate = int8(model, lambda model: model[0].weight[2].fill_(-1))
    (reason,) = alone(model, candidate, x, read={"output": "logits:-1"}).reasons
    assert (reason.verdict, reason.figure.part) == ("fail", "class `2`")


def test_a_rare_tag_in_rows_of_labels_cannot_vanish():
    model = Heads(lambda a, b: b > 0.33)
    (reason,) = alone(model, int8(model, then=torch.zeros_like), X).reasons
    assert model(X).float().mean() < 0.1 and (reason.verdict, reason.figure.part) == ("fail", "class `1`")
    assert alone(model, int8(model), X).reasons == []


def test_labels_that_are_no_better_than_a_constant_and_too_few_to_tell_are_an_error():
    model, (x, _) = identity(2), scores(2, 0, (torch.arange(12) < 4).long())
    model.register_forward_hook(lambda module, args, y: y.argmax(1))
    assert said(alone(model, int8(model, then=torch.zeros_like), x)) == [("not-judged", "error")]


def test_a_constant_temperature_in_kelvin_fails():
    model = Heads(lambda a, b: b[:, 0] * 20 + 290)
    constant = int8(model, then=lambda y: y * 0 + y.mean())
    report = alone(model, constant, X, min_sqnr=10)
    (reason,) = report.reasons
    assert report.runs[0].current.outputs[0].sqnr_db > 30
    assert (reason.verdict, reason.figure.kind, reason.figure.value) == (
        "fail",
        "varying-sqnr",
        approx(0, abs=0.01),
    )
    assert alone(model, int8(model), X).verdict == alone(model, constant, X, min_sqnr=-1).verdict == "pass"


def test_under_eight_samples_the_floor_is_on_the_whole_signal():
    model = Heads(lambda a, b: b)
    for gain, verdict in ((0.35, "pass"), (0.25, "fail")):
        assert alone(model, int8(model, then=lambda y, gain=gain: y * gain), X[:7]).verdict == verdict


def test_a_small_shift_that_flips_a_probabilitys_answers_fails_above_the_minimum():
    model = Heads(lambda a, b: 0.47 + (b[:, 0] * 3).tanh() / 50)
    report = alone(model, int8(model, then=lambda y: y + 0.04), X, min_sqnr=10)
    assert report.runs[0].current.outputs[0].sqnr_db > 20 and ("below-floor", "fail") in said(report)


@pytest.mark.parametrize(
    "options",
    [{"min_agreement": 0.5}, {"max_kl": 1}, {"max_metric_loss": 0.1}],
    ids=lambda each: next(iter(each)),
)
def test_a_limit_that_cannot_apply_to_the_model_is_an_error(options):
    model = Heads(lambda a, b: b)
    assert said(alone(model, int8(model), X, **options)) == [("limit-not-applied", "error")]


@pytest.mark.parametrize(
    "draw",
    [
        lambda shape: torch.randn(shape),
        lambda shape: torch.from_numpy(np.random.randn(*shape)).float(),
        lambda shape: random.gauss(0, 1),
    ],
    ids=["torch", "numpy", "random"],
)
def test_noise_from_a_global_generator_is_shared_by_both_models(draw):
    model = Heads(lambda a, b: b + draw(b.shape) / 10)
    report = alone(model, int8(model), X)
    assert report.reasons == [] and report.runs[0].current.outputs[0].sqnr_db > 30
    assert alone(model, ruined(model), X).verdict == "fail"


def test_noise_that_the_models_do_not_share_is_an_error():
    model = Heads(
        lambda a, b: b + torch.from_numpy(np.random.default_rng().normal(size=b.shape)).float() / 50
    )
    report = nsreport.compare(int8(model), int8(model), X, reference=model)
    assert ("not-judged", "error") in said(report) and "two calls of the reference" in report.reasons[0].text


@pytest.mark.parametrize(
    ("count", "total", "chance"), [(0, 9, 0.5), (260, 400, 0.75), (89_700, 100_000, 0.9)]
)
def test_the_binomial_tail_is_scipys(count, total, chance):
    assert binomial_tail(count, total, chance) == approx(stats.binom.cdf(count, total, chance), rel=1e-6)


@pytest.mark.parametrize(
    ("total", "before", "after"), [(8, 0, 8), (20, 3, 3), (300, 40, 12), (50_000, 900, 1000)]
)
def test_fishers_test_is_scipys(total, before, after):
    expected = stats.fisher_exact([[before, total - before], [after, total - after]]).pvalue
    assert fisher_test(total, before, after) == approx(expected, rel=1e-3)


def test_logarithms_in_place_of_probabilities_fail_although_every_answer_agrees():
    model, (x, _) = nn.Sequential(identity(4), nn.Softmax(-1)), scores(4, 200)
    report = alone(model, int8(model, then=lambda y: (y + 1e-9).log()), x, read={"output": "probabilities"})
    assert (report.runs[0].current.outputs[0].agreement, report.verdict) == (1, "fail")

"""Agreement, the best constant answer and what varies between samples, each against its formula."""

import itertools
import math
import types
from functools import reduce

import pytest
import torch
import torchmetrics
import transformers
from pytest import approx
from torch import distributions

import nsreport
from nsreport.judging.figures.measurement import judge_measurement
from nsreport.report.sums import add
from tests.heads import Heads, X, current, int8, ruined
from tests.measuring.test_sampling import in_shards
from tests.oracle import sqnr

MODEL = Heads(lambda a, b: b)


def noisy(model):
    return int8(model, lambda model: model.b.weight.add_(model.b.weight.flip(0) / 2))


def measured(model, candidate, inputs=X, **options):
    return current(nsreport.compare(model, candidate, inputs, blame_batches=0, **options))


def share(mask):
    return approx(mask.double().mean().item(), abs=1e-6)


@pytest.mark.parametrize("size", [128, 5])
@pytest.mark.parametrize(
    ("finish", "role", "answers"),
    [
        (lambda a, b: b, "logits", lambda y: y.argmax(1)),
        (lambda a, b: b.softmax(1), "probabilities", lambda y: y.argmax(1)),
        (lambda a, b: b[:, 3].sigmoid(), "probabilities", lambda y: (y > 0.5).long()),
        (lambda a, b: b.argmax(1), "labels", lambda y: y),
        (lambda a, b: b.unflatten(1, (5, 2, 1)), "logits:1", lambda y: y.argmax(1).flatten()),
    ],
)
def test_classes_agree_by_the_share_that_are_equal(finish, role, answers, size):
    model = Heads(finish)
    expected, found = (torch.cat([answers(side(x)) for x in X.split(size)]) for side in (model, noisy(model)))
    (output,) = measured(model, noisy(model), batch_size=size, read={"output": role}).outputs
    assert (output.answers.kind, output.answers.count) == ("class", len(expected))
    assert output.agreement == share(expected == found)
    assert output.answers.constant_agreement == share(expected == expected.mode().values)


def test_tokens_agree_on_the_positions_that_are_no_padding():
    torch.manual_seed(0)
    sizes = {"vocab_size": 50, "hidden_size": 16, "intermediate_size": 32, "num_attention_heads": 2}
    model = transformers.LlamaForCausalLM(transformers.LlamaConfig(**sizes, num_hidden_layers=1)).eval()
    candidate = int8(model, lambda model: model.lm_head.weight.add_(model.lm_head.weight.flip(0) / 2))
    is_real = torch.arange(16) < torch.arange(4, 12)[:, None]
    batch = {"input_ids": torch.randint(3, 50, (8, 16)), "attention_mask": is_real.long()}
    expected, found = (side(**batch).logits.argmax(-1)[is_real] for side in (model, candidate))
    answers = measured(model, candidate, [batch]).outputs[0].answers
    assert (answers.kind, answers.count, answers.agreement) == ("token", 60, share(expected == found))


def test_decisions_agree_by_the_f1_of_the_positive_ones():
    model = Heads(lambda a, b: b - 0.15)
    expected, found = model(X) > 0, noisy(model)(X) > 0

    def f1(decisions):
        return torchmetrics.functional.f1_score(decisions.long(), expected.long(), "binary").item()

    constants = (torch.tensor(row).expand_as(expected) for row in itertools.product([0, 1], repeat=10))
    answers = measured(model, noisy(model), read={"output": "multilabel"}).outputs[0].answers
    assert (answers.kind, answers.count) == ("decisions", int(expected.sum()))
    assert (answers.agreement, answers.constant_agreement) == approx(
        (f1(found), max(map(f1, constants))), abs=1e-5
    )


def varying_db(model, candidate, batches):
    expected, found = (torch.cat([side(x) for x in batches]).double() for side in (model, candidate))
    return 10 * math.log10((expected - expected.mean(0)).square().sum() / (expected - found).square().sum())


@pytest.mark.parametrize("size", [1, 7, 128])
@pytest.mark.parametrize(("width", "tolerance"), [(1, 0.01), (10, 0.01), (3000, 1)])
def test_the_varying_sqnr_leaves_out_each_values_mean_over_samples(size, width, tolerance):
    model = Heads(lambda a, b: b + 290 + torch.linspace(0, 1, width), width)
    (output,) = measured(model, noisy(model), batch_size=size).outputs
    assert output.varying_sqnr_db == approx(varying_db(model, noisy(model), X.split(size)), abs=tolerance)


@pytest.mark.parametrize("count", [2, 5])
def test_shards_merge_to_the_varying_sqnr_and_the_answers_of_the_whole(count):
    model, batches = Heads(lambda a, b: (a + 290, b.softmax(1))), X[X[:, 0].argsort()].split(24)
    merged = judge_measurement(reduce(add, in_shards(model, noisy(model), batches, count)[::-1]), 0)
    expected = varying_db(lambda x: model(x)[0], lambda x: noisy(model)(x)[0], batches)
    assert merged.outputs[0].varying_sqnr_db == approx(expected, abs=0.01)
    assert (
        merged.outputs[1].sums.answers == measured(model, noisy(model), list(batches)).outputs[1].sums.answers
    )


class Slotted:
    __slots__ = ("scores",)

    def __init__(self, scores):
        self.scores = scores


class Private:
    def __init__(self, scores):
        self._scores, self._unit = scores, "points"


@pytest.mark.parametrize(
    "wrap",
    [
        lambda b: types.SimpleNamespace(scores=b),
        lambda b: {"inner": [types.SimpleNamespace(deep=Slotted(b))] * 2},
        Private,
        lambda b: distributions.Normal(b, 0.5),
        lambda b: distributions.Independent(distributions.Laplace(b, 0.5), 1),
    ],
)
def test_tensors_inside_plain_objects_and_distributions_are_judged(wrap):
    model = Heads(lambda a, b: wrap(b))
    assert nsreport.compare(model, int8(model), X).reasons == []
    report = nsreport.compare(model, ruined(model), X)
    expected = approx(sqnr([MODEL(X)], [ruined(MODEL)(X)]), abs=1e-3)
    assert (report.verdict, current(report).worst_output.sqnr_db) == ("fail", expected)


@pytest.mark.parametrize("size", [128, 1])
@pytest.mark.parametrize(
    "finish", [lambda a, b: b[:, 3:5].log_softmax(1), lambda a, b: (b[:, 4] - b[:, 3]).sigmoid()]
)
def test_labels_of_minus_one_and_one_all_count(finish, size):
    model, is_positive = Heads(finish), X[:, 0] > 0
    accuracy = measured(model, int8(model), (X, is_positive * 2 - 1), batch_size=size).accuracy
    right = (MODEL(X)[:, 3:5].argmax(1) == is_positive).sum()
    assert (accuracy.labelled, accuracy.reference_correct) == (len(X), right)


def test_minus_one_beside_other_classes_is_no_label():
    labels = MODEL(X).argmax(1).masked_fill(X[:, 0] > 0, -1)
    accuracy = measured(MODEL, int8(MODEL), (X, labels), logits=True).accuracy
    assert accuracy.labelled == accuracy.reference_correct == int((labels >= 0).sum())


@pytest.mark.parametrize("poison", [math.nan, math.inf])
def test_samples_that_are_not_finite_come_first_among_the_worst(poison):
    candidate = noisy(MODEL)
    candidate.register_forward_hook(lambda _, args, y: y.masked_fill(args[0][:, :1] == X[37, 0], poison))
    first, second, *_ = measured(MODEL, candidate, batch_size=16).worst_samples
    assert (first.batch, first.index, first.sqnr_db) == (2, 5, None) and second.sqnr_db is not None


def test_many_guessed_logits_in_one_batch_get_their_centred_sqnr():
    model = Heads(lambda a, b: b.log_softmax(1), 1000)
    (output,) = measured(model, noisy(model), batch_size=128).outputs
    expected, found = (side(X).double() for side in (model, noisy(model)))
    assert output.reading.guessed
    assert output.gated_db == approx(
        sqnr(*(k - k.mean(1, keepdim=True) for k in (expected, found))), abs=0.01
    )

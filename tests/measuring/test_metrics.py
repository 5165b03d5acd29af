import pytest
import torch
import torch.nn.functional as F
import torchmetrics
import transformers
from pytest import approx
from scipy import stats

import nsreport
from nsreport.errors import ConfigError, SpecError
from nsreport.measuring.metrics.scored import Scored
from nsreport.measuring.metrics.scorer import Scorer
from tests.heads import Heads, X, changed, current, int8, ruined, said

MODEL = Heads(lambda a, b: b)
LABELS = MODEL(X).argmax(1).where(torch.arange(128) % 4 > 0, ruined(MODEL)(X).argmax(1))
BATCHES = list(zip(X.split(48), LABELS.split(48), strict=True))
NO_FLOORS = {"logits": True, "min_agreement": 0, "min_sqnr": -20}


def top1(output, labels):
    return (output.argmax(1) == labels).float().mean()


def error_rate(output, labels):
    return 1 - top1(output, labels)


error_rate.higher_is_better = False


@pytest.mark.parametrize("metric", [top1, error_rate, None])
def test_a_metric_or_else_the_accuracy_is_gated_against_the_reference(metric):
    loss = float(top1(MODEL(X), LABELS) - top1(ruined(MODEL)(X), LABELS))
    for limit, verdict in ((loss + 0.02, "pass"), (loss - 0.02, "fail")):
        report = nsreport.compare(
            MODEL, ruined(MODEL), BATCHES, metric=metric, max_metric_loss=limit, **NO_FLOORS
        )
        assert report.verdict == verdict


def test_several_metrics_keep_their_names_and_directions():
    collection = torchmetrics.MetricCollection(
        {
            "f1": torchmetrics.F1Score("multiclass", num_classes=10, average="macro"),
            "hamming": torchmetrics.HammingDistance("multiclass", num_classes=10),
        }
    )
    metrics = [lambda output, labels: {"top1": top1(output, labels), "rows": len(labels)}, collection]
    scores = current(nsreport.compare(MODEL, ruined(MODEL), BATCHES, metric=metrics)).metrics
    assert [(s.name, s.higher_is_better) for s in scores] == [
        ("top1", True),
        ("rows", None),
        ("f1", True),
        ("hamming", False),
    ]
    whole = torch.cat([ruined(MODEL)(x) for x, _ in BATCHES])
    expected = torchmetrics.functional.f1_score(whole, LABELS, "multiclass", num_classes=10, average="macro")
    assert scores[2].candidate == approx(float(expected))
    assert not collection["f1"].update_called


def test_perplexity_is_that_of_all_next_tokens():
    config = transformers.LlamaConfig(
        vocab_size=50,
        hidden_size=16,
        intermediate_size=32,
        num_hidden_layers=1,
        num_attention_heads=2,
        initializer_range=0.5,
    )
    model, ids = transformers.LlamaForCausalLM(config).eval(), torch.randint(50, (6, 9))
    batches = [{"input_ids": part, "labels": part} for part in ids.split(4)]
    metric = torchmetrics.text.Perplexity()
    (score,) = current(nsreport.compare(model, int8(model), batches, metric=metric, blame_batches=0)).metrics
    expected = F.cross_entropy(model(ids).logits[:, :-1].flatten(0, 1), ids[:, 1:].flatten()).exp()
    assert (score.reference, score.higher_is_better) == (approx(expected.item(), rel=1e-4), False)


def test_a_rise_of_a_lower_is_better_metric_is_a_drop():
    options = {
        "metric": error_rate,
        "max_metric_drop": 0.1,
        "max_drop": 99,
        **NO_FLOORS,
    }
    assert said(changed(MODEL, ruined(MODEL), BATCHES, **options)) == [
        ("metric", "fail"),
        ("below-floor", "fail"),
    ]
    assert changed(MODEL, int8(MODEL), BATCHES, **options).verdict == "pass"


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"metric": top1, "max_metric_drop": 0.01}, ("no-previous", "warn")),
        ({"metric": error_rate, "min_metric": 0}, ("limit-not-applied", "error")),
    ],
)
def test_a_limit_that_cannot_be_applied_warns_only_if_it_waits_for_a_previous_model(options, reason):
    assert said(nsreport.compare(MODEL, int8(MODEL), BATCHES, **options)) == [reason]


def test_a_limit_with_nothing_to_apply_it_to_is_an_error():
    assert nsreport.compare(MODEL, int8(MODEL), X, max_metric_loss=0.1).verdict == "error"


@pytest.mark.parametrize("sign", [1, -1])
def test_where_no_direction_can_be_measured_a_move_either_way_is_a_loss(sign):
    def mean_output(output, labels):
        return output.mean()

    candidate = int8(MODEL, then=lambda y: y + sign)
    report = nsreport.compare(MODEL, candidate, BATCHES, logits=True, metric=mean_output, max_metric_loss=0.5)
    assert said(report) == [("metric", "fail")] and "higher_is_better" in report.reasons[0].remedy


def test_an_object_is_refused_in_shards():
    with pytest.raises(ConfigError, match="shards cannot be merged"):
        Scorer([(None, torchmetrics.MeanSquaredError())], is_shard=True)


def test_a_varying_number_of_boxes_is_gated_by_the_metric_and_by_a_floor_without_one():
    model = Heads(lambda a, b: b[b.amax(1) > 0.4])
    batches = [(x, torch.full((32,), len(model(x)))) for x in X.split(32)]
    blind = int8(model, lambda model: model.b.bias.sub_(0.3))

    def found(boxes, counts):
        return len(boxes) / int(counts[0])

    verdicts = [
        nsreport.compare(model, each, batches, metric=found, min_metric=0.8).verdict
        for each in (int8(model), blind)
    ]
    assert verdicts == ["pass", "fail"]
    assert ("below-floor", "fail") in said(nsreport.compare(model, blind, batches))


@pytest.mark.parametrize("finish", [lambda a, b: b, lambda a, b: (a, b.argmax(1))])
def test_flips_are_split_and_tested_as_mcnemar_does(finish):
    model = Heads(finish)
    accuracy = current(nsreport.compare(model, ruined(model), [(X, LABELS)])).accuracy
    was, now = (side(X).argmax(1) == LABELS for side in (MODEL, ruined(MODEL)))
    lost, won = int((was & ~now).sum()), int((now & ~was).sum())
    assert (accuracy.right_to_wrong, accuracy.wrong_to_right) == (lost, won)
    assert accuracy.mcnemar_p == approx(stats.binomtest(lost, lost + won).pvalue, rel=1e-3)


def score(metric, result, labels):
    scorer = Scorer([(None, metric)])
    scorer.add(
        Scored(
            len(result if labels is None else labels), (result, result), labels, labels, labels is not None
        )
    )
    return {each.name: each.candidate for each in scorer.scores()}


@pytest.mark.parametrize("positions", [4, 10])
def test_a_torchmetrics_subclass_scores_a_taggers_tokens(positions):
    class Tokens(torchmetrics.classification.MulticlassAccuracy):
        higher_is_better = True

    logits, labels = MODEL(X)[: 8 * positions], LABELS[: 8 * positions]
    result = {"logits": logits.view(8, positions, 10)}
    found = score(Tokens(10, average="micro"), result, labels.view(8, positions))
    assert found == {"Tokens": approx(float(top1(logits, labels)))}


def test_torchmetrics_gets_a_single_column_flat_and_not_the_loss():
    found = score(torchmetrics.MeanSquaredError(), (X.mean(), X[:, :1]), X[:, 1])
    assert found == {"MeanSquaredError": approx(float(F.mse_loss(X[:, 0], X[:, 1])))}


def test_only_the_figures_of_a_mapping_are_scores():
    found = {"map": 0.5, "map_small": torch.tensor(-1.0), "classes": torch.tensor(3), "by": [1], "unit": "m"}
    assert score(lambda output, labels: found, X, LABELS) == {"map": 0.5}


@pytest.mark.parametrize(
    ("metric", "labels", "message"),
    [(top1, None, "have no labels"), (lambda y, _: y[0], LABELS, "Average it")],
)
def test_a_metric_that_cannot_score_says_what_to_do(metric, labels, message):
    with pytest.raises(SpecError, match=message):
        score(metric, X, labels)


def macro_f1(output, labels):
    return torchmetrics.functional.f1_score(output, labels, "multiclass", num_classes=10, average="macro")


def rmse(output, labels):
    return F.mse_loss(output, F.one_hot(labels, 10).float()).sqrt()


@pytest.mark.parametrize("size", [1, 5, 128])
@pytest.mark.parametrize("metric", [macro_f1, rmse, F.cross_entropy])
def test_a_function_is_called_once_on_all_samples(metric, size):
    report = nsreport.compare(
        MODEL, ruined(MODEL), (X, LABELS), metric=metric, batch_size=size, blame_batches=0
    )
    (found,) = current(report).metrics
    outputs = (torch.cat([side(x) for x in X.split(size)]) for side in (MODEL, ruined(MODEL)))
    assert [found.reference, found.candidate] == approx([metric(y, LABELS).item() for y in outputs], rel=1e-5)


def in_a_shard(metric):
    scorer = Scorer([(None, metric)], is_shard=True)
    for x, labels in BATCHES:
        scorer.add(Scored(len(x), (MODEL(x).detach(),) * 2, labels, labels))
    return scorer.scores()[0].candidate


def test_a_shard_takes_a_mean_over_samples_and_refuses_any_other_function():
    assert in_a_shard(F.cross_entropy) == approx(F.cross_entropy(MODEL(X), LABELS).item(), rel=1e-5)
    with pytest.raises(SpecError, match="no mean over samples"):
        in_a_shard(macro_f1)


def test_past_the_limit_on_memory_only_a_mean_is_scored(monkeypatch):
    monkeypatch.setattr("nsreport.measuring.metrics.scorer.MOST_HELD_BYTES", 100)
    (found,) = current(nsreport.compare(MODEL, int8(MODEL), BATCHES, metric=top1)).metrics
    assert found.reference == approx(top1(MODEL(X), LABELS).item())
    with pytest.raises(SpecError, match="no mean over samples"):
        nsreport.compare(MODEL, int8(MODEL), BATCHES, metric=macro_f1)


@pytest.mark.parametrize("inputs", [BATCHES, X], ids=["labels", "no labels"])
@pytest.mark.parametrize(
    ("metric", "higher_is_better"),
    [(F.cross_entropy, False), (macro_f1, True), (lambda y, labels: -F.cross_entropy(y, labels), True)],
)
def test_the_direction_is_measured_and_a_loss_in_it_fails(metric, higher_is_better, inputs):
    report = nsreport.compare(MODEL, ruined(MODEL), inputs, metric=metric, max_metric_loss=0.02, **NO_FLOORS)
    assert current(report).metrics[0].higher_is_better is higher_is_better
    assert ("metric", "fail") in said(report)


def test_without_labels_the_references_answers_are_the_labels():
    (found,) = current(nsreport.compare(MODEL, ruined(MODEL), [X], logits=True, metric=top1)).metrics
    assert (found.reference, found.candidate) == approx(
        (1, top1(ruined(MODEL)(X), MODEL(X).argmax(1)).item())
    )

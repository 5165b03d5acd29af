import collections
import dataclasses
import math
from functools import reduce

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx

import nsreport
from nsreport.errors import ComparisonError, ConfigError
from nsreport.graph.differences import compare
from nsreport.measuring.clues.evidence import histogram
from nsreport.report.schema import Sampled, Sums
from nsreport.report.sums import add, figure_db
from tests import flows
from tests.matching.test_pairing import DATA, Formula
from tests.oracle import measured, outputs, sqnr

seeded = settings(derandomize=True, max_examples=40, deadline=None, database=None)
cuts = st.lists(st.integers(1, 63), unique=True, max_size=8).map(sorted)


@seeded
@given(cuts=cuts, exponent=st.integers(-30, 30), noise_db=st.integers(0, 90))
def test_any_split_into_batches_gives_the_same_sqnr_at_any_magnitude(cuts, exponent, noise_db):
    ours, noise = (x * 10.0**exponent for x in flows.noise(64, 33, count=2))
    theirs = ours + noise * 10 ** (-noise_db / 20)
    total = Sums()
    for left, right in zip(ours.tensor_split(cuts), theirs.tensor_split(cuts), strict=True):
        total = add(total, compare(left, right))
    assert figure_db(total) == approx(sqnr([ours], [theirs]), abs=1e-3)


@seeded
@given(cuts=cuts, exponent=st.integers(-6, 6), offset=st.integers(-3, 3))
def test_histograms_of_any_split_merge_into_that_of_the_whole(cuts, exponent, offset):
    values = (flows.noise(64, 9)[0] + offset) * 10.0**exponent
    first = reduce(add, (Sampled(histogram=histogram(part)) for part in values.tensor_split(cuts))).histogram
    bins = (values.double() / 2**first.exponent).floor().long().flatten() - first.first
    assert first.counts == torch.bincount(bins).tolist() and len(first.counts) <= 64


@settings(seeded, max_examples=8)
@given(cuts=cuts)
def test_any_split_into_batches_gives_the_same_report_figures(cuts):
    model, data = Formula(lambda m, x: m.b(m.a(x).relu())), flows.noise(64, 16)[0]
    candidate = flows.fx(model, [data])

    def figures(batches):
        result = measured(model, candidate, batches, logits=True, blame_batches=0, local_batches="all")
        (output,) = result.outputs
        per_layer = [x for layer in result.layers for x in (layer.cumulative_sqnr_db, layer.local_sqnr_db)]
        return [output.sqnr_db, output.centred_sqnr_db, output.kl, output.top1_agreement, *per_layer]

    assert figures(list(data.tensor_split(cuts))) == approx(figures([data]), abs=1e-3)


def test_a_long_tensor_loses_no_accuracy():
    ours = torch.rand(6_000_000) + 1
    theirs = ours + 1e-3 * torch.randn(len(ours))
    assert figure_db(compare(ours, theirs)) == approx(sqnr([ours], [theirs]), abs=1e-3)


def test_identical_and_signal_free_tensors_are_at_the_ends_of_the_scale():
    zeros, ones = torch.zeros(3), torch.ones(3)
    assert [figure_db(compare(*pair)) for pair in ((ones, ones), (zeros, zeros), (zeros, ones))] == [
        200,
        200,
        -200,
    ]
    assert figure_db(compare(ones * math.nan, ones)) is None


def test_logit_figures_follow_their_formulas():
    model = Formula(lambda m, x: {"logits": m.a(x) + 5, "hidden": m.b(x)})
    candidate = flows.dynamic(model)
    logits, hidden = measured(model, candidate, DATA).outputs
    ours, theirs = (torch.cat(outputs(side, DATA)) for side in (model, candidate))
    assert logits.sqnr_db == approx(sqnr([ours], [theirs]), abs=1e-3)
    assert logits.centred_sqnr_db == approx(
        sqnr(*([y - y.mean(1, keepdim=True)] for y in (ours, theirs))), abs=1e-3
    )
    assert logits.top1_agreement == approx(
        (ours.argmax(1) == theirs.argmax(1)).double().mean().item(), abs=1e-5
    )
    divergence = F.kl_div(theirs.log_softmax(1), ours.log_softmax(1), log_target=True, reduction="batchmean")
    assert logits.kl == approx(divergence.item(), rel=1e-4)
    assert logits.cosine == approx(F.cosine_similarity(ours.flatten(), theirs.flatten(), 0).item(), abs=1e-6)
    assert logits.max_error == approx((ours - theirs).abs().max().item(), rel=1e-4)
    assert (hidden.name, hidden.centred_sqnr_db) == ("hidden", None)


@pytest.mark.parametrize("pick", [lambda y: y[:, :1], lambda y: y[:, 0]])
def test_a_single_logit_is_not_centred(pick):
    model = Formula(lambda m, x: pick(m.a(x)))
    (output,) = measured(model, flows.dynamic(model), DATA, logits=True).outputs
    assert output.centred_sqnr_db == output.sqnr_db < 100


@pytest.mark.parametrize("fill", [-math.inf, -1e9])
def test_classes_that_both_models_mask_do_not_count(fill):
    model = Formula(lambda m, x: m.a(x).masked_fill(torch.arange(16) >= 10, fill))
    candidate = flows.dynamic(model)
    ours, theirs = (torch.cat(outputs(side, DATA))[:, :10] for side in (model, candidate))
    (output,) = measured(model, candidate, DATA, logits=True).outputs
    assert output.centred_sqnr_db == approx(
        sqnr(*([y - y.mean(1, keepdim=True)] for y in (ours, theirs))), abs=1e-3
    )


def test_padded_positions_do_not_count_in_an_output():
    class Net(Formula):
        def forward(self, x, attention_mask):
            return self.a(x)

    mask = torch.arange(5) < torch.tensor([[2], [5]])
    data = [
        {"x": x * (1 + 99 * ~mask[..., None]), "attention_mask": mask.long()} for x in flows.noise(2, 5, 16)
    ]
    model = Net(None)
    candidate = flows.dynamic(model)
    result = measured(model, candidate, data)
    ours, theirs = outputs(model, data), outputs(candidate, data)
    assert result.outputs[0].sqnr_db == approx(
        sqnr([y[mask] for y in ours], [y[mask] for y in theirs]), abs=1e-3
    )
    assert result.layers[0].cumulative_sqnr_db == approx(sqnr(ours, theirs), abs=1e-3)


Named = collections.namedtuple("Named", "scores boxes")
Holder = dataclasses.make_dataclass("Holder", ["scores", "cache"])


@pytest.mark.parametrize(
    ("wrap", "names"),
    [
        (lambda a, b: (a, [b, a.argmax()]), ["output.0", "output.1.0", "output.1.1"]),
        (Named, ["scores", "boxes"]),
        (lambda a, b: Holder(a, object()), ["scores"]),
        (lambda a, b: {"x": {"y": a}, "past_key_values": ((b, b),)}, ["x.y"]),
    ],
)
def test_outputs_are_named_by_their_place_and_caches_are_skipped(wrap, names):
    model = Formula(lambda m, x: wrap(m.a(x), m.b(x)))
    assert [output.name for output in measured(model, flows.dynamic(model), DATA).outputs] == names


def test_outputs_can_be_picked_and_a_misspelt_one_names_the_nearest():
    model = Formula(lambda m, x: Named(m.a(x), m.b(x)))
    assert [output.name for output in measured(model, model, DATA, outputs=["boxes"]).outputs] == ["boxes"]
    with pytest.raises(ConfigError, match="Did you mean `boxes`"):
        measured(model, model, DATA, outputs=["boxs"])


@pytest.mark.parametrize(
    ("ours", "theirs", "message"),
    [
        (
            lambda m, x: Named(m.a(x), m.b(x)),
            lambda m, x: {"scores": m.a(x), "bbox": m.b(x)},
            "does not return `boxes`",
        ),
        (lambda m, x: (m.a(x), None)[1], lambda m, x: (m.a(x), None)[1], "returns nothing"),
        (lambda m, x: m.a(x), lambda m, x: m.a(x)[:, :3], "different shapes"),
    ],
)
def test_outputs_that_cannot_be_compared_are_refused(ours, theirs, message):
    with pytest.raises(ComparisonError, match=message):
        nsreport.compare(Formula(ours), Formula(theirs), DATA)


def test_the_sample_that_suffers_most_is_named():
    model, data = Formula(lambda m, x: m.a(x)), flows.noise(8, 16)
    candidate = flows.fx(model, data)
    data[2][5] *= 10
    worst = measured(model, candidate, data).worst_samples[0]
    assert (worst.batch, worst.index) == (2, 5)
    assert worst.sqnr_db == approx(
        sqnr(*([outputs(side, data)[2][5]] for side in (model, candidate))), abs=1e-3
    )


def test_labels_give_accuracy_flips_and_a_metric_that_can_be_gated():
    model, data = flows.mlp(), flows.noise(64, 16)
    candidate = flows.dynamic(flows.mlp())
    labels = [y.argmax(1) for y in outputs(model, data)]
    correct = sum(
        int((y.argmax(1) == label).sum()) for y, label in zip(outputs(candidate, data), labels, strict=True)
    )

    def hits(output, labels):
        return (output.argmax(1) == labels).float().mean()

    report = nsreport.compare(
        model, candidate, list(zip(data, labels, strict=True)), metric=hits, min_metric=0.9
    )
    accuracy, metric = report.runs[0].current.accuracy, report.runs[0].current.metrics[0]
    assert (accuracy.reference_correct, accuracy.candidate_correct, accuracy.flipped) == (
        192,
        correct,
        192 - correct,
    )
    flip = accuracy.flips[0]
    assert flip.candidate == outputs(candidate, data)[flip.batch][flip.index].argmax() != flip.label
    assert (metric.reference, metric.candidate) == approx((1, correct / 192))
    assert (report.reasons[0].code, report.reasons[0].verdict) == ("metric", "fail")

"""Each way in which a guess about an output could hide a ruined model, and the healthy model beside it."""

import pytest
import torch
import transformers
from pytest import approx
from scipy import stats
from torch import nn
from torch.ao import quantization as tq

import nsreport
from nsreport.config.options import Options
from nsreport.errors import ConfigError
from nsreport.judging.chance import sign_test
from nsreport.judging.verdict import judge
from tests import flows
from tests.heads import Heads, X, changed, current, int8, ruined, said
from tests.oracle import sqnr

TINY = {"vocab_size": 50, "hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 1}
TINY |= {"num_attention_heads": 2}
IDS = torch.randint(3, 50, (8, 16), generator=torch.Generator().manual_seed(0))
MASK = (torch.arange(16) < torch.arange(4, 12)[:, None]).long()


def detector():
    return Heads(lambda a, b: torch.cat([(a * 4).sigmoid() * 640, (b * 4 - 2).sigmoid()], 1), 80)


def shown(report, tmp_path):
    report.save(tmp_path)
    return [(tmp_path / name).read_text("utf-8") for name in ("comment.md", "report.html")]


def test_scores_beside_large_boxes_are_judged_apart(tmp_path):
    model = detector()
    candidate = int8(model, lambda model: model.b.bias.fill_(-100))
    report = changed(model, candidate)
    change, truth = report.runs[0].change, model(X)[:, 4:]
    assert (report.verdict, change.culprits) == ("fail", ["b"])
    assert change.drop_db == approx(sqnr([truth], [int8(model)(X)[:, 4:]]) - 0, abs=0.01)
    assert all("indices 4 to 83 on axis 1" in text for text in shown(report, tmp_path))


def test_a_part_under_the_minimum_fails():
    model = detector()
    report = nsreport.compare(model, flows.fx(model, [X]), X, min_sqnr=30)
    assert said(report) == [("below-minimum", "fail")]


def test_one_loud_sample_does_not_hide_the_others():
    model, x = Heads(lambda a, b: b), X[:32].clone()
    x[0] *= 1e4
    candidate = int8(model, then=lambda y: y * (y.abs().max() > 100))
    assert changed(model, candidate, x, batch_size=1).verdict == "fail"


@pytest.mark.parametrize(
    "finish",
    [
        lambda a, b: (b - 0.4).relu(),
        lambda a, b: (b * 12).softmax(1),
        lambda a, b: (b * 4).exp(),
        lambda a, b: (b[:, 0] * 40).sigmoid(),
        lambda a, b: (a, b.argmax(1), b > 0),
        lambda a, b: {"logits": b + 100, "nothing": b[:, :0]},
    ],
)
def test_a_healthy_change_of_uneven_outputs_passes(finish):
    model = Heads(finish, 300)
    better = int8(model, qconfig=tq.per_channel_dynamic_qconfig)
    # The whole may move a little when the weights are rounded another way.
    assert all(
        reason.text.startswith("The SQNR of `output` fell by 1")
        for reason in changed(model, better, min_sqnr=10).reasons
    )
    assert nsreport.compare(model, better, X, min_sqnr=10).reasons == []


def test_a_name_says_nothing_of_a_segmenters_classes_until_their_axis_is_declared():
    model = Heads(lambda a, b: {"logits": b.reshape(8, 4, 4, 10).permute(0, 3, 1, 2)})
    candidate = int8(model, lambda model: model.b.bias[0].add_(20))
    report = changed(model, candidate, [X])
    assert (report.verdict, current(report).outputs[0].top1_agreement) == ("fail", None)
    assert ("left-out", "error") in said(changed(model, candidate, [X], logits=True))
    ours, theirs = (side(X)["logits"] for side in (model, candidate))
    (output,) = current(nsreport.compare(model, candidate, [X], read={"logits": "logits:1"})).outputs
    assert output.top1_agreement == approx((ours.argmax(1) == theirs.argmax(1)).double().mean().item())
    centred = [[y - y.mean(1, keepdim=True)] for y in (ours, theirs)]
    assert output.centred_sqnr_db == approx(sqnr(*centred), abs=1e-3)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, {("left-out", "error")}),
        ({"logits": True}, set()),
        (
            {"read": {"logits": "multilabel"}},
            {("dropped", "fail"), ("answers-lost", "fail"), ("below-floor", "fail")},
        ),
    ],
)
def test_a_shift_of_every_logit_depends_on_what_is_declared(options, expected):
    model = Heads(lambda a, b: {"logits": b})
    assert set(said(changed(model, int8(model, lambda model: model.b.bias.add_(5)), **options))) == expected


@pytest.mark.parametrize(
    ("finish", "role", "axis"),
    [
        (lambda a, b: b, "values", -1),
        (lambda a, b: b.log_softmax(1), "logits", -1),
        (lambda a, b: b.unflatten(1, (5, 2)).softmax(1), "probabilities", 1),
        (lambda a, b: b[:, 0].sigmoid(), "probabilities", -1),
        (lambda a, b: b.argmax(1).float(), "labels", -1),
    ],
)
def test_the_references_values_give_the_role(finish, role, axis):
    model = Heads(finish)
    reading = current(nsreport.compare(model, int8(model), X)).outputs[0].reading
    assert (reading.role, reading.axis) == (role, axis)


def test_a_logit_that_first_looks_like_a_probability_is_scored_as_a_logit():
    model = Heads(lambda a, b: (b[:, 0] - b[:, 1]) * 3)
    x = X[model(X).argsort(descending=True)][8:]
    x = torch.cat([x[(model(x) > 0) & (model(x) < 0.5)][:1], x])
    measured = current(nsreport.compare(model, int8(model), (x, (model(x) > 0).long()), batch_size=1))
    assert (measured.outputs[0].reading.role, measured.accuracy.reference_correct) == ("values", len(x))


def test_multilabel_decisions_that_flip_are_counted():
    model = Heads(lambda a, b: b)
    (output,) = current(nsreport.compare(model, ruined(model), X, read={"output": "multilabel"})).outputs
    flips = (model(X) > 0) != (ruined(model)(X) > 0)
    assert (output.disagreement, output.centred_sqnr_db) == (
        approx(flips.double().mean().item(), abs=1e-6),
        None,
    )


def test_a_large_negative_target_is_no_mask():
    model = Heads(lambda a, b: a + torch.tensor([-11000.0, 0, 0, 0]))
    assert changed(model, int8(model, lambda model: model.a.bias[0].add_(3000))).verdict == "fail"


def test_labels_fail_by_a_sign_test_and_show_the_first_that_differ():
    model = Heads(lambda a, b: {"box": a, "label": b.argmax(1)})
    report = changed(model, ruined(model))
    truth, before, after = (side(X)["label"] for side in (model, int8(model), ruined(model)))
    was, now = before != truth, after != truth
    drop, output = report.runs[0].change.leading, current(report).outputs[1]
    assert (report.verdict, output.disagreement) == ("fail", approx(now.double().mean().item(), abs=1e-6))
    expected = stats.binomtest(int((now & ~was).sum()), int((now != was).sum())).pvalue
    assert drop.p_value == approx(expected, rel=1e-3)
    first = output.sums.answers.differences[0]
    assert (first.index, first.candidate) == (int(now.nonzero()[0]), str(int(after[now][0])))
    assert nsreport.compare(model, ruined(model), X, min_sqnr=20).verdict == "fail"


def test_a_few_more_flipped_labels_are_chance():
    model = Heads(lambda a, b: b.argmax(1))
    assert changed(model, int8(model, then=lambda y: y + (torch.arange(128) < 4))).verdict == "pass"


@pytest.mark.parametrize(("worse", "better"), [(0, 0), (8, 0), (3, 9), (600, 500), (40_000, 40_900)])
def test_the_sign_test_is_the_binomial_test(worse, better):
    expected = stats.binomtest(worse, worse + better).pvalue if worse else 1
    assert sign_test(worse, better) == approx(expected, rel=1e-3)


def test_an_output_that_cannot_be_read_is_an_error_until_it_is_ignored(tmp_path):
    model = Heads(lambda a, b: {"box": a, "rest": (lambda: b), "loss": b.sum()})
    report = changed(model, ruined(model))
    assert said(report) == [("not-judged", "error")] and "--read rest=ignore" in report.reasons[0].text
    assert all("a loss beside other outputs" in text for text in shown(report, tmp_path))
    assert changed(model, ruined(model), read={"rest": "ignore"}).verdict == "pass"


@pytest.mark.parametrize(
    ("read", "message"),
    [
        ({"outptu": "logits"}, "Did you mean `output`"),
        ({"output": "logit"}, "Did you mean `logits`"),
        ({"output": "logits:2"}, "class axis 2"),
    ],
)
def test_a_wrong_declaration_is_refused(read, message):
    model = Heads(lambda a, b: b)
    with pytest.raises(ConfigError, match=message):
        nsreport.compare(model, int8(model), X, read=read)


@pytest.mark.parametrize("sizes", [(4, 4, 2), (1, 3), (2, 8)])
def test_a_list_with_an_item_for_each_sample_is_one_output_for_each_key(sizes):
    model = Heads(lambda a, b: [{"box": box, "scores": scores} for box, scores in zip(a, b, strict=True)])
    batches = list(X[: sum(sizes)].split(sizes))
    outputs = current(nsreport.compare(model, int8(model), batches)).outputs
    ours, theirs = ([item["box"] for x in batches for item in side(x)] for side in (model, int8(model)))
    assert [output.name for output in outputs] == ["output.box", "output.scores"]
    assert outputs[0].sqnr_db == approx(sqnr(ours, theirs), abs=1e-3)


class Masked(nn.Linear):
    def forward(self, x, attention_mask):
        return super().forward(x)


def test_a_guessed_mask_is_an_error_and_a_declared_one_decides():
    model, is_real = nn.Sequential(Masked(16, 8))[0], MASK.bool()
    previous, candidate = flows.cast(model, torch.float16).float(), flows.cast(model, torch.float16).float()
    candidate.register_forward_hook(lambda module, args, y: torch.where(is_real[..., None], -y, y))
    batch = [(X.reshape(8, 16, 16), ~is_real)]
    reports = [
        nsreport.compare(previous, candidate, batch, reference=model, mask=mask)
        for mask in ("auto", "0-keeps", "1-keeps")
    ]
    assert [report.verdict for report in reports] == ["error", "fail", "pass"]


def test_a_decoders_outputs_do_not_take_the_encoders_mask():
    sizes = {
        "d_model": 16,
        "encoder_layers": 1,
        "decoder_layers": 1,
        "encoder_ffn_dim": 32,
        "decoder_ffn_dim": 32,
    }
    model = transformers.BartForConditionalGeneration(transformers.BartConfig(vocab_size=50, **sizes)).eval()
    batch = {"input_ids": IDS, "attention_mask": MASK, "decoder_input_ids": IDS.flip(1)}
    ours, theirs = (side(**batch) for side in (model, int8(model)))
    logits, encoded = current(nsreport.compare(model, int8(model), [batch], blame_batches=0)).outputs
    assert logits.sqnr_db == approx(sqnr([ours.logits], [theirs.logits]), abs=1e-3)
    kept = [[each.encoder_last_hidden_state[MASK.bool()]] for each in (ours, theirs)]
    assert encoded.sqnr_db == approx(sqnr(*kept), abs=1e-3)


def test_answer_scores_and_their_accuracy_count_real_tokens():
    model = transformers.BertForQuestionAnswering(transformers.BertConfig(**TINY)).eval()
    ours = model(IDS, MASK)
    starts, ends = (y.masked_fill(MASK == 0, -1e9).argmax(1) for y in (ours.start_logits, ours.end_logits))
    batch = {"input_ids": IDS, "attention_mask": MASK, "start_positions": starts, "end_positions": ends}
    measured = current(nsreport.compare(model, int8(model), [batch], blame_batches=0))
    kept = [[each.start_logits[MASK.bool()]] for each in (ours, int8(model)(IDS, MASK))]
    assert measured.outputs[0].sqnr_db == approx(sqnr(*kept), abs=1e-3)
    assert (measured.accuracy.labelled, measured.accuracy.reference_correct) == (16, 16)


def test_a_language_models_accuracy_leaves_out_padding():
    model = transformers.LlamaForCausalLM(transformers.LlamaConfig(**TINY)).eval()
    batch = {"input_ids": IDS, "attention_mask": MASK, "labels": IDS}
    accuracy = current(nsreport.compare(model, int8(model), [batch], blame_batches=0)).accuracy
    hits = (model(IDS, MASK).logits.argmax(-1)[:, :-1] == IDS[:, 1:])[MASK[:, 1:].bool()]
    assert (accuracy.labelled, accuracy.reference_correct) == (len(hits), int(hits.sum()))


@pytest.mark.parametrize(
    ("problem", "role"),
    [(None, "logits"), ("regression", "values"), ("multi_label_classification", "multilabel")],
)
def test_a_classifiers_problem_type_gives_the_role(problem, role):
    config = transformers.BertConfig(**TINY, num_labels=16, problem_type=problem)
    model = transformers.BertForSequenceClassification(config).eval()
    batch = {"input_ids": IDS, "attention_mask": MASK}
    reading = current(nsreport.compare(model, int8(model), [batch], blame_batches=0)).outputs[0].reading
    assert (reading.role, reading.source, reading.mask) == (role, "model", None)


def test_comparisons_that_show_nothing_are_errors_but_for_an_unquantized_copy():
    model, silent = Heads(lambda a, b: b), Heads(lambda a, b: b * 0)
    quantized = int8(model)
    for pair in ((quantized, quantized), (silent, ruined(silent))):
        assert said(nsreport.compare(*pair, X, min_sqnr=20)) == [("shows-nothing", "error")]
    assert said(nsreport.compare(model, Heads(model.finish), X)) == [("shows-nothing", "warn")]


def test_an_output_that_was_not_finite_before_is_not_skipped_in_silence():
    model = Heads(lambda a, b: (a, b))
    previous = int8(model, then=lambda result: (result[0], result[1] * torch.nan))
    assert said(nsreport.compare(previous, int8(model), X, reference=model)) == [("no-previous", "warn")]
    assert nsreport.compare(previous, ruined(model), X, reference=model).verdict == "fail"


def between_commits(old, new, candidate):
    before, after = nsreport.compare(old, int8(old), X), nsreport.compare(new, candidate, X)
    run = after.runs[0].model_copy(update={"previous": current(before)})
    return judge(after, [run], Options())


def test_a_renamed_output_is_still_judged():
    old, new = Heads(lambda a, b: {"a": a, "scores": b}), Heads(lambda a, b: {"chances": b, "a": a})
    assert between_commits(old, new, int8(new)).verdict == "pass"
    assert between_commits(old, new, ruined(new)).runs[0].change.output == "chances"


def test_the_output_that_left_a_tuple_is_the_one_named():
    old, new = Heads(lambda a, b: (a, b, b * 2)), Heads(lambda a, b: (b, b * 2))
    (reason,) = between_commits(old, new, int8(new)).reasons
    assert (reason.code, reason.text) == ("outputs-changed", "The model no longer returns `output.0`.")


@pytest.mark.parametrize(("now_db", "drop_db"), [(100.1, 0), (99.9, 0.1), (90, 10)])
def test_a_drop_from_an_exact_model_counts_from_100_db(now_db, drop_db):
    model = Heads(lambda a, b: b.double())
    candidate = Heads(lambda a, b: b.double() * (1 + 10 ** (-now_db / 20)))
    change = nsreport.compare(Heads(model.finish), candidate, X, reference=model).runs[0].change
    assert change.drop_db == approx(drop_db, abs=0.01)


def test_two_small_columns_of_a_wide_output_are_judged_apart():
    is_small = torch.isin(torch.arange(3000), torch.tensor([7, 2000]))
    model = Heads(lambda a, b: b.where(~is_small, b / 1000), 3000)
    report = changed(model, int8(model, then=lambda y: y * ~is_small), batch_size=32)
    assert (report.verdict, report.runs[0].change.leading.after) == ("fail", 0)
    assert changed(model, int8(model), batch_size=32).verdict == "pass"


@pytest.mark.parametrize(
    ("before", "now", "verdict"), [(1e-4, 3e-4, "pass"), (0.1, 0.3, "warn"), (1e-4, 0.3, "fail")]
)
def test_a_scalar_in_a_tuple_may_move_by_chance(before, now, verdict):
    model = Heads(lambda a, b: (b.square().mean(), b))
    loss = model(X)[0].item()
    previous, candidate = (
        int8(model, then=lambda y, error=error: (torch.tensor(loss * (1 + error)), y[1]))
        for error in (before, now)
    )
    report = nsreport.compare(previous, candidate, [X], reference=model)
    assert (report.verdict, current(report).outputs[0].reading.role) == (verdict, "values")


def test_values_too_large_to_have_a_fraction_are_no_labels():
    model = Heads(lambda a, b: (b * 100 + 500).bfloat16())
    assert current(nsreport.compare(model, int8(model), X)).outputs[0].reading.role == "values"

"""A language model's figures and text, against plain PyTorch."""

import math

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx

import nsreport
from nsreport.config.options import Options
from nsreport.github.showing.annotations import choose_annotations
from nsreport.inputs.batch import Batch
from nsreport.judging.figures.measurement import judge_measurement
from nsreport.measuring.comparison import Models, measure_models
from nsreport.measuring.loop import Loop
from nsreport.rendering.terminal import print_summary
from nsreport.report.sums import add
from tests import language_models as lm
from tests.heads import Heads, X, current, int8, said
from tests.rendering.markup import Parsed, on_github

WORDS = "tests.language_models:WORDS"


def compared(model, candidate, batches, **options):
    return nsreport.compare(model, candidate, batches, blame_batches=0, **options)


@torch.no_grad()
def plain_figures(results, ids, real):
    ours, theirs = (each.double().log_softmax(-1) for each in results)
    scored = real[:, 1:] & real[:, :-1]
    losses = [F.nll_loss(each[:, :-1][scored], ids[:, 1:][scored]) for each in (ours, theirs)]
    return [math.exp(loss) for loss in losses], (ours.exp() * (ours - theirs)).sum(-1), ours, theirs


@pytest.mark.parametrize("side", ["left", "right"])
def test_the_figures_and_the_worst_positions_count_real_tokens(side, monkeypatch):
    monkeypatch.setattr("nsreport.measuring.outputs.values._CHUNK", 5 * lm.VOCABULARY)
    model, batches = lm.llama(), lm.padded(side=side)
    pair = model, lm.rounded(model, 4)
    ids, mask = (torch.cat([batch[key] for batch in batches]) for key in batches[0])
    real = mask.bool()
    perplexities, kl, ours, theirs = plain_figures([m(ids, mask).logits for m in pair], ids, real)

    (output,) = current(compared(*pair, batches, tokenizer=WORDS)).outputs
    assert [output.perplexity.reference, output.perplexity.candidate] == approx(perplexities, rel=1e-4)
    assert output.perplexity.tokens == 3 * (11 + 8 + 4 + 1)
    bounds = output.perplexity.ratio_interval
    assert bounds.low < perplexities[1] / perplexities[0] < bounds.high
    expected = {key: float(kl[real].quantile(int(key) / 100)) for key in ("50", "90", "99", "100")}
    assert output.kl_percentiles == approx(expected, rel=0.023)
    assert output.top1_agreement == approx((ours.argmax(-1) == theirs.argmax(-1))[real].double().mean())

    worst = output.sums.tokens.worst_positions
    assert [each.kl for each in worst] == approx(kl[real].topk(10).values.tolist(), rel=1e-3)
    for each in worst:
        row, upto = 4 * each.batch + each.index, slice(each.position + 1)
        assert each.context_text == lm.WORDS.decode(ids[row, upto][real[row, upto]].tolist())
        for token, scores in ((each.reference, ours), (each.candidate, theirs)):
            assert token.text == f" w{scores[row, each.position].argmax()}"
            assert token.probability == approx(float(scores[row, each.position].max().exp()), rel=1e-3)


def test_a_model_of_ones_own_gets_a_perplexity_only_if_it_cannot_see_ahead():
    ids, model = lm.padded()[0]["input_ids"], lm.OwnModel()
    pair = model, lm.rounded(model, 4)
    perplexities, kl, *_ = plain_figures([m(ids) for m in pair], ids, torch.ones_like(ids).bool())
    report = compared(*pair, [ids], max_kl=float(kl.mean()) * 1.01)
    (output,) = current(report).outputs
    assert [output.perplexity.reference, output.perplexity.candidate] == approx(perplexities, rel=1e-4)
    assert (output.reading.role, output.kl, said(report)) == (
        "values",
        approx(float(kl.mean()), rel=1e-4),
        [],
    )

    masked = lm.OwnModel(is_causal=False)
    (output,) = current(compared(masked, lm.rounded(masked, 4), [ids], logits=True)).outputs
    assert output.perplexity is None and output.kl_percentiles


@settings(max_examples=12, deadline=None, derandomize=True, database=None)
@given(rows=st.integers(1, 200), spread=st.floats(0, 4), same=st.floats(0, 1))
def test_the_percentiles_of_any_logits_are_within_a_bin(rows, spread, same):
    generator = torch.Generator().manual_seed(rows)
    logits, noise, sizes = (torch.randn(rows, n, generator=generator).double() for n in (7, 7, 1))
    noise = noise * (spread * sizes - 3).exp().clamp(1e-4, 30) * (torch.arange(rows)[:, None] >= same * rows)
    kl = F.kl_div((logits + noise).log_softmax(1), logits.log_softmax(1), log_target=True, reduction="none")
    report = compared(lambda x, y: x, lambda x, y: x + y, [(logits, noise)], logits=True)
    (output,) = current(report).outputs
    expected = {key: float(kl.sum(1).quantile(int(key) / 100)) for key in output.kl_percentiles}
    assert len(expected) == 4 and output.kl_percentiles == approx(expected, rel=0.023, abs=1e-12)
    assert output.perplexity is None


def test_shards_merge_to_the_whole_runs_figures_text_and_recipes():
    model, batches = lm.llama(), [Batch(kwargs=each) for each in lm.padded()]
    candidate, recipes = lm.rounded(model, 4), {"six": lm.rounded(model, 6)}

    def measure(shard):
        options = Options(shard=shard, generate=2, blame_batches=0, tokenizer=WORDS)
        backend = torch.backends.quantized.engine
        return measure_models(Models(model, candidate, recipes=recipes), Loop(batches, options, backend))[0]

    whole = judge_measurement(measure(None), 0)
    merged = judge_measurement(add(measure("1/2"), measure("2/2")), 0)
    assert whole.outputs[0].perplexity and whole.generations and whole.recipes[0].generations
    for field in ("outputs", "generations", "recipes"):
        assert getattr(merged, field) == getattr(whole, field)


def test_the_limit_on_kl_gates_or_says_that_it_could_not():
    model = Heads(lambda a, b: b)
    candidate = int8(model)
    with torch.no_grad():
        ours, theirs = (each(X).double().log_softmax(1) for each in (model, candidate))
    kl = float((ours.exp() * (ours - theirs)).sum(1).mean())
    assert said(compared(model, candidate, X, logits=True, max_kl=1.01 * kl)) == []
    assert said(compared(model, candidate, X, logits=True, max_kl=0.99 * kl, accept_drop=True)) == [
        ("kl", "fail")
    ]
    assert said(compared(model, candidate, X, max_kl=1)) == [("limit-not-applied", "error")]


def own_tokens(model, batches, count, room=None):
    found = []
    for batch in batches:
        for ids, mask in zip(batch["input_ids"], batch["attention_mask"], strict=True):
            prompt = ids[mask.bool()][None, :room]
            tokens = model.generate(prompt, max_new_tokens=count, do_sample=False)[0]
            found.append(tokens[1 if model.config.is_encoder_decoder else prompt.shape[1] :].tolist())
    return found


@pytest.mark.parametrize(("build", "side"), [(lm.llama, "left"), (lm.t5, "right")])
@pytest.mark.parametrize("has_generate", [True, False])
def test_generations_are_each_models_own_greedy_tokens(build, side, has_generate):
    model, batches = build(), lm.padded(side=side)
    inner = lm.rounded(model, 3)
    if model.config.is_encoder_decoder:
        batches = [
            {**batch, "decoder_input_ids": batch["input_ids"][:, :5] * torch.arange(5).sign()}
            for batch in batches
        ]
    candidate = inner if has_generate else lambda **inputs: inner(**inputs)
    found = current(compared(model, candidate, batches, generate=5)).generations
    assert [each.reference_tokens for each in found] == own_tokens(model, batches[:2], 5)
    assert [each.candidate_tokens for each in found] == own_tokens(inner, batches[:2], 5)
    assert not all(each.is_same for each in found)


def test_a_prompt_leaves_room_for_the_new_tokens():
    model, batches = lm.llama(), lm.padded(1)
    found = current(compared(model, lm.rounded(model, 8), batches, generate=20)).generations
    assert [each.reference_tokens for each in found] == own_tokens(model, batches, 20, room=4)


@pytest.mark.parametrize(
    ("build", "inputs", "advice"),
    [(lambda: Heads(lambda a, b: b), X, "neither a causal"), (lm.llama, lm.padded(1), "24 positions")],
)
def test_text_that_cannot_be_generated_is_an_error_that_keeps_the_figures(build, inputs, advice):
    model = build()
    report = compared(model, lm.rounded(model, 8), inputs, generate=24, min_sqnr=0)
    assert report.verdict == "error" and advice in report.reasons[0].text
    assert current(report).outputs[0].sqnr_db > 0


def test_the_comment_marks_the_first_token_that_differs(tmp_path):
    model = lm.OwnModel()
    report = compared(model, lm.rounded(model, 4), [lm.padded()[0]["input_ids"]], generate=6, tokenizer=WORDS)
    report.save(tmp_path)
    found = current(report).generations
    same = sum(each.reference_tokens == each.candidate_tokens for each in found)
    assert same < 4 and f"Same text: {same} of 4" in on_github((tmp_path / "comment.md").read_text()).text
    text = on_github((tmp_path / "report.md").read_text()).text
    for each in found:
        pairs = enumerate(zip(each.reference_tokens, each.candidate_tokens, strict=True))
        for at in [at for at, (ours, theirs) in pairs if ours != theirs][:1]:
            for tokens in (each.reference_tokens, each.candidate_tokens):
                assert f"{lm.WORDS.decode(tokens[:at])} ▸ {lm.WORDS.decode(tokens[at:])}".strip() in text


def test_generated_text_stays_text(tmp_path, capsys):
    model, hostile = lm.OwnModel(), "tests.language_models:HOSTILE"
    ids = lm.padded()[0]["input_ids"]
    report = compared(model, lm.rounded(model, 3), [ids], generate=2, tokenizer=hostile, max_kl=0)
    report.save(tmp_path)
    documents = [on_github((tmp_path / file).read_text()) for file in ("comment.md", "report.md")]
    for parsed in [*documents, Parsed((tmp_path / "report.html").read_text())]:
        assert "<img src=x>" in parsed.text and "img" not in parsed.names
        assert "@octocat" not in parsed.outside_code and not {"\x1b", "\u202e"} & set(parsed.text)
        assert not any(attributes.get("href") == "http://b" for _, attributes in parsed.tags)
    print_summary(report)
    printed = capsys.readouterr().out
    assert "<img src=x>" in printed and "\x1b" not in printed and "##[" not in printed
    assert not any(line.lstrip().startswith("::") for line in printed.splitlines())
    annotations = choose_annotations(report)
    assert annotations and "octocat" not in repr(annotations)


@pytest.mark.parametrize(("noise", "offset"), [(1e-4, 0), (1e-4, -80), (0.3, 0), (20, 0), (60, -80)])
def test_a_large_vocabulary_keeps_its_digits_from_the_smallest_kl_to_the_largest(noise, offset):
    torch.manual_seed(0)
    logits, ids = 4 * torch.randn(2, 8, 30_000) + offset, torch.randint(30_000, (2, 8))
    results = logits, logits + noise * torch.randn_like(logits)
    (output,) = current(compared(*(lambda ids, k=k: k for k in results), [ids], logits=True)).outputs
    perplexities, kl, *_ = plain_figures(results, ids, torch.ones_like(ids, dtype=torch.bool))
    signal, error = (k - k.mean(-1, True) for k in (logits.double(), results[1].double() - logits))
    assert output.kl == approx(float(kl.mean()), rel=1e-3)
    assert output.gated_db == approx(10 * math.log10(signal.square().sum() / error.square().sum()), abs=1e-3)
    tokens = output.sums.tokens
    losses = tokens.reference_loss / tokens.count, tokens.candidate_loss / tokens.count
    assert losses == approx(tuple(map(math.log, perplexities)), rel=1e-5)

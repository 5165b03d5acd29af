"""No figure of an output depends on the batch size or on the side that a tokenizer pads on."""

import random

import pytest
import torch
from pytest import approx
from torch import nn

from tests import language_models as lm
from tests.oracle import measured, sqnr

transformers = pytest.importorskip("transformers")
tokenizers = pytest.importorskip("tokenizers")

COMMON = {"vocab_size": lm.VOCABULARY, "pad_token_id": lm.PAD, "initializer_range": 0.4}
SIZES = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, **COMMON}


def gpt2():
    return transformers.GPT2LMHeadModel(transformers.GPT2Config(**SIZES, bos_token_id=1, eos_token_id=1))


def bert():
    return transformers.BertForSequenceClassification(transformers.BertConfig(**SIZES, intermediate_size=16))


def xlnet():
    config = transformers.XLNetConfig(**COMMON, d_model=16, n_layer=1, n_head=2, d_inner=16)
    return transformers.XLNetForSequenceClassification(config)


class LastToken(nn.Module):
    """An embedding model that is written for padding on the left."""

    def __init__(self):
        super().__init__()
        self.inner = gpt2().transformer

    def forward(self, input_ids, attention_mask):
        return self.inner(input_ids, attention_mask=attention_mask).last_hidden_state[:, -1]


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    words = tokenizers.Tokenizer(
        tokenizers.models.WordLevel({f"w{n}": n for n in range(lm.VOCABULARY)}, "w1")
    )
    words.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    found = {side: tmp_path_factory.mktemp(side) for side in ("left", "right")}
    for side, folder in found.items():
        tokenizer = transformers.PreTrainedTokenizerFast(
            model_input_names=["input_ids", "attention_mask"],
            tokenizer_object=words,
            pad_token="w0",
            padding_side=side,
        )
        tokenizer.save_pretrained(folder)
    return found


@torch.no_grad()
def alone(model, tokens):
    ids = torch.tensor([tokens])
    if isinstance(model, lm.OwnModel):
        return model(ids)
    is_fed = isinstance(model, transformers.T5ForConditionalGeneration)
    fed = {"decoder_input_ids": torch.tensor([[lm.PAD, *tokens[:-1]]])} if is_fed else {}
    return model(input_ids=ids, attention_mask=torch.ones_like(ids), **fed)


def figures(result):
    found = {}
    for output in result.outputs:
        perplexity = output.perplexity and output.perplexity.reference
        values = output.sqnr_db, output.gated_db, output.kl, output.top1_agreement, perplexity
        found |= {(output.name, number): value for number, value in enumerate(values) if value is not None}
    return found


@pytest.mark.parametrize(
    ("build", "side"),
    [
        *((build, side) for build in (gpt2, bert, lm.t5, lm.OwnModel) for side in ("left", "right")),
        (xlnet, "left"),
        (LastToken, "left"),
    ],
)
def test_every_line_counts_as_it_would_alone(folders, build, side):
    torch.manual_seed(0)
    draw, model = random.Random(build.__name__ + side), build().eval()
    texts = [[draw.randrange(2, lm.VOCABULARY) for _ in range(draw.randint(2, 14))] for _ in range(7)]
    lines, candidate = [" ".join(f"w{token}" for token in text) for text in texts], lm.rounded(model, 4)
    options = {"tokenizer": str(folders[side]), "blame_batches": 0, "local_batches": 1}
    single, *batched = (
        measured(model, candidate, lines, batch_size=size, **options) for size in (1, draw.randint(2, 6), 7)
    )
    expected = sqnr(*([alone(each, text) for text in texts] for each in (model, candidate)))
    assert single.outputs[0].sqnr_db == approx(expected, abs=0.01)
    for result in batched:
        assert figures(result) == approx(figures(single), rel=2e-3)


def test_ones_own_batches_give_the_same_figures_whichever_side_they_are_padded_on():
    torch.manual_seed(0)
    model, (right,) = gpt2().eval(), lm.padded(1)
    right["labels"] = (
        model(**right).logits.argmax(-1).roll(1, 1).masked_fill(right["attention_mask"] == 0, -100)
    )
    gaps = (right["attention_mask"] == 0).sum(1).tolist()
    left = {
        key: torch.stack([row.roll(gap) for row, gap in zip(rows, gaps, strict=True)])
        for key, rows in right.items()
    }
    candidate = lm.rounded(model, 4)
    expected, found = (measured(model, candidate, [batch], blame_batches=0) for batch in (right, left))
    assert figures(found) == approx(figures(expected))
    assert found.accuracy.reference_correct == found.accuracy.labelled == 11 + 8 + 4 + 1


def test_generated_text_goes_on_from_each_line_alone(folders):
    torch.manual_seed(0)
    model, texts = gpt2().eval(), [[5, 6], [7, 8, 9, 10, 11, 12]]
    lines = [" ".join(f"w{token}" for token in text) for text in texts]
    result = measured(model, lm.rounded(model, 8), lines, tokenizer=str(folders["left"]), generate=4)
    expected = [model.generate(torch.tensor([t]), max_new_tokens=4)[0, len(t) :].tolist() for t in texts]
    assert [each.reference_tokens for each in result.generations] == expected


@pytest.mark.parametrize("has_decoder_ids", [False, True])
def test_a_decoders_padding_is_where_its_labels_are_negative(has_decoder_ids):
    model, (batch,) = lm.t5(), lm.padded(1)
    candidate, real = lm.rounded(model, 4), torch.arange(6) < torch.tensor([[2], [6], [1], [3]])
    batch["labels"] = torch.arange(2, 26).view(4, 6).masked_fill(~real, -100)
    if has_decoder_ids:
        batch["decoder_input_ids"] = model.prepare_decoder_input_ids_from_labels(batch["labels"])
    expected = sqnr(*([each(**batch).logits[real]] for each in (model, candidate)))
    assert measured(model, candidate, [batch]).outputs[0].sqnr_db == approx(expected, abs=0.01)

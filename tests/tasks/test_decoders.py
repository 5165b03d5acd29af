import copy
import json

import pytest
import torch
import transformers
from pytest import approx
from torch import nn

import nsreport
from nsreport.config.options import Options
from nsreport.errors import InputError
from nsreport.inputs.batches import as_batches
from nsreport.rendering.sections.diagnosis import first_step
from tests.oracle import sqnr
from tests.tasks.runs import current, in_shards, int8, noise, output

TOKENS = torch.randint(2, 64, (4, 20), generator=torch.Generator().manual_seed(0))
CHAT = [{"role": "user", "content": "w5 w6"}, {"role": "assistant", "content": "w7"}]
CACHE = {"backend": "hqq", "nbits": 2, "q_group_size": 16, "residual_length": 4}


def llama():
    torch.manual_seed(0)
    config = transformers.LlamaConfig(
        vocab_size=64, hidden_size=32, intermediate_size=32, num_hidden_layers=1, num_attention_heads=2,
        initializer_range=0.3, max_position_embeddings=128,
    )  # fmt: skip
    return transformers.LlamaForCausalLM(config).eval()


@torch.no_grad()
def test_a_quantized_cache_is_read_back_and_judged_against_a_model_that_had_none():
    pytest.importorskip("hqq")
    model = llama()
    cached = copy.deepcopy(model)
    cached.generation_config.update(cache_implementation="quantized", cache_config=CACHE)
    rows = []
    for row in TOKENS:
        cache = transformers.QuantizedCache(config=model.config, **CACHE)
        model(row[None, :10], past_key_values=cache)
        rows.append(
            torch.cat([model(token.view(1, 1), past_key_values=cache).logits[0] for token in row[10:]])
        )
    report = nsreport.compare(int8(model), cached, [{"input_ids": TOKENS}], reference=model, blame_batches=0)
    expected = sqnr(model(TOKENS).logits[:, 10:], torch.stack(rows))
    assert output(report, "decoded_logits").sqnr_db == approx(expected, abs=0.01)
    assert output(report, "logits").sqnr_db > 90
    assert (report.verdict, report.runs[0].change.output) == ("fail", "decoded_logits")
    assert "KV cache" in first_step(report.runs[0]) and not report.runs[0].current.findings
    merged = in_shards(model, cached, [{"input_ids": each} for each in TOKENS.split(1)], 2, blame_batches=0)
    assert merged.outputs[1].sqnr_db == approx(expected, abs=0.01)


def tokens_of(path, words, **options):
    words.save_pretrained(path.parent / "words")
    batches = as_batches(path, Options(tokenizer=str(path.parent / "words"), **options), llama())
    return [
        ids[mask == 1].tolist()
        for each in batches
        for ids, mask in zip(each.kwargs["input_ids"], each.kwargs["attention_mask"], strict=True)
    ]


@pytest.mark.parametrize(("context", "longest"), [(None, 128), (50, 50)])
def test_every_token_of_a_long_text_is_in_a_sample(tmp_path, words, context, longest):
    tokens = [4 + index % 60 for index in range(3000)]
    (tmp_path / "long.txt").write_text(" ".join(f"w{token}" for token in tokens) + "\nw4 w5")
    rows = tokens_of(tmp_path / "long.txt", words, context=context)
    assert [token for row in rows for token in row] == [*tokens, 4, 5] and max(map(len, rows)) == longest


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("one.jsonl", json.dumps({"messages": CHAT})),
        ("list.json", json.dumps([{"id": 1, "Messages": CHAT}], indent=2)),
        ("bare.jsonl", json.dumps(CHAT)),
        (
            "parts.jsonl",
            json.dumps(
                {"messages": [k | {"content": [{"type": "text", "text": k["content"]}]} for k in CHAT]}
            ),
        ),
        ("table.csv", 'messages\n"' + json.dumps(CHAT).replace('"', '""') + '"\n'),
    ],
)
def test_a_chat_goes_through_the_template(tmp_path, words, name, text):
    (tmp_path / name).write_text(text)
    assert tokens_of(tmp_path / name, words) == [[1, 5, 6, 2, 1, 7, 2]]


def test_a_chat_that_ends_in_a_question_is_opened_for_the_answer(tmp_path, words):
    (tmp_path / "a.jsonl").write_text(json.dumps({"messages": CHAT[:1]}))
    assert tokens_of(tmp_path / "a.jsonl", words) == [[1, 5, 6, 2, 3]]


@pytest.mark.parametrize("messages", ["hello", [{"role": "user"}], [{"from": "human", "value": "w4"}], 3])
def test_a_line_that_is_no_chat_is_named(tmp_path, words, messages):
    (tmp_path / "a.jsonl").write_text("\n".join(json.dumps({"messages": each}) for each in (CHAT, messages)))
    with pytest.raises(InputError, match=r"Line 2 of `a\.jsonl`"):
        tokens_of(tmp_path / "a.jsonl", words)


class Loop(nn.Module):
    def __init__(self, steps):
        super().__init__()
        torch.manual_seed(0)
        self.first, self.step, self.steps = nn.Linear(16, 16), nn.Linear(16, 16), steps

    def forward(self, x):
        x = self.first(x)
        for _ in range(self.steps):
            x = x + self.step(x).tanh() / 10
        return x


def test_a_layer_in_a_loop_is_one_row_and_is_named():
    model, batches = Loop(30).eval(), list(noise(64, 16).split(16))
    report = nsreport.compare(int8(model), int8(model, "step"), batches, reference=model)
    for found in (current(report), in_shards(model, int8(model), batches, 2)):
        assert {k.name: k.calls for k in found.layers if k.quantized} == {"first": 1, "step": 30}
        assert found.coverage.layers <= 5 and found.coverage.weights == 512
    assert sum(layer.share for layer in current(report).layers) == approx(1, abs=0.1)
    assert report.runs[0].change.culprits == ["step"]


def test_a_layer_that_is_called_twice_keeps_both_rows():
    model = Loop(2).eval()
    assert current(nsreport.compare(model, int8(model), noise(8, 16))).coverage.quantized_layers == 3

import json
import random

import pytest
import torch
import torch.nn.functional as F
import transformers
from pytest import approx

import nsreport
from nsreport.measuring.outputs.answers import neighbours
from tests.oracle import sqnr
from tests.tasks.runs import comment, current, in_shards, int8, noise, output

READ = {"output": "embedding"}


def recall(ours, theirs):
    def nearest(rows, at):
        others = (k for k in range(len(rows)) if k != at)
        return set(sorted(others, key=lambda k: -float(F.cosine_similarity(rows[at], rows[k], 0)))[:10])

    return sum(len(nearest(ours, at) & nearest(theirs, at)) for at in range(len(ours))) / (10 * len(ours))


def bent(x):
    return (x * 1.5).sin()


def test_recall_is_that_of_a_search_by_brute_force_whole_and_across_shards():
    rows = noise(60, 16)
    batches = list(rows.split(8))
    for found in (
        current(nsreport.compare(torch.clone, bent, batches, read=READ)),
        in_shards(torch.clone, bent, batches, 3, read=READ),
    ):
        assert found.outputs[0].agreement == approx(recall(rows, bent(rows)), abs=1e-6)
        assert not found.outputs[0].sums.answers.vectors


def test_equal_samples_are_no_lost_neighbours():
    rows = noise(3, 16).repeat(15, 1)
    report = nsreport.compare(torch.clone, lambda x: x + noise(*x.shape, seed=1) / 1000, rows, read=READ)
    assert output(report, "output").agreement == 1


def test_a_turned_space_keeps_its_neighbours_and_still_fails():
    report = nsreport.compare(torch.clone, lambda x: x.flip(1), noise(40, 16), read=READ)
    assert (output(report, "output").agreement, report.verdict) == (1, "fail")


def test_only_so_many_embeddings_are_kept(monkeypatch):
    monkeypatch.setattr(neighbours, "MOST_SAMPLES", 32)
    rows = noise(60, 16)
    report = nsreport.compare(torch.clone, bent, list(rows.split(8)), read=READ)
    assert output(report, "output").agreement == approx(recall(rows[:32], bent(rows[:32])), abs=1e-6)
    assert any("first 32 samples" in note for note in current(report).notes)


@pytest.mark.parametrize(
    ("settings", "pool"),
    [
        ({"pooling_mode_mean_tokens": True}, lambda states: states.mean(0)),
        ({"pooling_mode": "cls"}, lambda states: states[0]),
    ],
    ids=["mean", "cls"],
)
@torch.no_grad()
def test_a_sentence_transformers_folder_is_pooled_as_it_says(tmp_path, words, settings, pool):
    torch.manual_seed(0)
    config = transformers.BertConfig(
        vocab_size=64,
        hidden_size=32,
        num_hidden_layers=1,
        num_attention_heads=2,
        intermediate_size=32,
        initializer_range=0.3,
    )
    model, folder, draw = transformers.BertModel(config).eval(), tmp_path / "model", random.Random(0)
    for each in (model, words):
        each.save_pretrained(folder)
    (folder / "pool").mkdir()
    (folder / "pool/config.json").write_text(json.dumps(settings))
    steps = (("", "Transformer"), ("pool", "Pooling"), ("unit", "Normalize"))
    (folder / "modules.json").write_text(
        json.dumps([{"path": p, "type": f"sentence_transformers.models.{t}"} for p, t in steps])
    )
    lines = [" ".join(f"w{draw.randrange(4, 64)}" for _ in range(draw.randrange(3, 9))) for _ in range(40)]
    (tmp_path / "lines.txt").write_text("\n".join(lines))
    layer = "encoder.layer.0.output.dense"
    ruined = int8(model, layer)
    ours, theirs = (
        F.normalize(torch.stack([pool(each(**words(line, return_tensors="pt"))[0][0]) for line in lines]))
        for each in (model, ruined)
    )
    report = nsreport.compare(int8(model), ruined, tmp_path / "lines.txt", reference=folder, batch_size=1)
    assert output(report, "embedding").agreement == approx(recall(ours, theirs), abs=0.003)
    assert output(report, "embedding").sqnr_db == approx(sqnr(ours, theirs), abs=0.01)
    assert (report.verdict, report.runs[0].change.culprits) == ("fail", [layer])
    assert lines[output(report, "embedding").sums.answers.examples[0].batch] in comment(report, tmp_path)
    # In padded batches, and with a candidate that returns only the states, as an export does.
    shifted = nsreport.compare(
        folder, lambda **inputs: {"last_hidden_state": model(**inputs)[0] + 0.1}, tmp_path / "lines.txt"
    )
    moved = F.normalize(
        torch.stack([pool(model(**words(line, return_tensors="pt"))[0][0]) + 0.1 for line in lines])
    )
    assert output(shifted, "embedding").sqnr_db == approx(sqnr(ours, moved), abs=0.01)

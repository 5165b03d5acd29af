"""Any two features work together: they build, merge, render and verify."""

from itertools import combinations

import pytest
from pytest import approx

from tests.projects import Project

MODELS = """\
import torch
from transformers import LlamaConfig, LlamaForCausalLM

BITS = 8


def reference():
    sizes = dict(hidden_size=32, intermediate_size=64, num_hidden_layers=1, num_attention_heads=2)
    return LlamaForCausalLM(LlamaConfig(vocab_size=16, initializer_range=0.2, **sizes)).eval()


def rounded(bits):
    model = reference()
    weight = model.model.layers[0].mlp.down_proj.weight
    step = weight.abs().max().item() / (2 ** (bits - 1) - 1)
    weight.data = (weight.data / step).round() * step
    return torch.ao.quantization.quantize_dynamic(model, {torch.nn.Linear})


def candidate():
    return rounded(BITS)


def coarse():
    return rounded(5)


def batches():
    return [({"input_ids": ids}, ids) for ids in torch.randint(16, (4, 4, 12))]


def hits(output, labels):
    return (output["logits"].argmax(-1) == labels).float().mean().item()
"""
SPECS = 'baseline = "m.py:reference"\ncandidate = "m.py:candidate"\ninputs = "m.py:batches"\n'
FLAGS = {
    "shards": [],
    "recipes": ["--recipe", "coarse=m.py:coarse"],
    "anchor": ["--anchor", "HEAD"],
    "stored": ["--previous", "stored"],
    "shipped": ["--shipped", "m.py:candidate"],
    "several": [],
    "metric": ["--metric", "m.py:hits"],
    "text": ["--generate", "3"],
}
# Two of these couples at a time meet every pair of features, in 6 runs where the pairs alone would take 28.
COUPLES = [("shards", "recipes"), ("anchor", "metric"), ("stored", "text"), ("shipped", "several")]


@pytest.mark.parametrize("features", [a + b for a, b in combinations(COUPLES, 2)], ids="+".join)
def test_features_work_together(tmp_path, features):
    is_several = "several" in features
    tables = "[models.a]\n[models.b]\nseed = 1\n" * is_several
    project = Project.create(
        tmp_path, {"m.py": MODELS, "nsreport.toml": SPECS + tables, ".gitignore": "*/\n"}
    )
    project.commit()

    def run(*words, exits=0):
        code, printed = project.run(*words)
        assert code == exits, printed

    if "stored" in features:
        run("build", "--out", "stored")
    project.write({"m.py": MODELS.replace("BITS = 8", "BITS = 3")})
    flags = [flag for feature in features for flag in FLAGS[feature]] + ["--min-agreement", "0"]
    status = int("stored" in features or "anchor" in features)
    if "shards" in features:
        for shard in "12":
            run("build", *flags, "--shard", f"{shard}/2", "--out", shard)
        parts = sorted(str(path) for shard in "12" for path in (project.root / shard).rglob("report.json"))
        run("merge", *parts, "--out", "out", exits=status)
    else:
        run("build", *flags, "--out", "out", exits=status)

    out = "out/a" if is_several else "out"
    (measured,), written = project.report(out)["runs"], project.files(out)
    current = measured["current"]
    assert current["samples"] == 16
    assert bool(current["recipes"]) == ("recipes" in features)
    assert bool(current["generations"]) == ("text" in features)
    assert [each["name"] for each in current["metrics"]] == ["hits"] * ("metric" in features)
    for change in filter(None, [measured["change"], measured["anchor"] and measured["anchor"]["drift"]]):
        assert change["culprits"] == ["model.layers.0.mlp.down_proj"]
        assert change["leading"]["after"] == approx(current["outputs"][0]["centred_sqnr_db"])
    run("render", f"{out}/report.json")
    assert project.files(out) == written
    run("verify", f"{out}/report.json")

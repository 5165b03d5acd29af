"""Hugging Face architectures, small and with random weights, against forward hooks."""

import pytest
import torch
from pytest import approx
from torch import nn

from tests import flows
from tests.oracle import layers, measured, outputs, sqnr, tapped, total_share

transformers = pytest.importorskip("transformers")

SMALL = {
    "hidden_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "intermediate_size": 64,
    "vocab_size": 50,
}
MASK = (torch.arange(7) < torch.tensor([[7], [4], [6]])).long()
TEXT = [{"input_ids": ids, "attention_mask": MASK} for ids in flows.tokens(3, 7, count=2)]
PAIRS = [{**batch, "decoder_input_ids": batch["input_ids"][:, :4]} for batch in TEXT]
PIXELS = [{"pixel_values": x} for x in flows.noise(2, 3, 32, 32, count=2)]
ARCHITECTURES = {
    "bert-eager-attention": ("BertForMaskedLM", {**SMALL, "attn_implementation": "eager"}, TEXT),
    "gpt2-with-cache": ("GPT2LMHeadModel", {"n_embd": 32, "n_layer": 2, "n_head": 2, "vocab_size": 50}, TEXT),
    "llama": ("LlamaForCausalLM", {**SMALL, "num_key_value_heads": 1}, TEXT),
    "mixtral": ("MixtralForCausalLM", {**SMALL, "num_key_value_heads": 1, "num_local_experts": 4}, TEXT),
    "t5": (
        "T5ForConditionalGeneration",
        {"d_model": 32, "d_kv": 16, "d_ff": 64, "num_layers": 1, "num_heads": 2, "vocab_size": 50},
        PAIRS,
    ),
    "swin": (
        "SwinForImageClassification",
        {"image_size": 32, "embed_dim": 16, "depths": [2, 1], "num_heads": [2, 2], "window_size": 4},
        PIXELS,
    ),
    "convnext": (
        "ConvNextForImageClassification",
        {"hidden_sizes": [16, 32], "depths": [1, 1], "num_stages": 2},
        PIXELS,
    ),
}


def built(name):
    model_class, settings, data = ARCHITECTURES[name]
    model_class = getattr(transformers, model_class)
    return model_class(model_class.config_class(**settings)).eval(), data


@pytest.mark.parametrize("flow", [flows.dynamic, flows.torchao])
@pytest.mark.parametrize("name", ARCHITECTURES)
def test_every_linear_agrees_with_hooks(name, flow):
    model, data = built(name)
    candidate = flow(model)
    result = measured(model, candidate, data)
    found = layers(result)
    for path, module in model.named_modules():
        if isinstance(module, nn.Linear) and ".experts." not in path:  # experts get different rows
            expected = sqnr(tapped(model, path, data), tapped(candidate, path, data))
            assert min(found[path].cumulative_sqnr_db, 100) == approx(min(expected, 100), abs=0.01), path
    assert not result.unmatched
    assert [
        layer.name
        for layer in result.layers
        if not layer.quantized and layer.local_sqnr_db < 90 and layer.kind != "topk"
    ] == []
    assert total_share(result) == approx(1, abs=0.1)


@flows.needs_recent_export
@pytest.mark.parametrize("name", ["bert-eager-attention", "llama", "swin", "convnext"])
def test_an_export_pairs_with_its_model(name):
    model, data = built(name)
    model.config.use_cache = False
    candidate = flows.pt2e(model, data, strict=False)
    result = measured(model, candidate, data)
    assert not result.unmatched and not result.doubts
    assert total_share(result) == approx(1, abs=0.1)
    if data is PIXELS:
        assert result.outputs[0].sqnr_db == approx(
            sqnr(outputs(model, data), outputs(candidate, data)), abs=0.01
        )

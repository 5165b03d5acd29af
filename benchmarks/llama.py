"""A model of Llama 3.2 1B's shape with random weights, in bfloat16 and in int4. LAYERS makes it shallower."""

import os

import torch

TOKENS = 512
VOCABULARY = 128_256


def reference():
    from transformers import LlamaConfig, LlamaForCausalLM

    config = LlamaConfig(
        vocab_size=VOCABULARY,
        hidden_size=2048,
        intermediate_size=8192,
        num_hidden_layers=int(os.environ.get("LAYERS", 16)),
        num_attention_heads=32,
        num_key_value_heads=8,
        tie_word_embeddings=True,
    )
    with torch.device("meta"):
        model = LlamaForCausalLM(config).to(torch.bfloat16)
    model.model.rotary_emb = type(model.model.rotary_emb)(config)
    generator = torch.Generator().manual_seed(0)
    # Drawing a billion numbers is slow, so each weight is a stretch of one long series.
    series = (0.02 * torch.randn(2**25 + 1, generator=generator)).bfloat16()
    weights = {}
    for name, blank in model.named_parameters():
        weight = weights[name] = torch.ones(blank.shape, dtype=torch.bfloat16)
        for part in weight.view(-1).split(2**22 + 1) if weight.ndim > 1 else ():
            start = int(torch.randint(len(series) - len(part), (), generator=generator))
            part.copy_(series[start : start + len(part)])
    model.load_state_dict(weights, strict=False, assign=True)
    model.lm_head.weight = model.model.embed_tokens.weight
    return model.eval()


def candidate():
    from torchao.quantization import IntxWeightOnlyConfig, PerGroup, quantize_

    model = reference()
    quantize_(model, IntxWeightOnlyConfig(weight_dtype=torch.int4, granularity=PerGroup(32)))
    return model


def texts():
    return [f"text {number}" for number in range(int(os.environ.get("SAMPLES", 1)))]


def tokenize(lines):
    """Each line stands for a long text of random tokens."""
    generators = (torch.Generator().manual_seed(int(line.split()[1])) for line in lines)
    return {"input_ids": torch.stack([torch.randint(VOCABULARY, (TOKENS,), generator=g) for g in generators])}

"""Tiny language models with random weights, their batches and a tokenizer."""

import copy

import pytest
import torch
import torch.nn.functional as F
from torch import nn

VOCABULARY = 50
PAD, END = 0, 1


class OwnModel(nn.Module):
    """No class of transformers, and its one output has no name."""

    def __init__(self, is_causal=True):
        super().__init__()
        torch.manual_seed(0)
        self.embed, self.mix = nn.Embedding(VOCABULARY, 16), nn.Linear(16, 48)
        self.head, self.is_causal = nn.Linear(16, VOCABULARY), is_causal
        self.eval()

    def forward(self, tokens):
        hidden = self.embed(tokens)
        attended = F.scaled_dot_product_attention(*self.mix(hidden).chunk(3, -1), is_causal=self.is_causal)
        return self.head(hidden + attended)


def llama():
    transformers = pytest.importorskip("transformers")
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    tokens = {"vocab_size": VOCABULARY, "pad_token_id": PAD, "eos_token_id": END, "bos_token_id": None}
    config = transformers.LlamaConfig(**sizes, **tokens, initializer_range=0.4, max_position_embeddings=24)
    return transformers.LlamaForCausalLM(config).eval()


def t5():
    transformers = pytest.importorskip("transformers")
    torch.manual_seed(0)
    sizes = {"d_model": 16, "d_ff": 32, "d_kv": 8, "num_layers": 1, "num_heads": 2, "initializer_factor": 3.0}
    config = transformers.T5Config(**sizes, vocab_size=VOCABULARY, decoder_start_token_id=PAD)
    return transformers.T5ForConditionalGeneration(config).eval()


def rounded(model, bits):
    """A copy whose linears' weights are on a grid of so many bits."""
    model = copy.deepcopy(model)
    for layer in model.modules():
        if isinstance(layer, nn.Linear):
            step = layer.weight.abs().max().item() / (2 ** (bits - 1) - 1)
            layer.weight.data = (layer.weight.data / step).round() * step
    return model


def padded(count=3, side="right"):
    """Batches of four samples, of 12, 9, 5 and 2 real tokens."""
    batches = []
    for number in range(count):
        ids = torch.randint(2, VOCABULARY, (4, 12), generator=torch.Generator().manual_seed(number))
        mask = (torch.arange(12) < torch.tensor([[12], [9], [5], [2]])).long()
        mask = mask if side == "right" else mask.flip(1)
        batches.append({"input_ids": ids * mask, "attention_mask": mask})
    return batches


class Words:
    """A tokenizer that only decodes. Each token is its number and then `tail`."""

    def __init__(self, tail=""):
        self.tail = tail

    def decode(self, tokens):
        return "".join(f" w{token}{self.tail}" for token in tokens)


WORDS = Words()
HOSTILE = Words("`</code><img src=x>|@octocat [a](http://b)\n::error::x ##[error]\x1b[2J\u202e")

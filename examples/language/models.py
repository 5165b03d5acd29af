"""SmolLM2 with its linears' weights in 4 or 8 bits, or in a mix that `nsreport tune` chooses."""

import torch
from torchao.quantization import IntxWeightOnlyConfig, PerAxis, PerGroup, quantize_
from transformers import AutoModelForCausalLM

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"
RECIPES = {
    "int4": IntxWeightOnlyConfig(weight_dtype=torch.int4, granularity=PerGroup(32)),
    "int4-per-row": IntxWeightOnlyConfig(weight_dtype=torch.int4, granularity=PerAxis(0)),
    "int8": IntxWeightOnlyConfig(weight_dtype=torch.int8, granularity=PerAxis(0)),
}


def float_model():
    return AutoModelForCausalLM.from_pretrained(NAME, dtype=torch.float32).eval()


def quantized(recipe_of=None, default="int4"):
    """The head shares its weight with the embedding, so a quantized one would only add a copy."""
    model = float_model()
    for name, module in model.named_modules():
        if isinstance(module, torch.nn.Linear) and name != "lm_head":
            quantize_(module, RECIPES[(recipe_of or {}).get(name, default)])
    return model


def int4_per_row():
    return quantized(default="int4-per-row")


def int8():
    return quantized(default="int8")

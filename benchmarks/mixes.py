"""`tune --recipe` on SmolLM2 beside simpler ways to mix int4 and int8: python -m benchmarks.mixes

The text is Python's own language reference. Each KL is from plain calls on the held-out samples.
"""

import copy
import random
import time
from pydoc_data.topics import topics
from statistics import median

import torch
from torchao.quantization import IntxWeightOnlyConfig, PerGroup, quantize_
from transformers import AutoTokenizer

from examples.language.models import NAME, float_model
from nsreport.config.options import Options
from nsreport.inputs.batch import Batch
from nsreport.measuring.loop import Loop
from nsreport.rendering.terminal.tuning import describe_tuning
from nsreport.repairing.mixing import Mixer
from nsreport.repairing.result import Goal
from nsreport.repairing.trials import Trials

SAMPLES, TOKENS, BATCH_SIZE = 16, 128, 8
RANDOM_MIXES = 5
# Both have groups of 32, so their scales take the same room.
DTYPES = {"int4": torch.int4, "int8": torch.int8}


def token_batches():
    tokenizer = AutoTokenizer.from_pretrained(NAME)
    texts = sorted({" ".join(text.split()) for text in topics.values() if len(text) > 20 * TOKENS})
    rows = [
        tokenizer(text[: 20 * TOKENS]).input_ids[:TOKENS] for text in random.Random(0).sample(texts, SAMPLES)
    ]
    return torch.tensor(rows).split(BATCH_SIZE)


def filled(order, counts, allowed):
    """int8 for the layers in this order that still fit."""
    recipe_of = dict.fromkeys(counts, "int4")
    for name in order:
        if counts[name] <= allowed:
            recipe_of[name], allowed = "int8", allowed - counts[name]
    return recipe_of


@torch.no_grad()
def log_probabilities(model, batches):
    return torch.cat([model(input_ids=ids).logits.log_softmax(-1) for ids in batches])


def main():
    reference, batches = float_model(), token_batches()
    reference.config.use_cache = False
    linears = {
        n: m for n, m in reference.named_modules() if isinstance(m, torch.nn.Linear) and n != "lm_head"
    }
    counts = {name: module.weight.numel() for name, module in linears.items()}
    quantized = {recipe: copy.deepcopy(linears) for recipe in DTYPES}
    for recipe, dtype in DTYPES.items():
        for module in quantized[recipe].values():
            quantize_(module, IntxWeightOnlyConfig(weight_dtype=dtype, granularity=PerGroup(32)))

    def build(recipe_of):
        kept = {id(each): each for each in reference.parameters()}
        return copy.deepcopy(
            reference, kept | {id(linears[n]): quantized[r][n] for n, r in recipe_of.items()}
        )

    truth = log_probabilities(reference, batches[1::2])

    def kl(recipe_of):
        found = log_probabilities(build(recipe_of), batches[1::2])
        return float(
            torch.stack([(a.exp() * (a - b)).sum(-1) for a, b in zip(truth, found, strict=True)]).mean()
        )

    started = time.process_time()
    recipes = {recipe: lambda recipe=recipe: build(dict.fromkeys(linears, recipe)) for recipe in DTYPES}
    mixer = Mixer(
        Trials(
            reference,
            Loop(
                [Batch(kwargs={"input_ids": ids}) for ids in batches],
                Options(),
                torch.backends.quantized.engine,
            ),
        ),
        recipes,
    )
    print(f"Measuring both recipes took {time.process_time() - started:.0f} CPU seconds.", flush=True)
    smallest = mixer.mix(build, Goal(max_bytes=0)).starts[0].weight_bytes
    last = reference.config.num_hidden_layers - 1
    outermost_first = sorted(linears, key=lambda name: min(at := int(name.split(".")[2]), last - at))
    for bits in (5, 6):
        allowed = sum(counts.values()) * (bits - 4) // 4
        mixing = mixer.mix(build, Goal(max_bytes=smallest + allowed // 2))
        print(describe_tuning(mixing))
        ours = mixing.chosen.recipe_of
        used = 4 + 4 * sum(counts[name] for name in ours if ours[name] == "int8") / sum(counts.values())
        print(f"{bits} bits: tune {kl(ours):.4f}, with {used:.3f} bits in {len(mixing.trials)} rebuild(s)")
        print(
            f"{bits} bits: first and last layers {kl(filled(outermost_first, counts, allowed)):.4f}",
            flush=True,
        )
        orders = (random.Random(seed).sample(list(linears), len(linears)) for seed in range(RANDOM_MIXES))
        drawn = sorted(kl(filled(order, counts, allowed)) for order in orders)
        print(f"{bits} bits: random {median(drawn):.4f} ({drawn[0]:.4f} to {drawn[-1]:.4f})", flush=True)
    for recipe in DTYPES:
        print(f"{recipe} throughout: {kl(dict.fromkeys(linears, recipe)):.4f}")


if __name__ == "__main__":
    main()

"""nsreport's KL of a GGUF file beside that of `llama-perplexity`, which must be on PATH.

python -m benchmarks.llama_perplexity TEXT_FILE [TYPE] [CHUNKS]
"""

import re
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
from transformers import AutoModelForCausalLM

import nsreport
from examples.gguf.models import NAME, write

CONTEXT = 128
# The batches, the cache and the attention that nsreport asks of llama.cpp.
SETTINGS = ("-c", str(CONTEXT), "-b", "16", "-ub", "16", "-fa", "off", "-t", "1", "--no-warmup")


def perplexity(file, *words):
    command = ["llama-perplexity", "-m", file, *SETTINGS, *words]
    return subprocess.run(
        command, check=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ).stdout


def scored_kl(model, file, tokens, **options):
    """It scores a chunk from the middle to its last token but one.

    Earlier positions do not see later ones.
    """
    totals = []
    for length in (CONTEXT // 2, CONTEXT - 1):
        batches = [{"input_ids": row} for row in tokens[:, :length].split(1)]
        report = nsreport.compare(model, file, batches, blame_batches=0, local_batches=1, **options)
        totals.append(report.runs[0].current.outputs[0].kl * length)
    return (totals[1] - totals[0]) / (CONTEXT // 2 - 1)


def main(text, kind="Q8_0", chunks="4"):
    model = AutoModelForCausalLM.from_pretrained(NAME, dtype=torch.float32).eval()
    with tempfile.TemporaryDirectory() as temporary:
        base, file = Path(temporary, "logits"), Path(temporary, "model.gguf")
        perplexity(write(file, "F32"), "-f", text, "--chunks", chunks, "--kl-divergence-base", base)
        # After a mark of 8 bytes come the context, the vocabulary's size, the chunks and their tokens.
        count = np.fromfile(base, "i4", 3, offset=8)[2]
        tokens = torch.from_numpy(np.fromfile(base, "i4", count * CONTEXT, offset=20)).long().view(count, -1)
        printed = perplexity(write(file, kind), "--kl-divergence-base", base, "--kl-divergence")
        theirs = re.search(r"Mean +KLD: +(.*)", printed)[1]
        ours, weights = (scored_kl(model, file, tokens, gguf_weights_only=only) for only in (False, True))
        print(
            f"{kind}: llama-perplexity {theirs}, nsreport {ours:.6f}, weights alone {weights:.6f}",
            flush=True,
        )


if __name__ == "__main__":
    main(*sys.argv[1:])

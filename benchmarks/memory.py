"""Peak memory of `nsreport build`'s worker: python -m benchmarks.memory [samples] [language]"""

import itertools
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

LANGUAGE_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
# A process of its own reads the peak, since the figure covers all the children that it ever had.
PEAK = (
    "import resource, subprocess, sys; subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True);"
    "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024)"
)


def build(specs, *flags, **variables):
    """Peak bytes, seconds and the measurement."""
    roles = [
        f"--{role}={spec}" for role, spec in zip(("baseline", "candidate", "inputs"), specs, strict=True)
    ]
    with tempfile.TemporaryDirectory() as out:
        start = time.perf_counter()
        command = [
            sys.executable,
            "-c",
            PEAK,
            sys.executable,
            "-m",
            "nsreport",
            "build",
            *roles,
            *flags,
            f"--out={out}",
        ]
        peak = int(subprocess.check_output(command, env=os.environ | variables))
        report = json.loads(Path(out, "report.json").read_text())
    return peak, time.perf_counter() - start, report["runs"][0]["current"]


def photo_batches():
    from benchmarks.subjects import vision

    return (vision.pictures(start, 8) for start in range(0, int(os.environ["COUNT"]), 8))


def samples():
    specs = (
        "examples.vision.models:float_model",
        "examples.vision.models:int8_model",
        "benchmarks.memory:photo_batches",
    )
    for count in (32, 256, 2560):
        peak, _, _ = build(specs, "--logits", "--blame-batches=0", COUNT=str(count))
        print(f"ResNet-18, {count} photos: {peak / 1e6:.0f} MB", flush=True)


def language_model():
    import torch
    from transformers import AutoModelForCausalLM

    return AutoModelForCausalLM.from_pretrained(LANGUAGE_MODEL, use_cache=False).to(torch.float32)


def int4_language_model():
    import torch
    from torchao.quantization import IntxWeightOnlyConfig, PerGroup, quantize_

    model = language_model()
    quantize_(model, IntxWeightOnlyConfig(weight_dtype=torch.int4, granularity=PerGroup(32)))
    return model


def long_texts():
    from transformers import AutoTokenizer

    from benchmarks.subjects import lines

    tokens = AutoTokenizer.from_pretrained(LANGUAGE_MODEL)(
        " ".join(itertools.islice(lines(), 200)), return_tensors="pt"
    )
    return [{"input_ids": tokens.input_ids[:, :1024].reshape(2, 512)}]


def language():
    specs = [f"benchmarks.memory:{name}" for name in ("language_model", "int4_language_model", "long_texts")]
    results = []
    for flags in ((), ("--max-memory=1GB",)):
        peak, seconds, result = build(specs, *flags)
        results.append(result)
        print(
            f"SmolLM2-135M, int4, 2 x 512 tokens, with blame {flags}: {peak / 1e9:.2f} GB, "
            f"{seconds:.0f} s, {len(result['layers'])} layers, unexplained {result['blame']['unexplained']}",
            flush=True,
        )
    print(f"The same figures: {results[0] == results[1]}")


if __name__ == "__main__":
    for benchmark in (samples, language):
        if benchmark.__name__ in sys.argv[1:] or len(sys.argv) == 1:
            benchmark()

"""What a pull request costs: python -m benchmarks.pull_request [resnet] [distilbert] [smollm2] [detr] ...

`nsreport build --base-ref` is held against a script that builds the reference and both commits' candidates,
and runs each once. Both are whole processes on one thread, in CPU seconds.
"""

import json
import os
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.subjects import call, int8_resnet, photos, sentences, text, vision

# What each commit does to one layer.
CHANGES = {"none": 0, "harmless": 1, "ruinous": 2}


def resnet():
    def candidate(change):
        model = int8_resnet()
        model.get_submodule("layer3.0.conv1").scale *= (1, 1.01, 0.1)[change]
        return model

    return vision.float_model, candidate, lambda: photos(16, 128, 8)


def dynamic(float_model, layer, keep_float=()):
    """One weight of `layer` becomes an outlier, which coarsens all the others."""
    import torch

    from nsreport import keep_float_in_dynamic

    def candidate(change):
        model = float_model()
        weight = model.get_submodule(layer).weight.data
        weight[0, 0] = weight.abs().max() * (1, 1.01, 100)[change]
        return torch.ao.quantization.quantize_dynamic(
            model, keep_float_in_dynamic(model, keep_float), inplace=True
        )

    return float_model, candidate


def distilbert():
    return *dynamic(text.float_model, "distilbert.transformer.layer.3.ffn.lin2"), lambda: sentences(
        0, 256, 16
    )


def detr():
    from examples.detection import models

    def batches():
        return [{"pixel_values": each} for each in photos(0, 8, 1)]

    return *dynamic(models.float_model, "model.decoder.layers.4.mlp.fc2"), batches


def whisper():
    import soundfile
    import torch
    from transformers import WhisperFeatureExtractor, WhisperForConditionalGeneration

    def float_model():
        return WhisperForConditionalGeneration.from_pretrained("openai/whisper-tiny").eval()

    def batches():
        clips = sorted(Path(__file__).parents[1].glob("examples/speech/clips/*.mp3"))[:4]
        features = WhisperFeatureExtractor()([soundfile.read(clip)[0] for clip in clips], sampling_rate=16000)
        return [{"input_features": torch.as_tensor(each)[None]} for each in features["input_features"]]

    return *dynamic(float_model, "model.decoder.layers.1.fc2", ["proj_out"]), batches


def smollm2():
    from examples.language import models

    def candidate(change):
        """The harmless change is elsewhere in the repository."""
        return models.quantized(
            {"model.layers.2.mlp.down_proj": "int4-per-row"} if change == 2 else {}, "int8"
        )

    return models.float_model, candidate, lambda: sentences(0, 32, 4, models.NAME)


def floor(subject, change):
    import torch

    reference, candidate, batches = subject()
    models = reference(), candidate(0), candidate(change)
    with torch.no_grad():
        for batch in batches():
            for model in models:
                model.generate(**batch, max_new_tokens=224) if subject is whisper else call(model, batch)


SPECS = """from benchmarks.pull_request import {name}

reference, changed, batches = {name}()


def candidate():
    return changed({change})
"""


def cpu_seconds(folder, *command):
    environment = os.environ | {"OMP_NUM_THREADS": "1", "PYTHONPATH": str(Path(__file__).parents[1])}
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    if done.returncode not in (0, 1) or "Traceback" in done.stderr:
        sys.exit(done.stderr)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def commit_all(folder):
    identity = ("-c", "user.name=benchmark", "-c", "user.email=benchmark@example.com")
    for words in (("init",), ("add", "."), (*identity, "commit", "-m", "Add a model")):
        cpu_seconds(folder, "git", *words)


def measure(name, folder):
    (folder / "m.py").write_text(SPECS.format(name=name, change=0))
    commit_all(folder)
    specs = ("--baseline=m.py:reference", "--candidate=m.py:candidate", "--inputs=m.py:batches")
    specs += ("--logits",) * (name == "resnet")
    for change in ("harmless", "ruinous"):
        (folder / "m.py").write_text(SPECS.format(name=name, change=CHANGES[change]))
        script = f"from benchmarks.pull_request import *; floor({name}, {CHANGES[change]})"
        least = cpu_seconds(folder, sys.executable, "-c", script)
        taken = cpu_seconds(folder, sys.executable, "-m", "nsreport", "build", *specs, "--base-ref=HEAD")
        (run,) = json.loads((folder / "nsreport-out/report.json").read_text())["runs"]
        found = f"{run['verdict']}, culprits {run['change']['culprits']}"
        print(
            f"{name}, {change}: {taken:.0f} s, {taken / least:.2f} times {least:.0f} s; {found}", flush=True
        )


if __name__ == "__main__":
    for chosen in sys.argv[1:] or ("resnet", "distilbert", "smollm2", "detr", "whisper"):
        with tempfile.TemporaryDirectory() as scratch:
            measure(chosen, Path(scratch))

"""The gate's false alarms and misses: python -m benchmarks.gate PHOTOS SENTENCES FOLDER

PHOTOS is a folder of ImageNet photos, each named by its class index. SENTENCES holds an SST-2 sentence, a tab
and its label on each line. Each quantized model runs once, and its reports stay in FOLDER, so a second run
only judges them again. Accuracy and McNemar's test are computed here, apart from nsreport.
"""

import argparse
import copy
import json
import math
import os
import random
from collections import Counter
from dataclasses import dataclass
from itertools import permutations
from pathlib import Path
from pydoc_data.topics import topics

import torch
from torch.ao.quantization import per_channel_dynamic_qconfig, quantize_dynamic
from transformers import AutoTokenizer

import nsreport
from benchmarks import subjects
from examples.language import models as language
from examples.text import models as text
from examples.vision import models as vision
from nsreport.config.options import Options
from nsreport.judging.verdict import judge
from nsreport.report.schema import MeasuredRun

BATCH_SIZE = 8
COSTLY = 0.03


@dataclass(frozen=True)
class Recipe:
    """Its draws are equally good: they differ in their calibration photos, or in how their weights round."""

    bits: int
    group: int | None
    draws: int
    is_usable: bool = False

    def __str__(self):
        return f"{self.bits}-bits-by-{self.group or 'row'}"


@torch.no_grad()
def rounded(model, recipe, draw):
    """Each step is up to 5% longer than it has to be, so that every draw has errors of its own."""
    model, generator = copy.deepcopy(model), torch.Generator().manual_seed(draw)
    for name, module in model.named_modules():
        if isinstance(module, torch.nn.Linear | torch.nn.Conv2d) and name != "lm_head":
            width = module.weight[0].numel()
            rows = module.weight.view(-1, math.gcd(width, recipe.group or width))
            step = rows.abs().amax(1, keepdim=True).clamp_min(1e-12) / (2 ** (recipe.bits - 1) - 0.5)
            step *= 1 + 0.05 * torch.rand(step.shape, generator=generator)
            rows.div_(step).round_().mul_(step)
    return model


class ResNet18:
    sizes = (32, 128)
    recipes = (
        Recipe(8, None, 12, True),
        Recipe(7, None, 4, True),
        Recipe(6, None, 6, True),
        Recipe(5, None, 4),
        Recipe(4, None, 2),
    )
    float_model = staticmethod(vision.float_model)

    def batches(self):
        files = sorted(Path(os.environ["PHOTOS"]).glob("*.jpg"))
        # The order in which the example reads them.
        order = torch.randperm(len(files), generator=torch.Generator().manual_seed(0))
        labels = torch.tensor([int(file.stem) for file in files])[order].split(BATCH_SIZE)
        return list(zip(subjects.photos(0, self.sizes[-1], BATCH_SIZE), labels, strict=False))

    def quantized(self, model, recipe, draw):
        if recipe.bits < 8:
            return rounded(model, recipe, draw)
        mapping = torch.ao.quantization.get_default_qconfig_mapping("x86")
        return vision.quantize(copy.deepcopy(model), mapping, vision.pictures(self.sizes[-1] + 8 * draw, 8))


class DistilBERT:
    sizes = (64, 320)
    recipes = (
        Recipe(8, None, 8, True),
        Recipe(4, 32, 6, True),
        Recipe(4, None, 2),
        Recipe(3, 32, 3),
        Recipe(3, 128, 3),
        Recipe(3, None, 3),
        Recipe(2, 8, 2),
        Recipe(2, 12, 3),
        Recipe(2, 16, 3),
        Recipe(2, 32, 2),
        Recipe(2, 64, 2),
        Recipe(2, 128, 2),
        Recipe(2, None, 2),
    )
    float_model = staticmethod(text.float_model)

    def batches(self):
        lines = Path(os.environ["SENTENCES"]).read_text().splitlines()
        labels = torch.tensor([int(line.split("\t")[1]) for line in lines]).split(BATCH_SIZE)
        return list(zip(subjects.sentences(0, self.sizes[-1], BATCH_SIZE), labels, strict=False))

    def quantized(self, model, recipe, draw):
        qconfigs = {torch.nn.Linear: per_channel_dynamic_qconfig}
        return quantize_dynamic(rounded(model, recipe, draw), qconfigs, inplace=True)


class SmolLM2:
    """The text is Python's own language reference, and a token's label is the next one."""

    sizes = (8, 32)
    recipes = (
        Recipe(8, None, 4, True),
        Recipe(4, 32, 8, True),
        Recipe(5, 32, 1),
        Recipe(4, 192, 2),
        Recipe(4, None, 1),
        Recipe(3, 32, 1),
    )
    float_model = staticmethod(language.float_model)
    quantized = staticmethod(rounded)

    def batches(self):
        tokenizer = AutoTokenizer.from_pretrained(language.NAME)
        texts = sorted({" ".join(each.split())[200:800] for each in topics.values() if len(each) > 1000})
        rows = [tokenizer(each).input_ids[:33] for each in random.Random(0).sample(texts, self.sizes[-1])]
        return [({"input_ids": ids[:, :-1]}, ids[:, 1:]) for ids in torch.tensor(rows).split(BATCH_SIZE)]


class Replay:
    """Runs a model once, and then answers from memory."""

    @torch.no_grad()
    def __init__(self, model, batches):
        self.logits, self.right = {}, []
        for inputs, labels in batches:
            output = subjects.call(model, inputs)
            logits = getattr(output, "logits", output)
            self.logits[self.key(inputs["input_ids"] if isinstance(inputs, dict) else inputs)] = logits
            self.right += (logits.argmax(-1) == labels).reshape(len(labels), -1).tolist()

    def __call__(self, input_ids, attention_mask=None):
        return self.logits[self.key(input_ids)]

    @staticmethod
    def key(tensor):
        return hash(tensor.numpy().tobytes())


def settings(subject):
    """The number of samples, and whether the gate is given labels. Text holds its own."""
    has_labels = (False,) if isinstance(subject, SmolLM2) else (False, True)
    return [(size, each) for size in subject.sizes for each in has_labels]


def measure(subject, folder):
    """For each recipe and draw, a folder with a report for each setting, and which answers were right."""
    homes = {(r, draw): folder / f"{r}-{draw}" for r in subject.recipes for draw in range(r.draws)}
    if missing := [key for key, home in homes.items() if not (home / "right.json").exists()]:
        model, batches = subject.float_model(), subject.batches()
        reference = Replay(model, batches)
    for key in missing:
        candidate = Replay(subject.quantized(model, *key), batches)
        for size, has_labels in settings(subject):
            inputs = [batch if has_labels else batch[0] for batch in batches[: size // BATCH_SIZE]]
            labels = "last" if has_labels else "auto"
            report = nsreport.compare(reference, candidate, inputs, logits=True, labels=labels)
            report.save(homes[key] / f"{size}-{has_labels}")
        (homes[key] / "right.json").write_text(json.dumps(candidate.right))
    return homes


def red_rules(before, after):
    """The rules that keep this change from exiting 0."""
    run = after.runs[0]
    pair = MeasuredRun(backend=run.backend, current=run.current, previous=before.runs[0].current)
    reasons = judge(after, [pair], Options(logits=True)).reasons
    return {reason.code for reason in reasons if reason.verdict in ("fail", "error")}


def mcnemar(before, after):
    worse, better = int((before & ~after).sum()), int((after & ~before).sum())
    tail = sum(math.comb(worse + better, count) for count in range(min(worse, better) + 1))
    return min(2 * tail / 2 ** (worse + better), 1)


def count(homes, size, has_labels):
    reports, right = {}, {}
    for key, home in homes.items():
        reports[key] = nsreport.read_report(home / f"{size}-{has_labels}" / "report.json")
        right[key] = torch.tensor(json.loads((home / "right.json").read_text())[:size])
    harmless, costly = Counter(), Counter()
    for old, new in permutations(homes, 2):
        loss = float(right[old].double().mean() - right[new].double().mean())
        is_harmless = old[0] == new[0] and new[0].is_usable
        if not is_harmless and loss <= COSTLY:
            continue
        rules, p_value = red_rules(reports[old], reports[new]), mcnemar(right[old], right[new])
        change = f"{old[0]}-{old[1]} to {new[0]}-{new[1]} loses {100 * loss:.1f} points, p = {p_value:.2g}"
        if is_harmless:
            # Two equal models may both be under a floor, and then the gate was red before the change.
            was_red = reports[old].verdict in ("fail", "error")
            is_alarm = bool(rules - {"dropped"} - ({"below-floor"} if was_red else set()))
            harmless.update(pairs=1, were_red=was_red, false_alarms=is_alarm, fail_2_db="dropped" in rules)
            if is_alarm:
                print(f"    false alarm: {change}: {', '.join(sorted(rules))}")
        if loss > COSTLY:
            costly.update(
                pairs=1,
                pass_2_db="dropped" not in rules,
                exit_0=not rules,
                shown_at_5_percent=not rules and p_value < 0.05,
                shown_at_1_percent=not rules and p_value < 0.01,
            )
            if not rules:
                print(f"    miss: {change}")
    print(f"  {size} samples {'with' if has_labels else 'without'} labels")
    for title, tally in (("harmless", harmless), ("costly", costly)):
        print(f"    {title}:", ", ".join(f"{key} {value:d}" for key, value in tally.items()), flush=True)


def main():
    models = {each.__name__: each() for each in (ResNet18, DistilBERT, SmolLM2)}
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("photos", "sentences", "folder"):
        parser.add_argument(name)
    parser.add_argument("--models", nargs="+", choices=models, default=models)
    arguments = parser.parse_args()
    os.environ.update(PHOTOS=arguments.photos, SENTENCES=arguments.sentences)
    for name in arguments.models:
        print(name, flush=True)
        homes = measure(models[name], Path(arguments.folder) / name)
        for setting in settings(models[name]):
            count(homes, *setting)


if __name__ == "__main__":
    main()

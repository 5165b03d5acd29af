"""Faults that cost only 2 to 4 dB: python -m benchmarks.subtle_faults [demo] [resnet] [distilbert]

Plain calls decide whether a fault qualifies, before nsreport sees it. None is dropped afterwards.
"""

import math
import random
import sys
import warnings
from collections import Counter, defaultdict
from contextlib import ExitStack, contextmanager

import torch
from torch.ao.nn import quantized
from torch.ao.quantization import get_default_qconfig_mapping

import nsreport
from benchmarks.faults import firsts, stored_like, weighted_layers
from benchmarks.subjects import call, int8_resnet, photos, sentences, text, vision
from nsreport.config.options import Options
from nsreport.demo import models as demo
from nsreport.judging.verdict import judge

LEAST_DB, MOST_DB, HARMLESS_DB = 2.05, 4, 0.4
ALONE, BESIDE, RARE = "alone", "beside a harmless change", "in few samples"


@contextmanager
def weakened(module, kind, strength, seed):
    """The fault grows smoothly with `strength`, from 0 to about 1."""
    generator = torch.Generator().manual_seed(seed)
    weight, bias, scale = module.weight(), module.bias(), module.scale
    values = weight.dequantize()
    by_channel = (-1, *[1] * (values.ndim - 1))
    if kind.endswith("range"):
        module.scale = scale * (1 + 30 * strength) ** (1 if kind == "wide range" else -1)
    elif kind == "stale weights":
        values = values + strength * values.std() * torch.randn(values.shape, generator=generator)
    elif kind == "faded channels":
        values = values * (
            1 - min(2 * strength, 1) * (torch.rand(len(values), generator=generator) < 0.25)
        ).view(by_channel)
    else:
        step = strength * values.flatten(1).abs().amax(1).clamp_min(1e-12).view(by_channel)
        values = (values / step).round() * step
    module.set_weight_bias(stored_like(weight, values), bias)
    try:
        yield
    finally:
        module.scale = scale
        module.set_weight_bias(weight, bias)


@contextmanager
def stale_rows(embedding, rows, strength, seed):
    kept = embedding.weight.data[rows].clone()
    noise = torch.randn(kept.shape, generator=torch.Generator().manual_seed(seed))
    embedding.weight.data[rows] += 2 * strength * kept.std() * noise
    try:
        yield
    finally:
        embedding.weight.data[rows] = kept


class TorchModel:
    def __init__(self, reference, model, batches, seed):
        self.reference, self.model, self.batches = reference, model, batches
        self.random, self.layers = random.Random(seed), weighted_layers(model)
        self.truth = self.logits(reference)
        self.healthy = self.errors()
        self.previous = nsreport.compare(reference, model, batches, logits=True).runs[0].current

    @torch.no_grad()
    def logits(self, model):
        found = torch.cat([getattr(y, "logits", y) for y in (call(model, x) for x in self.batches)]).double()
        return found - found.mean(1, keepdim=True)

    def errors(self):
        return (self.logits(self.model) - self.truth).square().sum(1)

    def drop_db(self):
        return 10 * math.log10(self.errors().sum() / self.healthy.sum())

    def any_fault(self, kinds=None, besides=None):
        name = self.random.choice([name for name in self.layers if name != besides])
        module, seed = self.layers[name], self.random.randrange(2**31)
        ranges = [] if isinstance(module, quantized.dynamic.Linear) else ["narrow range", "wide range"]
        kind = self.random.choice(kinds or ["stale weights", "faded channels", "few bits", *ranges])
        return name, kind, lambda strength: weakened(module, kind, strength, seed)

    def rare_fault(self):
        """A range that only the largest samples exceed, or the embeddings of one sentence's own words."""
        if not isinstance(self.batches[0], dict):
            return self.any_fault(["narrow range"])
        name, table = next((n, m) for n, m in self.model.named_modules() if isinstance(m, torch.nn.Embedding))
        ids = torch.cat([batch["input_ids"] for batch in self.batches])
        rows = [token for token in self.random.choice(ids).unique() if (ids == token).any(1).sum() == 1]
        seed = self.random.randrange(2**31)
        return (
            name,
            "stale rows",
            lambda strength: stale_rows(table, torch.tensor(rows, dtype=torch.long), strength, seed),
        )

    def strength_for(self, fault):
        low, high = math.log(0.005), math.log(2)
        with fault(math.exp(high)):
            if self.drop_db() < LEAST_DB:
                return None
        middle = (low + high) / 2
        for _ in range(5):
            with fault(math.exp(middle)):
                drop_db = self.drop_db()
            if LEAST_DB <= drop_db <= MOST_DB:
                return math.exp(middle)
            low, high = (middle, high) if drop_db < LEAST_DB else (low, middle)
            # The added error grows about as the square of the strength.
            added = max(10 ** (drop_db / 10) - 1, 0.05)
            middle = min(max(middle - math.log(added) / 2, (3 * low + high) / 4), (low + 3 * high) / 4)
        return None

    def harmless_change(self, besides):
        """The strongest of a few tries that the outputs hardly notice."""
        while True:
            _, _, change = self.any_fault(["stale weights", "few bits"], besides)
            for strength in (0.3, 0.1, 0.05):
                with change(strength):
                    if abs(self.drop_db()) < HARMLESS_DB:
                        return change(strength)

    def is_rare(self):
        added = (self.errors() - self.healthy).clamp_min(0).sort(descending=True).values
        return added[: max(len(added) // 20, 1)].sum() > added.sum() / 2

    def trial(self, setting):
        """The planted layer, the kind of fault, and the judged run."""
        while True:
            name, kind, fault = self.rare_fault() if setting == RARE else self.any_fault()
            with ExitStack() as planted:
                if (strength := self.strength_for(fault)) is None:
                    continue
                if setting == BESIDE:
                    planted.enter_context(self.harmless_change(name))
                planted.enter_context(fault(strength))
                if setting == BESIDE and not LEAST_DB <= self.drop_db() <= MOST_DB:
                    continue
                if setting == RARE and not self.is_rare():
                    continue
                both = nsreport.compare(self.reference, self.model, self.batches, logits=True)
            return name, kind, judge(both, [both.runs[0].replace(previous=self.previous)], Options()).runs[0]


def demo_subjects():
    batches = [x for x, _ in demo.batches()]
    yield TorchModel(demo.float_model(), demo.int8_model("x86"), batches, 0), {ALONE: 8, BESIDE: 10}
    # One picture in 64 has three times the contrast, in the calibration too.
    calibration, batches = demo.textures(256, seed=1)[0], torch.cat(batches)
    calibration[7::64] *= 3
    batches[37::64] *= 3
    model = vision.quantize(demo.float_model(), get_default_qconfig_mapping("x86"), calibration)
    yield TorchModel(demo.float_model(), model, list(batches.split(8)), 1), {RARE: 10}


def resnet_subjects():
    yield TorchModel(vision.float_model(), int8_resnet(), photos(64, 16, 8), 2), {ALONE: 9, BESIDE: 9}


def distilbert_subjects():
    models = text.float_model(), text.int8_model()
    yield TorchModel(*models, sentences(64, 32, 8), 3), {ALONE: 6, BESIDE: 6}
    yield TorchModel(*models, sentences(64, 40, 4), 4), {RARE: 3}


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    torch.backends.quantized.engine = "x86"
    hits = defaultdict(Counter)
    for title in sys.argv[1:] or ["demo", "resnet", "distilbert"]:
        for subject, counts in globals()[f"{title}_subjects"]():
            for setting in Counter(counts).elements():
                name, kind, run = subject.trial(setting)
                for group in (title, setting, "all"):
                    hits[group].update(["faults"], **{label: x == name for label, x in firsts(run).items()})
                outcome = (
                    "found" if run.change.culprits[:1] == [name] else f"MISSED {run.change.culprits[:3]}"
                )
                print(f"  {kind} at {name}, {setting}, {run.change.drop_db:.1f} dB: {outcome}", flush=True)
    for group, counts in hits.items():
        print(f"{group}: {dict(counts)}")

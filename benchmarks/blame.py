"""How often the blame is right: python -m benchmarks.blame [faults] [recalibration] [tuning]"""

import random
import sys
import warnings
from collections import Counter
from itertools import pairwise

import torch
from torch.ao.quantization import get_default_qconfig_mapping

import nsreport
from benchmarks import faults as planting
from benchmarks.subjects import call, int8_resnet, photos, sentences, text, vision
from nsreport.config.options import Options
from nsreport.demo import models as demo
from nsreport.inputs.batch import Batch
from nsreport.judging.verdict import judge
from nsreport.measuring.loop import Loop
from nsreport.repairing.trials import Trials
from nsreport.repairing.tuning import tune

FAULTS_EACH = 34
RECALIBRATIONS = 21


def architectures():
    yield "ResNet-18, FX static", vision.float_model(), int8_resnet(), photos(64, 16, 8)
    yield "DistilBERT, dynamic", text.float_model(), text.int8_model(), sentences(64, 32, 8)
    yield (
        "The demo's net, FX static",
        demo.float_model(),
        demo.int8_model("x86"),
        [x for x, _ in demo.batches()[:4]],
    )


@torch.no_grad()
def logits(model, batches):
    outputs = torch.cat([getattr(y, "logits", y) for y in (call(model, batch) for batch in batches)]).double()
    return outputs - outputs.mean(1, keepdim=True)


def sqnr_db(truth, outputs):
    return float(10 * torch.log10(truth.square().sum() / (outputs - truth).square().sum()))


def faults():
    """The rivals rank by the largest fall from the healthy model, and by the lowest figure."""
    totals = Counter()
    for seed, (title, reference, model, batches) in enumerate(architectures()):
        generator, layers, hits = random.Random(seed), planting.weighted_layers(model), Counter()
        truth = logits(reference, batches)
        healthy_db = sqnr_db(truth, logits(model, batches))
        previous = nsreport.compare(reference, model, batches, logits=True).runs[0].current
        while hits["faults"] < FAULTS_EACH:
            name = generator.choice(list(layers))
            kind = generator.choice(planting.kinds_for(layers[name]))
            with planting.planted(layers[name], kind, generator):
                if healthy_db - sqnr_db(truth, logits(model, batches)) <= 2:
                    continue
                report = nsreport.compare(reference, model, batches, logits=True)
            runs = [report.runs[0].model_copy(update={"previous": previous})]
            run = judge(report, runs, Options()).runs[0]
            hits.update(
                ["faults", kind], **{label: first == name for label, first in planting.firsts(run).items()}
            )
            if run.change.culprits[:1] != [name]:
                print(f"  missed {kind} at {name}: {run.change.culprits[:3]}", flush=True)
        print(f"{title}: {dict(hits)}", flush=True)
        totals.update(hits)
    print(f"All: {dict(totals)}")


def recalibration():
    """Each model is calibrated on 16 other photos, and judged against the one before it."""
    reference, batches = vision.float_model(), photos(96, 32, 8)
    mapping, figures = get_default_qconfig_mapping("x86"), []
    for seed in range(RECALIBRATIONS):
        chosen = random.Random(seed).sample(range(96), 16)
        model = vision.quantize(
            vision.float_model(), mapping, torch.cat([vision.pictures(n, 1) for n in chosen])
        )
        report = nsreport.compare(reference, model, batches, logits=True, blame_batches=0)
        figures.append(report.runs[0].current.outputs[0].centred_sqnr_db)
    for label, drops in (
        ("in sequence", [a - b for a, b in pairwise(figures)]),
        (
            "every ordered pair",
            [a - b for i, a in enumerate(figures) for j, b in enumerate(figures) if i != j],
        ),
    ):
        limit = Options().max_drop
        fails, warns = sum(drop > limit for drop in drops), sum(limit / 2 < drop <= limit for drop in drops)
        print(f"{len(drops)} recalibrations, {label}: {fails} fail, {warns} warn, worst {max(drops):.2f} dB")


def tuning():
    def resnet(names):
        return int8_resnet(nsreport.keep_float_in_mapping(get_default_qconfig_mapping("x86"), names))

    subjects = (
        ("ResNet-18", vision.float_model(), resnet, photos(64, 64, 8)),
        ("DistilBERT", text.float_model(), text.int8_model, sentences(0, 256, 16)),
    )
    for title, reference, rebuild, batches in subjects:
        truth = logits(reference, batches)
        start_db = sqnr_db(truth, logits(rebuild([]), batches))
        wrapped = [Batch(kwargs=batch) if isinstance(batch, dict) else Batch((batch,)) for batch in batches]
        found = tune(Trials(reference, Loop(wrapped, Options(logits=True), "x86")), rebuild, start_db + 3)
        gain_db = sqnr_db(truth, logits(rebuild(found.chosen.keep_float), batches)) - start_db
        added = found.chosen.weight_bytes / found.starts[0].weight_bytes - 1
        print(
            f"{title}: {found.outcome} after {len(found.trials)} rebuilds; {gain_db:.1f} dB on all "
            f"batches, {found.chosen.held_out_db - found.starts[0].held_out_db:.1f} on those held out, for "
            f"{added:.1%} more bytes: {found.chosen.keep_float}",
            flush=True,
        )


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    torch.backends.quantized.engine = "x86"
    for benchmark in (faults, recalibration, tuning):
        if benchmark.__name__ in sys.argv[1:] or len(sys.argv) == 1:
            benchmark()

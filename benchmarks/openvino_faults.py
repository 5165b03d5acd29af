"""Faults in NNCF's ResNet-18 and DistilBERT, and nsreport's time beside that of NNCF's own ranking.

python -m benchmarks.openvino_faults [resnet] [distilbert] [faults] [cost]
"""

import os
import random
import re
import sys
import time
from contextlib import suppress
from unittest.mock import patch

os.environ["CI"] = "true"  # or OpenVINO and NNCF send telemetry

import nncf
import numpy as np
import openvino as ov
import torch
from nncf.quantization.algorithms.accuracy_control.ranker import Ranker

from benchmarks.subjects import call, photos, sentences, text, vision
from nsreport import compare
from nsreport.config.options import Options
from nsreport.judging.verdict import judge
from nsreport.report.schema import MeasuredRun

FAULTS, SAMPLES = int(os.environ.get("FAULTS", 30)), int(os.environ.get("SAMPLES", 64))
# Less of a drop than this would not fail the default gate.
LEAST_DROP_DB = 2
# The float model, its batches, how many samples judge a fault, and NNCF's options.
SUBJECTS = {
    "resnet": (vision.float_model, photos, 2, {}),
    "distilbert": (text.float_model, sentences, 8, {"model_type": nncf.ModelType.TRANSFORMER}),
}
# What each fault changes, and how.
KINDS = {
    "stale weights": ("levels", lambda levels: np.roll(levels, 1, 1)),
    "3-bit weights": ("levels", lambda levels: np.round(levels / 42) * 42),
    "weight scales too large": ("scales", lambda scales: scales * 1.25),
    "range too wide": ("range", lambda bound: bound * 24),
    "range too narrow": ("range", lambda bound: bound / 8),
}


def dataset(batches):
    return nncf.Dataset(
        [{k: v.numpy() for k, v in b.items()} if isinstance(b, dict) else b.numpy() for b in batches]
    )


@torch.no_grad()
def logits(model, batch):
    result = call(model, batch)
    return getattr(result, "logits", result)


def readers(node):
    return [each.get_node() for each in node.output(0).get_target_inputs()]


def constants(model):
    """By layer and by what they hold.

    The converter's own names give the right answer, without any pairing.
    """
    found = {}
    for node in model.get_ordered_ops():
        if node.get_type_name() not in ("Convolution", "MatMul"):
            continue
        source, weight = (each.get_node() for each in node.input_values())
        if (
            weight.get_type_name() != "Multiply"
            or weight.input_value(1).get_node().get_type_name() != "Constant"
        ):
            continue
        step = readers(node)[0]  # the bias, which is named after the layer or after its batch norm
        name = re.match(r"__module\.([\w.]+)", step.get_friendly_name())[1]
        name = name.replace("bn", "conv").replace("downsample.1", "downsample.0")
        found[name, "levels"], found[name, "scales"] = (
            [weight.input_value(0).get_node().input(0)],
            [weight.input(1)],
        )
        # A convolution has its range after it, and a smoothed linear its own before it.
        while step.get_type_name() in ("Add", "Relu") and len(readers(step)) == 1:
            step = readers(step)[0]
        step = step if node.get_type_name() == "Convolution" else source
        if step.get_type_name() == "FakeQuantize" and (
            step is not source
            or (len(readers(step)) == 1 and "smooth" in step.input_value(0).get_node().get_friendly_name())
        ):
            found[name, "range"] = step.inputs()[1:]
    return found


def planted(healthy, layer, kind):
    model, (what, change) = healthy.clone(), KINDS[kind]
    for port in constants(model)[layer, what]:
        values = port.get_source_output().get_node().data
        port.replace_source_output(ov.opset13.constant(np.asarray(change(values), values.dtype)).output(0))
    return model


def faults(model, healthy, batches):
    sound, chance, places = (
        compare(model, healthy, batches, logits=True),
        random.Random(0),
        sorted(constants(healthy)),
    )
    order = {kind: [layer for layer, what in places if what == KINDS[kind][0]] for kind in KINDS}
    for layers in order.values():
        chance.shuffle(layers)
    (feed,), truth = dataset(batches).get_data(), logits(model, batches[0])

    def error(quantized):
        """Of the centred logits, as the gate takes it."""
        return float((torch.tensor(ov.compile_model(quantized, "CPU")(feed)[0]) - truth).var(-1).sum())

    least_error = error(healthy) * 10 ** (LEAST_DROP_DB / 10)
    counted = hits = harmless = 0
    while counted < FAULTS and (kinds := [kind for kind in KINDS if order[kind]]):
        kind = kinds[counted % len(kinds)]
        layer = order[kind].pop()
        faulty = planted(healthy, layer, kind)
        if error(faulty) < least_error:
            harmless += 1
            continue
        run = compare(model, faulty, batches, logits=True).runs[0]
        # As `compare(healthy, faulty, reference=model)` does, with the healthy model measured only once.
        both = MeasuredRun(backend=run.backend, current=run.current, previous=sound.runs[0].current)
        change = judge(sound, [both], Options(logits=True)).runs[0].change
        counted, hits = counted + 1, hits + (change.culprits[:1] == [layer])
        print(
            f"{layer}, {kind}: {change.drop_db:.1f} dB, {change.culprits[:1]}; {hits} of {counted}",
            flush=True,
        )
    print(f"Named first: {hits} of {counted}, after passing over {harmless} that cost too little", flush=True)


class Ranked(Exception):
    """NNCF would go on to revert quantizers."""


def cost(model, healthy, converted, calibration, batches_of, options):
    """Of NNCF, only the ranking is timed. Of nsreport, all is: the gate, the layers and the blame."""
    rank = Ranker.rank_groups_of_quantizers

    def timed(*arguments):
        start = time.process_time()
        groups = len(rank(*arguments))
        print(
            f"{SAMPLES} samples, NNCF's ranking of {groups} groups: "
            f"{time.process_time() - start:.1f} s of CPU",
            flush=True,
        )
        raise Ranked

    def score(compiled, samples):
        """Minus the logits' squared error."""
        scores = [-float(np.square(compiled(feed)[0] - truth).mean()) for feed, truth in samples]
        return sum(scores) / len(scores), scores

    samples = batches_of(16, SAMPLES, 1)
    truths = (logits(model, sample).numpy() for sample in samples)
    labelled = nncf.Dataset([*zip(dataset(samples).get_data(), truths, strict=True)], lambda pair: pair[0])
    with patch.object(Ranker, "rank_groups_of_quantizers", timed), suppress(Ranked):
        nncf.quantize_with_accuracy_control(converted, calibration, labelled, score, max_drop=1e-9, **options)
    batches, start = batches_of(16, SAMPLES, 8), time.process_time()
    compare(model, healthy, batches, logits=True)
    print(f"{SAMPLES} samples, nsreport: {time.process_time() - start:.1f} s of CPU", flush=True)


def main(words):
    torch.set_num_threads(1)
    for name in [name for name in SUBJECTS if name in words] or SUBJECTS:
        make, batches_of, count, options = SUBJECTS[name]
        model, calibration = make(), dataset(batches_of(0, 16, 1))
        converted = ov.convert_model(model, example_input=batches_of(0, 2, 2)[0])
        healthy = nncf.quantize(converted, calibration, **options)
        if "faults" in words or "cost" not in words:
            faults(make(), healthy, batches_of(16, count, count))
        if "cost" in words or "faults" not in words:
            cost(make(), healthy, converted, calibration, batches_of, options)


if __name__ == "__main__":
    main(sys.argv[1:])

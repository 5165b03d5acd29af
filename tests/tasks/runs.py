"""What the tests of every task share."""

import copy

import torch
from torch import nn

from nsreport.api import read_batches
from nsreport.config.options import Options
from nsreport.judging.figures.measurement import judge_measurement
from nsreport.measuring.comparison import Models, measure_models
from nsreport.measuring.loop import Loop
from nsreport.report.sums import add


def noise(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def int8(model, ruined=None):
    """The layer `ruined` has only three levels."""
    model = copy.deepcopy(model)
    if ruined:
        weight = model.get_submodule(ruined).weight.data
        step = weight.abs().max() * 0.6
        weight.copy_((weight / step).round().clamp(-1, 1) * step)
    return torch.ao.quantization.quantize_dynamic(model, {nn.Linear})


def current(report):
    return report.runs[0].current


def output(report, name):
    return next(each for each in current(report).outputs if each.name == name)


def comment(report, folder):
    report.save(folder / "out")
    return (folder / "out/comment.md").read_text(encoding="utf-8")


def in_shards(reference, candidate, inputs, count, **settings):
    """Each shard is judged and goes through JSON, as its report does."""
    parts = []
    for index in range(count):
        options = Options(shard=(index + 1, count), **settings)
        with read_batches(inputs, options, reference) as (batches, _):
            loop = Loop(batches, options, torch.backends.quantized.engine)
            judged = judge_measurement(measure_models(Models(reference, candidate), loop)[0], 0)
        parts.append(type(judged).model_validate_json(judged.model_dump_json()))
    while len(parts) > 1:
        parts.append(add(parts.pop(0), parts.pop(0)))
    return judge_measurement(parts[0], 0)

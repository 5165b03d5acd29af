"""Right answers, from plain calls, forward hooks and formulas."""

import math
from collections.abc import Mapping
from types import SimpleNamespace

import torch

import nsreport


def call(model, batch):
    if isinstance(batch, Mapping):
        return model(**batch)
    return model(*batch) if isinstance(batch, tuple) else model(batch)


def first(value):
    while not isinstance(value, torch.Tensor):
        value = next(iter(value.values() if isinstance(value, Mapping) else value))
    return (value.dequantize() if value.is_quantized else value).detach().double().clone()


def sqnr(references, candidates):
    ours, theirs = (torch.cat([first(t).flatten() for t in side]) for side in (references, candidates))
    error = (ours - theirs).square().sum().item()
    return 10 * math.log10(ours.square().sum().item() / error) if error else 200


def outputs(model, batches):
    with torch.no_grad():
        return [first(call(model, batch)) for batch in batches]


def tapped(model, path, batches, number=0, of_input=False):
    """What a module gives, or gets, at its call of this number, for each batch."""
    seen, calls = [], []
    hook = model.get_submodule(path).register_forward_hook(
        lambda module, args, result: calls.append(first(args if of_input else result))
    )
    for batch in batches:
        outputs(model, [batch])
        seen.append(calls[number])
        calls.clear()
    hook.remove()
    return seen


def measured(reference, candidate, batches, **options):
    return nsreport.compare(reference, candidate, batches, **options).runs[0].current


def layers(measurement):
    return {layer.name: layer for layer in measurement.layers}


def causes(measurement):
    return {finding.cause: finding for finding in measurement.findings}


def total_share(measurement):
    return sum(layer.share for layer in measurement.layers)


def diagnosed(reference, healthy, faulty, batches, others=frozenset()):
    """The failing run, and its one culprit with its one cause and variant. The healthy twin has no cause."""
    assert set(causes(measured(reference, healthy, batches))) <= others
    (run,) = nsreport.compare(healthy, faulty, batches, reference=reference).runs
    (finding,) = (each for each in run.current.findings if each.cause not in others)
    assert run.verdict == "fail" and run.change.culprits == finding.layers
    return SimpleNamespace(run=run, found=(*finding.layers, finding.cause, finding.variant))

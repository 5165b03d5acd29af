"""Seeded faults, each planted at one layer of a quantized model and taken out again afterwards."""

from contextlib import contextmanager

import torch
from torch.ao.nn import quantized


def weighted_layers(model):
    return {
        name: module
        for name, module in model.named_modules()
        if isinstance(module, (quantized.Conv2d, quantized.Linear))
    }


def kinds_for(module):
    is_dynamic = isinstance(module, quantized.dynamic.Linear)
    weights = ["few bits", "stale weights", "dead channels"]
    return weights if is_dynamic else [*weights, "narrow range", "wide range"]


@contextmanager
def planted(module, kind, random):
    weight, bias, scale = module.weight(), module.bias(), module.scale
    if kind.endswith("range"):
        factor = random.choice([8, 16, 32])
        module.scale = scale * factor if kind == "wide range" else scale / factor
    else:
        module.set_weight_bias(stored_like(weight, damaged(weight.dequantize(), kind, random)), bias)
    try:
        yield
    finally:
        module.scale = scale
        module.set_weight_bias(weight, bias)


def damaged(values, kind, random):
    generator = torch.Generator().manual_seed(random.randrange(2**31))
    if kind == "stale weights":
        return values + random.uniform(0.3, 1.5) * values.std() * torch.randn(
            values.shape, generator=generator
        )
    if kind == "dead channels":
        alive = torch.rand(len(values), generator=generator) > random.uniform(0.1, 0.5)
        return values * alive.reshape(-1, *[1] * (values.ndim - 1))
    step = values.abs().amax(tuple(range(1, values.ndim)), keepdim=True).clamp_min(1e-12) / random.choice(
        [1, 3]
    )
    return (values / step).round() * step


def stored_like(weight, values):
    if weight.qscheme() == torch.per_tensor_affine:
        return torch.quantize_per_tensor(values, weight.q_scale(), weight.q_zero_point(), weight.dtype)
    scales, zero_points = weight.q_per_channel_scales(), weight.q_per_channel_zero_points()
    return torch.quantize_per_channel(values, scales, zero_points, 0, weight.dtype)


def firsts(run):
    """The layer that each way of ranking puts first."""
    found = {"culprit": next(iter(run.change.culprits), None)}
    for label in ("local", "cumulative"):
        before, after = (
            {k.name: getattr(k, f"{label}_sqnr_db") for k in m.layers} for m in (run.previous, run.current)
        )
        found[f"lowest {label}"] = min(after, key=after.get)
        found[f"largest fall in {label}"] = max(after, key=lambda name: before[name] - after[name])
    return found

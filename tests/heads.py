"""A model with two heads whose result takes any form, and healthy and ruined int8 copies of it."""

import copy

import torch
from torch import nn
from torch.ao import quantization as tq

import nsreport

X = torch.randn(128, 16, generator=torch.Generator().manual_seed(0))


class Heads(nn.Module):
    def __init__(self, finish, classes=10):
        super().__init__()
        torch.manual_seed(1)
        self.trunk, self.a, self.b = nn.Linear(16, 32), nn.Linear(32, 4), nn.Linear(32, classes)
        self.finish = finish
        self.eval()

    def forward(self, x):
        hidden = self.trunk(x).relu()
        return self.finish(self.a(hidden), self.b(hidden))


def int8(model, change=lambda model: None, then=None, qconfig=tq.default_dynamic_qconfig):
    """`change` alters the weights first, and `then` the result afterwards."""
    model = copy.deepcopy(model)
    with torch.no_grad():
        change(model)
    model = tq.quantize_dynamic(model, {nn.Linear: qconfig})
    if then:
        model.register_forward_hook(lambda module, args, result: then(result))
    return model


def ruined(model):
    return int8(model, lambda model: model.b.weight.copy_(model.b.weight.flip(0)))


def changed(model, candidate, inputs=X, **options):
    """The report on a change from healthy int8 to `candidate`."""
    return nsreport.compare(int8(model), candidate, inputs, reference=model, **options)


def current(report):
    return report.runs[0].current


def said(report):
    return [(reason.code, reason.verdict) for reason in report.reasons]

"""Float models that a quantizer can get wrong in one way each, with their inputs."""

import torch
from torch import nn
from torch.ao import quantization as tq
from torch.ao.nn.quantized import FloatFunctional

from tests import flows


def inputs(width=32):
    return flows.noise(32, width, count=2)


def mlp():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(32, 32), nn.ReLU(), nn.Linear(32, 32), nn.ReLU(), nn.Linear(32, 16))
    for layer in model[::2]:
        nn.init.kaiming_normal_(layer.weight)
    return model.eval().requires_grad_(False), inputs()


def biased():
    model, data = mlp()
    model[2].bias += 1
    return model, data


def starved():
    """One large weight, which only ever meets zeros."""
    model, data = mlp()
    model[0].weight[0] = 0
    model[0].weight[0, 0] = 40
    for batch in data:
        batch[:, 0] = 0
    return model, data


def small_weights():
    model, data = mlp()
    model[0].weight *= 1000
    model[2].weight /= 1000
    return model, data


def small_values():
    model, data = mlp()
    model[2].weight *= 1000
    model[0].bias /= 1000
    model[0].weight /= 1000
    return model, data


def dead_channels():
    model, data = mlp()
    model[0].weight /= 4
    model[2].weight *= 4
    model[2].weight[:4] *= 1e-7
    model[2].bias[:4] = 8
    return model, data


def pruned():
    model, data = mlp()
    model[2].weight[3] = 0
    return model, data


def outlier():
    """One huge feature that the model ignores."""
    model, data = mlp()
    model[0].weight[:, 0] = 0
    for batch in data:
        batch[:, 0] = 300
    return model, data


def loud_sample():
    model, data = mlp()
    for batch in data:
        batch[-1] *= 100
    return model, data


def past_float16():
    model, data = mlp()
    model[0].weight *= 300
    model[2].weight *= 300
    return model, data


def normed():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(32, 32), nn.LayerNorm(32, eps=1e-12), nn.Linear(32, 16))
    return model.eval().requires_grad_(False), [x / 10 for x in inputs()]


def convolutional():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Conv2d(3, 16, 3), nn.BatchNorm2d(16), nn.ReLU(), nn.Conv2d(16, 8, 1))
    return flows.ready(model).requires_grad_(False), flows.images(count=2)


def with_dropout():
    model, data = mlp()
    return nn.Sequential(*model[:2], nn.Dropout(0.5), *model[2:]).eval(), data


class Conv1D(nn.Module):
    """As in Hugging Face's GPT-2."""

    def __init__(self, linear):
        super().__init__()
        self.weight, self.bias = nn.Parameter(linear.weight.T.contiguous()), linear.bias

    def forward(self, x):
        return torch.addmm(self.bias, x, self.weight)


def look_alikes():
    model, data = mlp()
    model[0], model[2] = Conv1D(model[0]), Conv1D(model[2])
    return model, data


class TwoSums(nn.Module):
    def __init__(self):
        super().__init__()
        self.a, self.b, self.c, self.d = (nn.Linear(32, 32, bias=False) for _ in range(4))
        self.c.weight.data *= 30
        self.d.weight.data *= 30
        self.first, self.second = FloatFunctional(), None

    def forward(self, x):
        x = self.first.add(self.a(x), self.b(x))
        return (self.second or self.first).add(self.c(x), self.d(x))


class TwoStubs(nn.Module):
    def __init__(self):
        super().__init__()
        self.a, self.b, self.out = nn.Linear(32, 16), nn.Linear(32, 16), tq.DeQuantStub()
        self.b.weight.data /= 50
        self.first, self.second = tq.QuantStub(), None

    def forward(self, x):
        return self.out(self.a(self.first(x))) + self.out(self.b((self.second or self.first)(x * 50)))


class TwoCalls(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Linear(32, 32, bias=False), None
        self.between = nn.Linear(32, 32, bias=False)
        self.between.weight.data *= 100

    def forward(self, x):
        return (self.second or self.first)(self.between(self.first(x)))


class Joined(nn.Module):
    """Large and small values in one tensor, of which only the small are used."""

    def __init__(self):
        super().__init__()
        self.large, self.small, self.join = nn.Linear(32, 4), nn.Linear(32, 16), FloatFunctional()
        self.large.weight.data *= 100

    def forward(self, x):
        return self.join.cat([self.large(x), self.small(x)], 1)[:, 4:]


class Masked(nn.Module):
    def __init__(self, constant):
        super().__init__()
        self.scores, self.softmax, self.values = (
            nn.Linear(32, 16),
            nn.Softmax(-1),
            nn.Linear(16, 16, bias=False),
        )
        self.scores.weight.data *= 3
        self.register_buffer("mask", torch.tensor([0.0] * 12 + [constant] * 4).repeat(32, 1))

    def forward(self, x):
        return self.values(self.softmax(self.scores(x) + self.mask))


def of(model_class, *arguments):
    def subject():
        torch.manual_seed(0)
        return model_class(*arguments).eval(), inputs()

    return subject

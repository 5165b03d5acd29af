"""The rule itself: however a result is nested, a ruined leaf never exits 0, and a healthy model does."""

import collections
import math
import random
import types

import pytest
import torch
from torch import nn

import nsreport
from tests.heads import int8

Pair = collections.namedtuple("Pair", "first second")
POSITIONS = 6

# Each makes a leaf from a head's output of shape [samples, positions, width].
FORMS = {
    "values": lambda y: y,
    "pooled": lambda y: y.mean(1),
    "positions": lambda y: y[..., 0],
    "column": lambda y: y[:, 0, 0],
    "tiny": lambda y: y * 1e-6,
    "far down": lambda y: y - 11000 * (torch.arange(y.shape[-1]) == 0),
    "joined": lambda y: y * (1 + 999 * (torch.arange(y.shape[-1]) < 2)),
    "image": lambda y: y.transpose(1, 2).unflatten(2, (2, 3)),
    "softmax": lambda y: y.softmax(-1),
    "log-softmax": lambda y: y[:, 0].log_softmax(-1),
    "sigmoid": lambda y: y[:, 0, :1].sigmoid(),
    "masked": lambda y: y.masked_fill(torch.arange(y.shape[-1]) == 0, -1e9),
    "classes": lambda y: y.argmax(-1),
    "float classes": lambda y: y[:, 0].argmax(-1).float(),
    "bools": lambda y: y > 0,
    "pixels": lambda y: (y.sigmoid() * 255).to(torch.uint8),
    "strings": lambda y: [f"class {k}" for k in y[:, 0].argmax(-1).tolist()],
    "numbers": lambda y: y[:, 0].tolist(),
    "numpy": lambda y: y.detach().numpy(),
    "complex": lambda y: torch.fft.rfft(y),
    "half": lambda y: y.half(),
    "items": lambda y: [{"boxes": row} for row in y],
    "object": lambda y: types.SimpleNamespace(scores=y),
    "distribution": lambda y: torch.distributions.Normal(y, 1, validate_args=False),
    "kelvin": lambda y: y + 290,
    "ragged": lambda y: [row[: 2 + i % 3] for i, row in enumerate(y)],
}
NESTS = [
    tuple,
    list,
    lambda items: dict(zip(("logits", "scores", "hidden", "state"), items, strict=False)),
    lambda items: Pair(items[0], tuple(items[1:])),
    lambda items: {"inner": {"logits": items[0]}, "rest": [None, *items[1:]]},
]


class Generated(nn.Module):
    def __init__(self, forms, widths, nest):
        super().__init__()
        self.heads = nn.ModuleList(nn.Linear(16, width) for width in widths)
        self.forms, self.nest, self.ruin = forms, nest, {}

    def forward(self, x, attention_mask=None):
        heads = (self.ruin.get(n, lambda y: y)(head(x)) for n, head in enumerate(self.heads))
        return self.nest([FORMS[form](y) for form, y in zip(self.forms, heads, strict=True)])


def generate(seed):
    choose = random.Random(seed)
    torch.manual_seed(seed)
    forms = [list(FORMS)[seed % len(FORMS)], *choose.choices(list(FORMS), k=choose.randrange(4))]
    choose.shuffle(forms)
    model = Generated(forms, [choose.choice([3, POSITIONS, 40]) for _ in forms], choose.choice(NESTS)).eval()
    size = choose.choice([1, 2, 3, 8, 32])
    real = torch.arange(POSITIONS) < torch.randint(2, POSITIONS + 1, (32, 1))
    mask = choose.choice([None, real.long(), ~real, ~real * -1e4])
    batches = [
        {"x": x} | ({} if mask is None else {"attention_mask": mask[i * size : (i + 1) * size]})
        for i, x in enumerate(torch.randn(32, POSITIONS, 16).split(size))
    ]
    return model, batches[:12], choose


RUINS = [lambda y: -y, lambda y: y.roll(1, -1), lambda y: -y * 1000, lambda y: y * math.nan]


@pytest.mark.parametrize("has_previous", [False, True])
@pytest.mark.parametrize("seed", range(2 * len(FORMS)))
def test_a_ruined_leaf_never_exits_0_and_a_healthy_model_always_does(seed, has_previous):
    model, batches, choose = generate(seed)

    def report(candidate):
        if has_previous:
            return nsreport.compare(int8(model), candidate, batches, reference=model, blame_batches=0)
        return nsreport.compare(model, candidate, batches, blame_batches=0)

    assert report(int8(model)).reasons == []
    for leaf in range(len(model.forms)):
        candidate = int8(model)
        candidate.ruin = {leaf: choose.choice(RUINS)}
        assert report(candidate).verdict in ("fail", "error"), model.forms[leaf]

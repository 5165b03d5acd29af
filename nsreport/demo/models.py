"""The demo's specs: a float model, two int8 versions of it, and labelled batches."""

import copy
import math
from collections.abc import Sequence
from functools import cache
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from nsreport import keep_float_in_mapping

CLASSES = 8
SIDE = 16


class Block(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.conv1, self.norm1 = nn.Conv2d(width, width, 3, padding=1, bias=False), nn.BatchNorm2d(width)
        self.conv2, self.norm2 = nn.Conv2d(width, width, 3, padding=1, bias=False), nn.BatchNorm2d(width)
        self.relu1, self.relu2 = nn.ReLU(), nn.ReLU()

    def forward(self, x: Tensor) -> Any:
        y = self.relu1(self.norm1(self.conv1(x)))
        y = self.norm2(self.conv2(y))
        return self.relu2(x + y)


class TextureNet(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(1, 12, 3, 2, 1, bias=False), nn.BatchNorm2d(12), nn.ReLU())
        self.block1 = Block(12)
        self.down = nn.Sequential(nn.Conv2d(12, 24, 3, 2, 1, bias=False), nn.BatchNorm2d(24), nn.ReLU())
        self.block2 = Block(24)
        self.pool = nn.AdaptiveAvgPool2d(1)
        self.head = nn.Linear(24, CLASSES)

    def forward(self, x: Tensor) -> Any:
        x = self.block1(self.stem(x))
        x = self.block2(self.down(x))
        return self.head(torch.flatten(self.pool(x), 1))


def textures(count: int, seed: int) -> tuple[Tensor, Tensor]:
    """Noisy stripes, whose direction is their class."""
    generator = torch.Generator().manual_seed(seed)
    labels = torch.randint(CLASSES, (count,), generator=generator)
    angle = (labels * math.pi / CLASSES).view(-1, 1, 1)
    phase, frequency = torch.rand(2, count, 1, 1, generator=generator)
    across = torch.arange(SIDE).view(1, -1, 1) * angle.sin() + torch.arange(SIDE).view(1, 1, -1) * angle.cos()
    stripes = torch.sin(across * (0.6 + frequency) + 2 * math.pi * phase)
    return (stripes + 1.2 * torch.randn(stripes.shape, generator=generator)).unsqueeze(1), labels


@cache
def _trained() -> TextureNet:
    torch.manual_seed(0)
    model = TextureNet()
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    with torch.enable_grad():
        for step in range(120):
            images, labels = textures(32, seed=100 + step)
            optimizer.zero_grad()
            F.cross_entropy(model(images), labels).backward()
            optimizer.step()
    return model.eval()


def float_model() -> nn.Module:
    return copy.deepcopy(_trained())


def int8_model(backend: str, keep_float: Sequence[str] = (), narrow: Sequence[str] = ()) -> Any:
    """FX static quantization. Layers in `narrow` get a range of 0 to 1 in place of a calibrated one."""
    from torch.ao import quantization
    from torch.ao.quantization import quantize_fx

    mapping = quantization.get_default_qconfig_mapping(backend)
    unit_range = quantization.FixedQParamsObserver.with_args(scale=1 / 255, zero_point=0)
    for name in narrow:
        mapping.set_module_name(
            name, quantization.QConfig(unit_range, quantization.get_default_qconfig(backend).weight)
        )
    images, _ = textures(256, seed=1)
    prepared = quantize_fx.prepare_fx(float_model(), keep_float_in_mapping(mapping, keep_float), (images,))
    prepared(images)
    return quantize_fx.convert_fx(prepared)


def changed_model(backend: str, keep_float: Sequence[str] = ()) -> Any:
    """The planted fault."""
    return int8_model(backend, keep_float, narrow=["block1.conv1"])


def batches() -> list[tuple[Tensor, Tensor]]:
    return [textures(16, seed=10 + index) for index in range(16)]

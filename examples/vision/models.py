"""ResNet-18 with timm's ImageNet weights, quantized statically with FX.

The pictures are generated, so that the example needs no data set. Set PHOTOS to a folder of your own.
"""

import os
from pathlib import Path

import numpy
import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from torch import nn
from torch.ao.quantization import get_default_qconfig_mapping, quantize_fx

import nsreport

SIDE = 224
MEAN, DEVIATION = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[:, :, None, None]


def conv(inputs, outputs, size, stride=1):
    return nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False)


class BasicBlock(nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        stride = outputs // inputs
        self.conv1, self.bn1, self.act1 = conv(inputs, outputs, 3, stride), nn.BatchNorm2d(outputs), nn.ReLU()
        self.conv2, self.bn2, self.act2 = conv(outputs, outputs, 3), nn.BatchNorm2d(outputs), nn.ReLU()
        shortcut = [conv(inputs, outputs, 1, stride), nn.BatchNorm2d(outputs)] if stride > 1 else []
        self.downsample = nn.Sequential(*shortcut)

    def forward(self, x):
        shortcut = self.downsample(x)
        x = self.act1(self.bn1(self.conv1(x)))
        return self.act2(self.bn2(self.conv2(x)) + shortcut)


def float_model():
    model = nn.Sequential()
    parts = {"conv1": conv(3, 64, 7, 2), "bn1": nn.BatchNorm2d(64), "act1": nn.ReLU()}
    parts["maxpool"] = nn.MaxPool2d(3, 2, 1)
    for stage, width in enumerate((64, 128, 256, 512), start=1):
        parts[f"layer{stage}"] = nn.Sequential(
            BasicBlock(max(width // 2, 64), width), BasicBlock(width, width)
        )
    parts |= {"avgpool": nn.AdaptiveAvgPool2d(1), "flatten": nn.Flatten(), "fc": nn.Linear(512, 1000)}
    for name, part in parts.items():
        model.add_module(name, part)
    model.load_state_dict(load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")))
    return model.eval()


def int8_model(backend, keep_float=()):
    mapping = get_default_qconfig_mapping(backend)
    nsreport.keep_float_in_mapping(mapping, keep_float)
    return quantize(float_model(), mapping, pictures(0, 16))


def quantize(model, mapping, calibration):
    prepared = quantize_fx.prepare_fx(model, mapping, (calibration,))
    with torch.no_grad():
        prepared(calibration)
    return quantize_fx.convert_fx(prepared)


def batches():
    return (pictures(start, 8) for start in range(16, 48, 8))


def pictures(start, count):
    folder = os.environ.get("PHOTOS")
    pixels = [photo(folder, n) if folder else discs(n) for n in range(start, start + count)]
    return (torch.stack(pixels) - MEAN) / DEVIATION


def photo(folder, number):
    """Past the last photo they come round again, mirrored."""
    from PIL import Image, ImageOps

    files = sorted(
        file for file in Path(folder).iterdir() if file.suffix.lower() in (".jpg", ".jpeg", ".png")
    )
    order = torch.randperm(len(files), generator=torch.Generator().manual_seed(0))
    laps, position = divmod(number, len(files))
    image = ImageOps.fit(Image.open(files[order[position]]).convert("RGB"), (SIDE, SIDE))
    return torch.from_numpy(numpy.array(ImageOps.mirror(image) if laps % 2 else image)).permute(2, 0, 1) / 255


def discs(seed):
    """Overlapping discs of all sizes, which have the edges and flat areas of a photo."""
    generator = torch.Generator().manual_seed(seed)
    canvas, axis = torch.full((3, SIDE, SIDE), 0.5), torch.linspace(0, 1, SIDE)
    for rank, (x, y, *colour) in enumerate(torch.rand(60, 5, generator=generator), start=1):
        inside = (axis - x) ** 2 + (axis[:, None] - y) ** 2 < 0.2 / rank
        canvas = torch.where(inside, torch.stack(colour)[:, None, None], canvas)
    return canvas + 0.02 * torch.randn(canvas.shape, generator=generator)

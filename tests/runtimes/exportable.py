"""Small models to export, and their batches."""

import torch
from torch import nn


class Block(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.conv1, self.bn1 = nn.Conv2d(width, width, 3, padding=1, bias=False), nn.BatchNorm2d(width)
        self.conv2, self.bn2 = nn.Conv2d(width, width, 3, padding=1, bias=False), nn.BatchNorm2d(width)
        self.relu = nn.ReLU(inplace=True)

    def forward(self, x):
        y = self.bn2(self.conv2(self.relu(self.bn1(self.conv1(x)))))
        y += x
        return self.relu(y)


class Vision(nn.Module):
    """Residual blocks of one shape, a depthwise and a transposed convolution, and two like branches."""

    def __init__(self):
        super().__init__()
        self.stem, self.pool = nn.Conv2d(3, 8, 3, padding=1), nn.MaxPool2d(2)
        self.first, self.second = Block(8), Block(8)
        self.depthwise, self.six = nn.Conv2d(8, 8, 3, padding=1, groups=8), nn.ReLU6()
        self.left, self.right, self.silu = nn.Conv2d(8, 6, 1), nn.Conv2d(8, 6, 1), nn.SiLU()
        self.up, self.head = nn.ConvTranspose2d(12, 8, 2, 2), nn.Linear(8 * 16, 10)

    def forward(self, x):
        x = self.six(self.depthwise(self.second(self.first(self.pool(self.stem(x).relu())))))
        x = self.up(torch.cat([self.silu(self.left(x)), self.right(x)], 1))
        return self.head(nn.functional.avg_pool2d(x, 2).flatten(1))


class Attention(nn.Module):
    def __init__(self, is_causal=False):
        super().__init__()
        self.mask = torch.full((6, 6), torch.finfo(torch.float32).min).triu(1) if is_causal else None
        self.query, self.key, self.value, self.out = (nn.Linear(32, 32) for _ in range(4))
        self.norm, self.expand, self.gelu = nn.LayerNorm(32), nn.Linear(32, 64), nn.GELU()
        self.contract = nn.Linear(64, 32)

    def forward(self, x):
        parts = (layer(x) for layer in (self.query, self.key, self.value))
        heads = [part.reshape(part.shape[0], -1, 4, 8).transpose(1, 2) for part in parts]
        mixed = nn.functional.scaled_dot_product_attention(*heads, self.mask).transpose(1, 2).flatten(2)
        x = self.norm(x + self.out(mixed))
        return x + self.contract(self.gelu(self.expand(x)))


class Text(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.block = nn.Embedding(50, 32), Attention()
        self.lstm = nn.LSTM(32, 16, 2, batch_first=True, bidirectional=True)
        self.gru, self.head = nn.GRU(32, 32, batch_first=True), nn.Linear(32, 8)

    def forward(self, x):
        return self.head(self.gru(self.lstm(self.block(self.embed(x)))[0])[0])


def built(make):
    """With weights that keep the signal alive, and norms that are not the identity."""
    torch.manual_seed(0)
    model = make()
    for module in model.modules():
        if isinstance(module, nn.Conv2d | nn.Linear):
            nn.init.kaiming_normal_(module.weight, nonlinearity="linear")
        if isinstance(module, nn.BatchNorm2d | nn.LayerNorm):
            nn.init.uniform_(module.weight, 0.5, 2)
            nn.init.normal_(module.bias, std=0.2)
    return model.eval()


def mlp():
    names = ("fc1", "act1", "fc2", "act2", "fc3")
    layers = nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 32)
    model = nn.Sequential()
    for name, layer in zip(names, layers, strict=True):
        model.add_module(name, layer)
    return model


def noise(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


IMAGES, ROWS = list(noise(12, 3, 8, 8).split(6)), list(noise(64, 64).split(32))
TOKENS = list(torch.randint(50, (12, 6), generator=torch.Generator().manual_seed(0)).split(6))

"""Factories that build another model on each call, so that only a complete load can match a saved one."""

import pytest
import torch
from torch import nn
from torch.ao import quantization as tq

from tests import flows


def batch():
    return torch.randn(4, 3, 4, 4, generator=torch.Generator().manual_seed(0))


def plain():
    return nn.Sequential(nn.Conv2d(3, 8, 3), nn.ReLU(), nn.Flatten(), nn.Linear(32, 5)).eval()


def calibrated(model):
    model(torch.randn(4, 3, 4, 4))
    return model


def eager(float_model=None):
    model = tq.QuantWrapper(float_model or plain()).eval()
    model.qconfig = tq.get_default_qconfig(torch.backends.quantized.engine)
    return tq.convert(calibrated(tq.prepare(model)))


def eager_with_elu():
    return eager(plain().append(nn.ELU()))


def fx():
    from torch.ao.quantization.quantize_fx import convert_fx, prepare_fx

    mapping = tq.get_default_qconfig_mapping(torch.backends.quantized.engine)
    return convert_fx(calibrated(prepare_fx(plain(), mapping, (batch(),))))


def dynamic():
    return tq.quantize_dynamic(plain())


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(16, 5, batch_first=True)

    def forward(self, images):
        return self.lstm(images.flatten(2))[0]


def dynamic_lstm():
    return tq.quantize_dynamic(Recurrent())


def int8_weights():
    pytest.importorskip("torchao")
    from torchao.quantization import Int8WeightOnlyConfig, quantize_

    model = plain()
    quantize_(model, Int8WeightOnlyConfig())
    return model


def pt2e():
    return flows.pt2e(plain(), [batch()], strict=False)


def tied():
    model = plain().extend([nn.Linear(5, 5), nn.Linear(5, 5)])
    model[-1].weight = model[-2].weight
    return model


def on_meta_device():
    with torch.device("meta"):
        return plain()


def bert(architecture="BertForSequenceClassification"):
    import transformers

    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    return getattr(transformers, architecture)(transformers.BertConfig(vocab_size=20, **sizes)).eval()

"""Small float models, and each way to quantize them. Every flow works on a copy."""

import copy

import pytest
import torch
from torch import nn
from torch.ao import quantization as tq
from torch.ao.quantization import quantize_fx

from tests.oracle import call

needs_recent_export = pytest.mark.skipif(
    torch.__version__ < "2.7", reason="this torch cannot export tensor subclasses or Hugging Face models"
)
needs_recent_onnx_exporter = pytest.mark.skipif(
    torch.__version__ < "2.7", reason="this torch's dynamo exporter fails on a batch norm"
)


def noise(*shape, count=3, seed=0):
    generator = torch.Generator().manual_seed(seed)
    return [torch.randn(shape, generator=generator) for _ in range(count)]


def tokens(*shape, count=3, seed=0):
    generator = torch.Generator().manual_seed(seed)
    return [torch.randint(0, 50, shape, generator=generator) for _ in range(count)]


def ready(model):
    """In eval mode, with batch norms that are far from the identity, as trained ones are."""
    for module in model.modules():
        if isinstance(module, nn.modules.batchnorm._BatchNorm):
            module.running_mean.uniform_(-0.3, 0.3)
            module.running_var.uniform_(0.05, 0.5)
            module.weight.data.uniform_(0.5, 2)
            module.bias.data.uniform_(-0.5, 0.5)
    return model.eval()


def mlp(width=32, inputs=16):
    return ready(
        nn.Sequential(
            nn.Linear(inputs, width), nn.ReLU(), nn.Linear(width, width), nn.Tanh(), nn.Linear(width, 8)
        )
    )


class Block(nn.Module):
    """One in-place ReLU module that is called twice, and an in-place add."""

    def __init__(self, eager):
        super().__init__()
        self.conv1, self.bn1 = nn.Conv2d(8, 8, 3, padding=1, bias=False), nn.BatchNorm2d(8)
        self.conv2, self.bn2 = nn.Conv2d(8, 8, 3, padding=1, bias=False), nn.BatchNorm2d(8)
        self.relu = nn.ReLU(inplace=True)
        self.join = torch.ao.nn.quantized.FloatFunctional() if eager else None

    def forward(self, x):
        y = self.bn2(self.conv2(self.relu(self.bn1(self.conv1(x)))))
        if self.join is not None:
            return self.relu(self.join.add(y, x))
        y += x
        return self.relu(y)


class ConvNet(nn.Module):
    def __init__(self, eager=False):
        super().__init__()
        self.stem, self.bn, self.relu = nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(inplace=True)
        self.block = Block(eager)
        self.pool, self.fc = nn.AdaptiveAvgPool2d(1), nn.Linear(8, 10)
        ready(self)

    def forward(self, x):
        x = self.block(self.relu(self.bn(self.stem(x))))
        return self.fc(torch.flatten(self.pool(x), 1))


def images(count=3, seed=0):
    return noise(4, 3, 10, 10, count=count, seed=seed)


def engine():
    return torch.backends.quantized.engine


def calibrated(model, batches):
    with torch.no_grad():
        for batch in batches:
            call(model, batch)
    return model


def eager(model, batches, fuse=(), qconfig=None):
    model = copy.deepcopy(model)
    wrapped = tq.QuantWrapper(tq.fuse_modules(model, fuse) if fuse else model).eval()
    wrapped.qconfig = qconfig or tq.get_default_qconfig(engine())
    return tq.convert(calibrated(tq.prepare(wrapped), batches))


def dynamic(model, batches=(), spec=None, dtype=torch.qint8):
    return tq.quantize_dynamic(model, spec, dtype)


def mapping():
    return tq.get_default_qconfig_mapping(engine())


def fx(model, batches, qconfigs=None, convert=quantize_fx.convert_fx, **backend):
    example = batches[0] if isinstance(batches[0], tuple) else (batches[0],)
    prepared = quantize_fx.prepare_fx(copy.deepcopy(model), qconfigs or mapping(), example, **backend)
    return convert(calibrated(prepared, batches), **backend)


def reference_fx(model, batches):
    return fx(model, batches, convert=quantize_fx.convert_to_reference_fx)


def qat(model, batches, calibrate=True):
    qconfigs = tq.get_default_qat_qconfig_mapping(engine())
    prepared = quantize_fx.prepare_qat_fx(copy.deepcopy(model).train(), qconfigs, (batches[0],)).eval()
    return calibrated(prepared, batches) if calibrate else prepared


def converted_qat(model, batches):
    return quantize_fx.convert_fx(qat(model, batches))


def pt2e(model, batches, strict=True, **settings):
    try:
        from torchao.quantization.pt2e import quantize_pt2e as flow
        from torchao.quantization.pt2e.quantizer import x86_inductor_quantizer as x86
    except ImportError:  # before the flow moved to torchao
        from torch.ao.quantization import quantize_pt2e as flow
        from torch.ao.quantization.quantizer import x86_inductor_quantizer as x86
    export = torch.export.export
    if torch.__version__ < "2.7":  # its quantizers see the modules only in this kind of graph
        export, strict = torch.export.export_for_training, True
    args, kwargs = ((), batches[0]) if isinstance(batches[0], dict) else ((batches[0],), {})
    graph = export(copy.deepcopy(model), args, kwargs, strict=strict).module()
    config = x86.get_default_x86_inductor_quantization_config(**settings)
    return flow.convert_pt2e(
        calibrated(flow.prepare_pt2e(graph, x86.X86InductorQuantizer().set_global(config)), batches)
    )


def torchao(model, scheme="int8", filter_fn=None):
    ao = pytest.importorskip("torchao.quantization")
    configs = {
        "int8": ao.Int8WeightOnlyConfig,
        "int8-dynamic": ao.Int8DynamicActivationInt8WeightConfig,
        "int4": lambda: ao.IntxWeightOnlyConfig(weight_dtype=torch.int4, granularity=ao.PerGroup(16)),
    }
    if scheme == "int4" and not hasattr(ao, "IntxWeightOnlyConfig"):
        pytest.skip("this torchao has no int4 weights for CPUs")
    model = copy.deepcopy(model)
    ao.quantize_(model, configs[scheme](), filter_fn)
    return model


def cast(model, dtype):
    return copy.deepcopy(model).to(dtype)


def scripted(model, batches=None):
    """Traced on the first batch, or compiled from its source if there is none."""
    if not hasattr(torch.jit, "trace"):
        pytest.skip("this torch has no TorchScript")
    return torch.jit.script(model) if batches is None else torch.jit.trace(model, (batches[0],))

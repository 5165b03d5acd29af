"""Each quantizer library, applied to a copy. A test is skipped where its library is not installed."""

import copy
import sys
from contextlib import contextmanager
from importlib import import_module
from types import SimpleNamespace

import pytest
import torch
from torch import nn

from tests.oracle import outputs

_refused = []


def _refuse_network(event, arguments):
    if _refused and event in ("socket.connect", "socket.getaddrinfo", "socket.sendto"):
        _refused[-1].append(arguments)
        raise OSError("A test of a quantizer library reached for the network.")


sys.addaudithook(_refuse_network)


@contextmanager
def offline():
    """Fails even if the library swallows the refusal."""
    attempts = []
    _refused.append(attempts)
    try:
        yield attempts
    finally:
        _refused.pop()
    assert not attempts


def swapped(model, replacements):
    model = copy.deepcopy(model)
    for name, module in list(model.named_modules()):
        if type(module) in replacements:
            parent, _, child = name.rpartition(".")
            setattr(model.get_submodule(parent), child, replacements[type(module)](module))
    return model.eval()


def torchao_api():
    """The configs that these tests name are those of torchao 0.18."""
    pytest.importorskip("torchao", minversion="0.18")
    return import_module("torchao.quantization")


def torchao(model, config, **options):
    model = copy.deepcopy(model)
    torchao_api().quantize_(model, config, **options)
    return model


def torchao_calibrated(model, data, wrapper, base):
    """With `SmoothQuantConfig` or `AWQConfig`."""
    model = torchao(model, wrapper(base, step="prepare"))
    outputs(model, data)
    torchao_api().quantize_(model, wrapper(base, step="convert"))
    return model


def smoothquant(model, data, static=False, **options):
    ao = torchao_api()
    base = ao.Int8DynamicActivationInt8WeightConfig(**options)
    if static:
        base = ao.Int8StaticActivationInt8WeightConfig(granularity=[ao.PerTensor(), ao.PerRow()], **options)
    return torchao_calibrated(
        model, data, import_module("torchao.prototype.smoothquant").SmoothQuantConfig, base
    )


def awq(model, data):
    torchao_api()
    base = import_module("torchao.prototype.quantization.int4").PrototypeInt4WeightOnlyConfig(group_size=32)
    return torchao_calibrated(model, data, import_module("torchao.prototype.awq").AWQConfig, base)


def torchao_nf4(model):
    torchao_api()
    to_nf4 = import_module("torchao.quantization.quantize_.workflows.nf4.nf4_tensor").to_nf4

    def replace(layer):
        layer.weight = nn.Parameter(to_nf4(layer.weight.data, 32, 16), requires_grad=False)
        return layer

    return swapped(model, {nn.Linear: replace})


def torchao_nvfp4(model):
    torchao_api()
    to_nvfp4 = import_module("torchao.prototype.mx_formats.nvfp4_tensor").NVFP4Tensor.to_nvfp4

    def replace(layer):
        layer.weight = nn.Parameter(to_nvfp4(layer.weight.data), requires_grad=False)
        return layer

    return swapped(model, {nn.Linear: replace})


def torchao_qat(model, base):
    return torchao(model, import_module("torchao.quantization.qat").QATConfig(base, step="prepare"))


def quanto_api():
    quanto = pytest.importorskip("optimum.quanto")

    # Or it would spend minutes on compiling the same function in C++.
    def unpack(packed, bits):
        return torch.cat([packed >> shift & 2**bits - 1 for shift in range(0, 8, bits)])

    import_module("optimum.quanto.library.extensions.cpp").ext._lib = SimpleNamespace(unpack=unpack)
    return quanto


def quanto(model, data=(), weights="qint4", activations=None, frozen=True, **options):
    library, model = quanto_api(), copy.deepcopy(model)
    library.quantize(model, weights=weights, activations=activations, **options)
    if activations:
        with library.Calibration(streamline=False, momentum=0):
            outputs(model, [torch.cat(data)] if data else [])
    if frozen:
        library.freeze(model)
    return model


def hqq(model, bits=4, group_size=32, axis=1):
    pytest.importorskip("hqq")
    core = import_module("hqq.core.quantize")
    config = core.BaseQuantizeConfig(nbits=bits, group_size=group_size, axis=axis)
    return swapped(
        model, {nn.Linear: lambda old: core.HQQLinear(old, config, compute_dtype=torch.float32, device="cpu")}
    )


def bitsandbytes_api():
    """On a CPU with AVX-512 for bfloat16, its import fetches a kernel from the Hub if it finds `kernels`."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(sys.modules, "kernels", None)
        return pytest.importorskip("bitsandbytes")


def bitsandbytes(model, kind="nf4", **options):
    bnb = bitsandbytes_api().nn

    def filled(new, old):
        new.load_state_dict(old.state_dict())
        return new.to("cpu")

    def linear(old):
        shape = old.in_features, old.out_features, old.bias is not None
        if kind == "int8":
            return filled(bnb.Linear8bitLt(*shape, **{"has_fp16_weights": False, **options}), old)
        return filled(bnb.Linear4bit(*shape, quant_type=kind, compute_dtype=torch.float32, **options), old)

    def embedding(old):
        return filled((bnb.Embedding8bit if kind == "int8" else bnb.EmbeddingNF4)(*old.weight.shape), old)

    return swapped(model, {nn.Linear: linear, nn.Embedding: embedding})


def compressed_tensors(model, data=(), inputs=None, ignore=(), **weights):
    """Scales from the smallest and largest values, as llm-compressor's observer takes them."""
    pytest.importorskip("compressed_tensors", minversion="0.15")
    ct = import_module("compressed_tensors.quantization")
    calculate = import_module("compressed_tensors.quantization.utils").calculate_qparams
    weights, inputs = (
        ct.QuantizationArgs(**{"strategy": "channel", **weights}),
        inputs and ct.QuantizationArgs(**inputs),
    )
    model, seen = copy.deepcopy(model), {}
    linears = [
        module for name, module in model.named_modules() if type(module) is nn.Linear and name not in ignore
    ]
    hooks = [each.register_forward_pre_hook(lambda m, args: seen.update({m: args[0]})) for each in linears]
    outputs(model, [torch.cat(data)] if data else [])
    for hook in hooks:
        hook.remove()
    groups = {"all": ct.QuantizationScheme(targets=["Linear"], weights=weights, input_activations=inputs)}
    config = ct.QuantizationConfig(config_groups=groups, quantization_status="frozen", ignore=list(ignore))
    ct.apply_quantization_config(model, config)
    for module in linears:
        is_static = inputs and not inputs.dynamic
        for side, values, settings in [
            ("weight", module.weight, weights),
            ("input", seen.get(module), inputs),
        ][: 1 + bool(is_static)]:
            scale = getattr(module, f"{side}_scale")
            found = calculate(*values.data.reshape(*scale.shape, -1).aminmax(dim=-1), settings)
            scale.data.copy_(found[0])
            if not settings.symmetric:
                getattr(module, f"{side}_zero_point").data.copy_(found[1])
    return model


def brevitas(model, data=(), activations=False, **options):
    """With `activations`, layers hand each other their values together with the scales."""
    pytest.importorskip("brevitas")
    qnn, quant = import_module("brevitas.nn"), import_module("brevitas.quant")
    if activations:
        options = {"input_quant": quant.Int8ActPerTensorFloat, **options}

    def filled(new, old):
        new.weight.data, new.bias.data = old.weight.data, old.bias.data
        return new

    replacements = {
        nn.Linear: lambda old: filled(
            qnn.QuantLinear(old.in_features, old.out_features, True, **options), old
        ),
        nn.Conv2d: lambda old: filled(
            qnn.QuantConv2d(old.in_channels, old.out_channels, old.kernel_size, **options), old
        ),
    }
    if activations:
        replacements[nn.ReLU] = lambda old: qnn.QuantReLU(return_quant_tensor=True)
    model = swapped(model, replacements)
    if data:
        with import_module("brevitas.graph.calibrate").calibration_mode(model):
            outputs(model, data)
    return model.eval()

"""A user's factory for each flow, into which the code blocks of the advice are pasted where they say."""

import copy
import re
from dataclasses import replace

import pytest
import torch
from torch import nn
from torch.ao import quantization as tq
from torch.ao.quantization import quantize_fx

import nsreport
from tests import libraries
from tests.flows import calibrated


def code_blocks(advice):
    return re.findall(r"```python\n(.*?)```", advice, re.DOTALL)


class Script(dict):
    """The factory's variables, and the blocks that wait for their place."""

    def __init__(self, blocks, **variables):
        super().__init__(variables, torch=torch, nsreport=nsreport)
        self.blocks, self.ran = blocks, []

    def __getattr__(self, name):
        return self[name]

    def at(self, place):
        blocks = [block for block in self.blocks if block.startswith(f"# {place}\n")]
        for block in blocks:
            exec(block, self)
        self.ran += blocks
        return bool(blocks)


def build(factory, model, batches, blocks=(), change=None, keep_float=(), calibration=None, **settings):
    """The quantized copy, and the blocks that ran. `change` spoils the copy first."""
    script = Script(blocks, model=copy.deepcopy(model), batches=batches, keep_float=keep_float)
    if change:
        with torch.no_grad():
            change(script.model)
    script.at("before quantizing")
    script["model"] = factory(script, batches if calibration is None else calibration, **settings)
    script.at("before returning the model")
    return script.model, script.ran


def observers(per_tensor=False, eps=2**-23, activation_eps=2**-23, reduce_range=True):
    weight = tq.default_weight_observer if per_tensor else tq.default_per_channel_weight_observer
    activation = tq.MinMaxObserver.with_args(reduce_range=reduce_range, eps=activation_eps)
    return tq.QConfig(activation, weight.with_args(eps=eps))


def fake_quantizers(per_tensor=False, eps=2**-23, activation_eps=2**-23):
    weight = tq.default_weight_fake_quant if per_tensor else tq.default_per_channel_weight_fake_quant
    return tq.QConfig(tq.default_fake_quant.with_args(eps=activation_eps), weight.with_args(eps=eps))


def wrapped(model, fuse, qconfig, fuse_modules):
    if not any(isinstance(module, tq.QuantStub) for module in model.modules()):
        model = tq.QuantWrapper(fuse_modules(model, fuse) if fuse else model).train(model.training)
    model.qconfig = qconfig
    return model


def eager(s, calibration, fuse=(), converts=True, **settings):
    s["model"] = wrapped(s.model, fuse, observers(**settings), tq.fuse_modules)
    s.at("before prepare")
    s["prepared"] = calibrated(tq.prepare(s.model), calibration)
    s.at("before convert")
    return tq.convert(s.prepared) if converts else s.prepared


def fx(s, calibration, qconfig=None, floats=(), converts=True, **settings):
    s["mapping"] = tq.QConfigMapping().set_global(qconfig or observers(**settings))
    for name in floats:
        s.mapping.set_module_name(name, None)
    s.at("before prepare_fx")
    s["prepared"] = calibrated(quantize_fx.prepare_fx(s.model, s.mapping, (s.batches[0],)), calibration)
    s.at("before convert_fx")
    return quantize_fx.convert_fx(s.prepared) if converts else s.prepared


def trained(model, calibration, off):
    if calibration:
        calibrated(model.eval(), calibration).apply(tq.disable_observer)
    for module in model.modules():
        if isinstance(module, tq.FakeQuantize) and not module.is_per_channel:
            module.disable_observer()
    return model.eval().apply(tq.disable_fake_quant) if off else model.eval()


def qat(s, calibration, off=False, **settings):
    s["mapping"] = tq.QConfigMapping().set_global(fake_quantizers(**settings))
    s.at("before prepare_qat_fx")
    return trained(quantize_fx.prepare_qat_fx(s.model.train(), s.mapping, (s.batches[0],)), calibration, off)


def eager_qat(s, calibration, fuse=(), off=False, **settings):
    s["model"] = wrapped(s.model.train(), fuse, fake_quantizers(**settings), tq.fuse_modules_qat)
    s.at("before prepare_qat")
    return trained(tq.prepare_qat(s.model), calibration, off)


def dynamic(s, calibration, **settings):
    qconfig = observers(**settings)._replace(activation=tq.default_dynamic_quant_observer)
    s.at("before quantize_dynamic")
    if s.at("in place of quantize_dynamic"):
        return s.model
    return tq.quantize_dynamic(s.model, {nn.Linear: qconfig, nn.LSTM: qconfig})


def pt2e(s, calibration, per_tensor=False, eps=2**-23, activation_eps=2**-23, int32_bias=False, floats=()):
    ao = pytest.importorskip("torchao.quantization.pt2e")
    from torchao.quantization.pt2e import quantize_pt2e
    from torchao.quantization.pt2e.quantizer import x86_inductor_quantizer as x86

    config = x86.get_default_x86_inductor_quantization_config()
    observer = ao.MinMaxObserver if per_tensor else ao.PerChannelMinMaxObserver
    weight = replace(config.weight, observer_or_fake_quant_ctr=observer.with_args(eps=eps))
    if per_tensor:
        weight = replace(weight, qscheme=torch.per_tensor_symmetric, ch_axis=None)
    observer = ao.MinMaxObserver.with_args(eps=activation_eps)
    activation = replace(config.input_activation, observer_or_fake_quant_ctr=observer)
    s["config"] = replace(config, weight=weight, input_activation=activation, output_activation=activation)
    s.at("before quantizer.set_global(config)")
    s["quantizer"] = x86.X86InductorQuantizer().set_global(s.config)
    for name in floats:
        s.quantizer.set_module_name_qconfig(name, None)
    s.at("before prepare_pt2e")
    if int32_bias:
        s.quantizer.validate = derive_biases
    graph = torch.export.export(s.model, (s.batches[0],)).module()
    s["prepared"] = calibrated(quantize_pt2e.prepare_pt2e(graph, s.quantizer), calibration)
    s.at("before convert_pt2e")
    return quantize_pt2e.convert_pt2e(s.prepared)


def derive_biases(graph):
    """As the quantizers for integer-only hardware annotate a linear."""
    from torchao.quantization.pt2e.quantizer import DerivedQuantizationSpec

    def scales(observers):
        scale = observers[0].calculate_qparams()[0] * observers[1].calculate_qparams()[0]
        return scale, torch.zeros_like(scale, dtype=torch.int32)

    for node in graph.graph.find_nodes(op="call_function", target=torch.ops.aten.linear.default):
        x, weight, bias = node.args
        node.meta["quantization_annotation"].input_qspec_map[bias] = DerivedQuantizationSpec(
            [(x, node), (weight, node)],
            scales,
            torch.int32,
            -(2**31) + 256,
            2**31 - 256,
            torch.per_channel_symmetric,
            0,
        )


def torchao(s, calibration, per_tensor=False, scheme="Int8DynamicActivationInt8WeightConfig"):
    ao = pytest.importorskip("torchao.quantization")
    pytest.importorskip("torchao.quantization.pt2e")  # its configurations took this form in that release
    s["config"] = getattr(ao, scheme)(granularity=ao.PerTensor() if per_tensor else ao.PerRow())
    s.at("before quantize_(model, config)")
    if not s.at("in place of quantize_(model, config)"):
        ao.quantize_(s.model, s.config)
    return s.model


def torchao_qat(s, calibration, off=False):
    pytest.importorskip("torchao.quantization.pt2e")
    from torchao.quantization import qat, quantize_

    s["config"] = qat.QATConfig(weight_config=qat.IntxFakeQuantizeConfig(torch.int8, "per_channel"))
    if not s.at("in place of quantize_(model, config)"):
        quantize_(s.model, s.config)
    for module in s.model.modules():
        if isinstance(module, qat.FakeQuantizerBase):
            module.enabled = not off
    return s.model


def cast(s, calibration):
    return s.model if s.at("in place of the cast") else s.model.half()


def unquantized(s, calibration):
    return s.model


def swapped(s, make):
    """The libraries that have no walker of their own leave the choice of layers to the user."""
    for name, module in list(s.model.named_modules()):
        if type(module) is nn.Linear and name not in s.keep_float:
            s.model.set_submodule(name, make(module))
    return s.model.eval()


def quanto(s, calibration, activations=None):
    library = libraries.quanto_api()
    s.update(weights="qint8", activations=activations)
    if not s.at("in place of quantize"):
        library.quantize(s.model, weights=s.weights, activations=activations)
    if activations:
        with library.Calibration(streamline=False):
            calibrated(s.model, calibration)
        s.model.register_forward_hook(lambda module, args, result: result.dequantize())
    s.at("before freeze")
    library.freeze(s.model)
    return s.model


def bitsandbytes(s, calibration, threshold=0.0):
    bnb = libraries.bitsandbytes_api()

    def make(old):
        shape = old.in_features, old.out_features
        new = bnb.nn.Linear8bitLt(*shape, has_fp16_weights=False, threshold=threshold)
        new.load_state_dict(old.state_dict())
        return new.to("cpu")

    return swapped(s, make)


def hqq(s, calibration):
    library = pytest.importorskip("hqq.core.quantize")
    config = library.BaseQuantizeConfig(nbits=8, group_size=32)
    return swapped(s, lambda old: library.HQQLinear(old, config, compute_dtype=torch.float32, device="cpu"))


def compressed_tensors(s, calibration, per_tensor=False):
    ct = pytest.importorskip("compressed_tensors.quantization")
    from compressed_tensors.quantization.utils import calculate_qparams

    weights = ct.QuantizationArgs(num_bits=8, strategy="tensor" if per_tensor else "channel")
    groups = {"all": ct.QuantizationScheme(targets=["Linear"], weights=weights)}
    s["config"] = ct.QuantizationConfig(config_groups=groups, quantization_status="frozen")
    s.at("before apply_quantization_config(model, config)")
    ct.apply_quantization_config(s.model, s.config)
    for module in s.model.modules():
        if hasattr(module, "weight_scale"):
            ends = module.weight.data.reshape(len(module.weight_scale), -1).aminmax(dim=1)
            scale = calculate_qparams(*ends, module.quantization_scheme.weights)[0]
            module.weight_scale.data.copy_(scale.reshape(module.weight_scale.shape))
    return s.model


def brevitas(s, calibration, per_tensor=False, activations=False):
    qnn = pytest.importorskip("brevitas.nn")
    from brevitas.graph.calibrate import calibration_mode
    from brevitas.quant import Int8ActPerTensorFloat

    for name, old in list(s.model.named_modules()):
        if type(old) is nn.Linear:
            settings = {"weight_scaling_per_output_channel": not per_tensor}
            settings |= {"input_quant": Int8ActPerTensorFloat} if activations else {}
            settings = {"weight_quant": None} if name in s.keep_float else settings
            new = qnn.QuantLinear(old.in_features, old.out_features, bias=True, **settings)
            new.weight.data, new.bias.data = old.weight.data, old.bias.data
            s.model.set_submodule(name, new.eval())
    if activations and calibration:
        with calibration_mode(s.model):
            calibrated(s.model, calibration)
    return s.model

"""Plants each fault in each flow, follows the advice that the report gives, and measures again."""

import copy
import itertools
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import get_args

import pytest
import torch
from torch.ao import quantization as tq

from nsreport.rendering.markdown.advice import load_advice
from nsreport.rendering.sections import diagnosis
from nsreport.report.schema import Cause, Flow
from nsreport.runtimes.torch.engine import use_engine
from tests.advice import subjects as of
from tests.advice.factories import (
    bitsandbytes,
    brevitas,
    build,
    cast,
    code_blocks,
    compressed_tensors,
    dynamic,
    eager,
    eager_qat,
    fx,
    hqq,
    pt2e,
    qat,
    quanto,
    torchao,
    torchao_qat,
    unquantized,
)
from tests.oracle import causes, layers, measured, outputs, sqnr

ADVICE = load_advice()
STATIC = (eager, fx, qat, eager_qat, pt2e)
LIBRARIES = (torchao_qat, quanto, bitsandbytes, hqq, compressed_tensors, brevitas)
FLOW_OF = {eager_qat: "qat", torchao_qat: "torchao-qat", compressed_tensors: "compressed-tensors"}


@dataclass(frozen=True)
class Fault:
    topic: str
    """The cause, and after a slash its variant."""
    factories: tuple[Callable, ...]
    subject: Callable
    planted: dict = field(default_factory=dict)
    layer: str | None = None
    followed: dict | None = None
    """The factory's settings after doing what the advice says in words. None where it shows code."""
    engine: str | None = None


def scaled(factor):
    return [x * factor for x in of.inputs()]


def setting(path, **values):
    return lambda model: vars(model.get_submodule(path)).update(values)


def other_weights(model):
    model[2].weight.copy_(model[2].weight.roll(1, 1))


def other_statistics(model):
    model[1].running_var.mul_(torch.linspace(0.3, 3, 16))


def own_modules(model):
    model.second = copy.deepcopy(model.first)


def smaller_mask(model):
    model.mask.clamp_(min=-20)


def like_sizes(model):
    model.large.weight /= 100


def train(model):
    model.train()


FUSED = {"fuse": [["0", "1", "2"]]}
NO_BIAS = {"change": lambda model: model[2].bias.zero_()}
OTHER_MEAN = {"change": lambda model: model[1].running_mean.add_(0.5)}
FAULTS = [
    Fault("uncalibrated", STATIC, of.mlp, {"calibration": []}),
    Fault("uncalibrated", (quanto,), of.mlp, {"calibration": [], "activations": "qint8"}),
    Fault("uncalibrated", (brevitas,), of.mlp, {"calibration": [], "activations": True}),
    Fault("clipping", STATIC, of.mlp, {"calibration": scaled(1 / 8)}),
    Fault(
        "clipping",
        (quanto,),
        of.mlp,
        {"calibration": scaled(1 / 8), "activations": "qint8"},
        None,
        {"activations": "qint8"},
    ),
    Fault(
        "clipping",
        (brevitas,),
        of.mlp,
        {"calibration": scaled(1 / 8), "activations": True},
        None,
        {"activations": True},
    ),
    Fault("wide-range", (eager, fx, pt2e), of.mlp, {"calibration": scaled(30)}, followed={}),
    Fault("wide-range", (qat, eager_qat), of.mlp, {"calibration": scaled(30)}),
    Fault("wide-range/outlier", (fx,), of.outlier, followed={"floats": ["0", "1"]}),
    Fault("wide-range/dynamic", (dynamic, torchao), of.outlier, layer="0"),
    Fault("wide-range/dynamic", (fx,), of.outlier, {"qconfig": tq.default_dynamic_qconfig}, "0"),
    Fault("wide-range/dynamic", (bitsandbytes,), of.outlier, layer="0", followed={"threshold": 6.0}),
    Fault("wide-range/mask", (fx, qat), of.of(of.Masked, -1e4), layer="add"),
    Fault("wide-range/mask", (fx,), of.of(of.Masked, -1e3), layer="add"),
    Fault("wide-range/mask", (fx,), of.of(of.Masked, -3e38), layer="add", followed={"change": smaller_mask}),
    Fault(
        "per-tensor-weights",
        (*STATIC, dynamic, torchao, compressed_tensors),
        of.starved,
        {"per_tensor": True},
        "0",
    ),
    Fault("per-tensor-weights", (brevitas,), of.starved, {"per_tensor": True}, "0", {}),
    Fault("shared-scale", (fx, qat), of.of(of.Joined)),
    Fault("shared-scale", (eager,), of.of(of.Joined), followed={"change": like_sizes}),
    Fault("batch-dependent", (dynamic,), of.loud_sample),
    Fault("batch-dependent", (torchao,), of.loud_sample, {"per_tensor": True}),
    Fault("non-finite", (cast,), of.past_float16, layer="2"),
    Fault(
        "weights-differ", (*STATIC, dynamic, torchao, *LIBRARIES), of.mlp, {"change": other_weights}, "2", {}
    ),
    Fault("weights-differ/factor", (dynamic,), of.mlp, {"change": lambda m: m[2].weight.mul_(2)}, "2", {}),
    Fault("bias-differs", (*STATIC, dynamic, torchao, *LIBRARIES), of.biased, NO_BIAS, "2", {}),
    Fault("bias-differs/folded", (fx, qat, pt2e), of.convolutional, OTHER_MEAN, "0", {}),
    Fault("bias-differs/folded", (eager,), of.convolutional, OTHER_MEAN, "1", {}),
    Fault("bias-overflow", (eager, fx), of.dead_channels, layer="2", engine="qnnpack"),
    Fault("bias-overflow", (pt2e,), of.dead_channels, {"int32_bias": True}, "2"),
    Fault("scale-floor", (*STATIC, dynamic), of.small_weights, {"eps": 2**-12}, "2"),
    Fault("scale-floor", STATIC, of.small_values, {"activation_eps": 2**-10}),
    Fault("scale-floor/saw-zeros", STATIC, of.mlp, {"calibration": scaled(0)}),
    Fault("scale-floor/zero", (torchao,), of.pruned, {"scheme": "Float8WeightOnlyConfig"}, "2", {}),
    *(
        Fault("reused-observer", factories, of.of(model), followed={"change": own_modules})
        for model, factories in [
            (of.TwoSums, (eager, eager_qat)),
            (of.TwoStubs, (eager, eager_qat)),
            (of.TwoCalls, (eager, fx)),
        ]
    ),
    Fault(
        "constants-differ", (*STATIC, dynamic, torchao), of.normed, {"change": setting("1", eps=0.1)}, "1", {}
    ),
    Fault(
        "constants-differ/folded", (fx, qat, pt2e), of.convolutional, {"change": other_statistics}, "0", {}
    ),
    Fault(
        "constants-differ/folded",
        (eager, eager_qat),
        of.convolutional,
        {"change": other_statistics, **FUSED},
        "0",
        FUSED,
    ),
    Fault("constants-differ/folded", (eager,), of.convolutional, {"change": other_statistics}, "1", {}),
    Fault("constants-differ/training", (pt2e,), of.with_dropout, {"change": train}, followed={}),
]
LEFT_FLOAT = [
    Fault("left-float", (fx, pt2e), of.mlp, {"floats": ["0", "1"]}, "0", {}),
    Fault("left-float/look-alike", (dynamic, torchao), of.look_alikes, layer="0"),
    Fault("left-float/observed", (eager, fx), of.mlp, {"converts": False}, "0", {}),
    Fault("left-float/switched-off", (qat, eager_qat), of.mlp, {"off": True}, "0"),
    Fault("left-float/disabled", (torchao_qat,), of.mlp, {"off": True}, "0", {}),
]
KEEP_FLOAT = (*STATIC, dynamic, torchao, *LIBRARIES)


def each(faults):
    cases = [(fault, factory) for fault in faults for factory in fault.factories]
    return pytest.mark.parametrize(
        ("fault", "factory"), cases, ids=[f"{f.topic}-{k.__name__}" for f, k in cases]
    )


def flow_of(factory):
    return FLOW_OF.get(factory, factory.__name__)


def follow(fault, factory):
    """The float model and its inputs, the faulty model, and the model after the advice."""
    model, data = fault.subject()
    faulty, _ = build(factory, model, data, **fault.planted)
    result = measured(model, faulty, data)
    cause, _, variant = fault.topic.partition("/")
    found = [finding for finding in result.findings if finding.cause != "non-finite"] or result.findings
    assert [(finding.cause, finding.variant) for finding in found[:1]] == [(cause, variant)]
    assert fault.layer in (None, found[0].layers[0])
    (section,) = diagnosis.findings(found[:1], result.flow, ADVICE)
    if fault.followed is not None:
        return model, data, faulty, build(factory, model, data, **fault.followed)[0]
    mended, ran = build(factory, model, data, code_blocks(section.advice), **fault.planted)
    assert len(ran) == 1
    return model, data, faulty, mended


@each(FAULTS)
def test_the_cause_is_found_and_its_advice_brings_the_figure_back(fault, factory):
    if fault.engine and fault.engine not in torch.backends.quantized.supported_engines:
        pytest.skip(f"this CPU has no {fault.engine}")
    with use_engine(fault.engine):
        model, data, *candidates = follow(fault, factory)
        fed = [x.to(next(m.parameters()).dtype) if factory is cast else x for m in candidates for x in data]
        before, after = (
            sqnr(outputs(model, data), outputs(candidate, fed[start : start + len(data)]))
            for candidate, start in zip(candidates, (0, len(data)), strict=True)
        )
    assert after > 18 and not before > after - 6


@each(LEFT_FLOAT)
def test_following_the_advice_quantizes_what_was_left_float(fault, factory):
    model, data, _, mended = follow(fault, factory)
    result = measured(model, mended, data)
    assert not result.findings and result.coverage.quantized_weights == result.coverage.weights


@pytest.mark.parametrize("factory", KEEP_FLOAT)
def test_a_healthy_model_is_not_accused_and_a_layer_is_kept_in_float_as_advised(factory):
    model, data = of.mlp()
    result = measured(model, build(factory, model, data)[0], data)
    assert (result.findings, result.flow) == ([], flow_of(factory))
    advice = ADVICE("keep-float", diagnosis.AdviceFacts(result.flow))
    kept, ran = build(factory, model, data, code_blocks(advice), keep_float=["4"])
    assert len(ran) == bool(code_blocks(advice))
    result = measured(model, kept, data)
    assert [bool(layers(result)[name].settings.weight) for name in "024"] == [True, True, False]
    assert not result.findings


def test_only_a_model_with_nothing_quantized_is_told_to_return_the_quantized_one():
    model, data = of.mlp()
    result = measured(model, build(unquantized, model, data)[0], data)
    told = [
        flow for flow in get_args(Flow) if "returns the" in ADVICE("left-float", diagnosis.AdviceFacts(flow))
    ]
    assert told == [result.flow] and causes(result)["left-float"].layers == ["0", "2", "4"]


def test_every_code_block_is_followed_by_some_test():
    def blocks(topic, flow):
        cause, _, variant = topic.partition("/")
        facts = diagnosis.AdviceFacts(flow, variant or "default", suggested_value=1.0)
        return set(code_blocks(ADVICE(cause, facts)))

    faults = [fault for fault in FAULTS + LEFT_FLOAT if fault.followed is None]
    run = [(fault.topic, flow_of(factory)) for fault in faults for factory in fault.factories]
    run += [("keep-float", flow_of(factory)) for factory in KEEP_FLOAT]
    run += [("saturation", "eager"), ("saturation", "fx")]  # in test_saturation.py
    topics = {*get_args(Cause), "keep-float", *(fault.topic for fault in FAULTS + LEFT_FLOAT)}
    # Another runtime's recipes are followed beside its own tests.
    flows = [flow for flow in get_args(Flow) if not flow.startswith(("onnx", "openvino"))]
    shown = set().union(*itertools.starmap(blocks, itertools.product(topics, flows)))
    assert shown - set().union(*itertools.starmap(blocks, run)) == set()

import importlib
import subprocess
import sys

import pytest
import torch
import torch.nn.functional as F
from pytest import approx
from torch import nn
from torch.ao import quantization as tq
from torch.ao.quantization import backend_config as bc

from nsreport.config.backends import ENGINES
from nsreport.inputs.batch import Batch
from nsreport.matching.chains import FusableRun
from nsreport.matching.patterns import Patterns
from nsreport.matching.wiring import Wiring
from nsreport.runtimes.torch.engine import use_engine
from nsreport.runtimes.torch.model import TorchModel
from nsreport.runtimes.torch.quantization.backend_config import rules_for
from nsreport.runtimes.torch.tracing.tracer import trace
from tests import flows
from tests.matching.test_pairing import DATA, Formula
from tests.oracle import causes, layers, measured, outputs, sqnr, tapped, total_share


def steps_of(pattern):
    """torch's nested, reversed form as a list, the base first."""
    if not isinstance(pattern, tuple):
        return [pattern]
    inner = next(part for part in pattern[1:] if getattr(part, "__name__", "") != "MatchAllNode")
    return [*steps_of(inner), pattern[0]]


def run_steps(steps):
    """A function that makes these calls, and an input for it."""
    name = getattr(steps[0], "__name__", str(steps[0]))
    dimensions = int(name[-2]) if name.endswith("d") and name[-2].isdigit() else 0
    x = torch.randn(2, 4, *[3] * dimensions)

    def built(step):
        label = getattr(step, "__name__", step)
        if isinstance(step, type):
            sizes = {"Conv": (4, 4, 1), "Line": (4, 4), "Batc": (4,)}.get(label[:4], ())
            return step(*sizes).eval()
        if label.startswith(("conv", "linear")):
            weight = nn.Parameter(torch.randn(4, 4, *[1] * dimensions))
            return lambda y: step(y, weight)
        function = (lambda y, *rest: getattr(y, step)(*rest)) if isinstance(step, str) else step
        return (lambda y: function(y, x)) if label.strip("_").endswith(("add", "mul")) else function

    calls = [built(step) for step in steps]

    def model(y):
        for each in calls:
            y = each(y)
        return y

    return model, x


@pytest.mark.parametrize("engine", ENGINES)
def test_every_fusion_in_torchs_configuration_is_matched(engine):
    config = getattr(importlib.import_module(f"{bc.__name__}.{engine}"), f"get_{engine}_backend_config")()
    patterns = Patterns(rules_for(engine).fusions)
    fusions = [
        list(c.pattern) if isinstance(c.pattern, tuple) else steps_of(c._pattern_complex_format)
        for c in config.configs
    ]
    fusions = [steps for steps in fusions if len(steps) > 1]
    assert len(fusions) > 20
    for steps in fusions:
        model, x = run_steps(steps)
        with TorchModel(model, "model") as subject:
            graph = trace(subject, Batch((x,)), {}).graph
        base = next(op for op in graph.ops if op.computes)
        assert len(FusableRun(Wiring(graph), base, patterns, ()).atoms) == len(steps), steps


@pytest.mark.parametrize("engine", ENGINES)
def test_each_engine_is_measured_with_its_own_kernels(engine):
    if engine not in torch.backends.quantized.supported_engines:
        pytest.skip(f"this CPU has no {engine}")
    model, data = flows.ConvNet(), flows.images()
    with use_engine(engine):
        candidate = flows.fx(model, data)
        expected = sqnr(outputs(model, data), outputs(candidate, data))
    result = measured(model, candidate, data, backend=engine)
    assert result.outputs[0].sqnr_db == approx(expected, abs=0.01)
    assert not result.unmatched and "unsupported-on-backend" not in causes(result)


def test_onednns_fused_conv_and_add_is_one_layer():
    if "onednn" not in torch.backends.quantized.supported_engines:
        pytest.skip("this CPU has no onednn")
    model, data = flows.ConvNet(), flows.images()
    with use_engine("onednn"):
        candidate = flows.fx(model, data, backend_config=bc.get_onednn_backend_config())
        result = measured(model, candidate, data)
        expected = sqnr(tapped(model, "block", data), tapped(candidate, "block.conv2", data))
    layer = layers(result)["block.conv2"]
    assert layer.ops == ["block.conv2", "block.bn2", "block:add", "block.relu#2"]
    assert layer.cumulative_sqnr_db == approx(expected, abs=0.01)
    assert total_share(result) == approx(1, abs=0.1)


def test_the_rules_say_why_a_layer_stayed_float():
    model = Formula(lambda m, x: m.b(F.gelu(m.a(x))))
    result = measured(model, flows.fx(model, DATA), DATA)
    assert causes(result)["unsupported-on-backend"].layers == ["gelu"]
    assert "has no quantized gelu" in layers(result)["gelu"].unsupported


def test_the_users_configuration_refuses_settings_that_it_lacks():
    signed = bc.DTypeConfig(input_dtype=torch.qint8, output_dtype=torch.qint8, weight_dtype=torch.qint8)
    config = bc.BackendConfig("device").set_backend_pattern_config(
        bc.BackendPatternConfig(nn.Linear).add_dtype_config(signed)
    )
    model = Formula(lambda m, x: m.a(x))
    result = measured(model, flows.fx(model, DATA), DATA, backend_config=config)
    assert (
        "device has no linear for qint8 weights and quint8 outputs"
        in causes(result)["unsupported-on-backend"].evidence
    )


def test_fusions_that_the_candidate_missed_are_listed():
    model, data = flows.ConvNet(eager=True), flows.images()
    result = measured(model, flows.eager(model, data, [["stem", "bn", "relu"]]), data)
    assert ["block.conv2", "block.bn2"] in result.missed_fusions
    assert not [run for run in result.missed_fusions if "stem" in run]


def test_fixed_and_shared_scales_are_marked():
    model = Formula(lambda m, x: m.b(m.a(x).sigmoid().reshape(-1, 2, 16).mean(1)))
    found = layers(
        measured(model, flows.fx(model, DATA, tq.get_default_qconfig_mapping(flows.engine())), DATA)
    )
    assert (found["sigmoid"].fixed_range, found["a"].fixed_range) == (True, False)
    assert found["mean"].scale_owner == "sigmoid"


def test_rules_load_on_a_cold_import_and_everything_works_without_torch_ao():
    script = """
import sys, copy, torch, nsreport
from nsreport.runtimes.torch.quantization.backend_config import rules_for
assert "conv" in rules_for("x86").dtypes
sys.modules.update(dict.fromkeys(name for name in sys.modules if name.startswith("torch.ao")))
model = torch.nn.Sequential(torch.nn.Linear(4, 4))
report = nsreport.compare(model, copy.deepcopy(model).half(), [torch.randn(2, 4)], min_sqnr=30)
print(report.verdict, rules_for("x86").dtypes)
"""
    assert (
        subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "pass {}\n"
    )

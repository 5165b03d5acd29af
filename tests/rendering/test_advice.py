import inspect
import re
from typing import get_args

import pytest

from nsreport.rendering import templates_folder
from nsreport.rendering.templating import Templates
from nsreport.report.schema import Cause, Flow

ADVICE = Templates({}).advice
VARIANTS = {"wide-range": ["outlier", "dynamic", "fixed"], "clipping": ["fixed"], "left-float": ["island"]}


@pytest.mark.parametrize("cause", get_args(Cause))
def test_every_flow_and_variant_has_advice_of_its_own(cause):
    variants = ["", *VARIANTS.get(cause, [])]
    for flow in get_args(Flow):
        texts = {ADVICE.text(cause, flow, variant) for variant in variants}
        assert len(texts - {""}) == len(variants)
        assert not any("<!--" in text for text in texts)


@pytest.mark.parametrize("cause", ["clipping", "wide-range"])
def test_nobody_is_told_to_recalibrate_a_fixed_range(cause):
    for flow in get_args(Flow):
        assert not re.search("calibrat|observer", ADVICE.text(cause, flow, "fixed"), re.IGNORECASE)


@pytest.mark.parametrize(
    ("flow", "helper"),
    [("fx", "keep_float_in_mapping"), ("dynamic", "keep_float_in_dynamic"), ("torchao", "keep_float_filter")],
)
def test_a_repair_names_the_helper_of_its_flow_only(flow, helper):
    assert re.findall(r"nsreport\.(\w+)\(", ADVICE.text("keep-float", flow)) == [helper]


def test_every_name_in_the_advice_exists_in_the_libraries():
    pytest.importorskip("torchao.quantization.pt2e")
    import torch
    import torchao.quantization
    from torch.ao import quantization
    from torch.ao.quantization import quantize_fx
    from torchao.quantization import pt2e
    from torchao.quantization.pt2e import quantize_pt2e, quantizer
    from torchao.quantization.pt2e.quantizer import x86_inductor_quantizer as x86

    import nsreport

    owners = [
        *(torch, torch.ao, torch.export, torch.nn, torch.nn.Module, torch.ao.nn.quantized, nsreport),
        *(quantization, quantize_fx, quantization.QConfigMapping, quantization.QConfig),
        *(torchao.quantization, pt2e, quantize_pt2e, quantizer, x86, x86.X86InductorQuantizer),
    ]
    with_parameters = [
        *(quantization.quantize_dynamic, quantization.MinMaxObserver, quantize_fx.prepare_fx),
        *(
            quantizer.QuantizationSpec,
            torchao.quantization.quantize_,
            torchao.quantization.Int8WeightOnlyConfig,
        ),
    ]
    known = {name for owner in owners for name in dir(owner)}
    known |= {name for function in with_parameters for name in inspect.signature(function).parameters}
    known |= set(nsreport.__all__)
    known |= {"torch", "nsreport", "True", "None", "Conv1D", "backend", "x86", "keep_float", "name"}
    for path in (templates_folder() / "advice").iterdir():
        spans = re.findall("`([^`]+)`", path.read_text())
        python = " ".join(span for span in spans if "--" not in span)
        assert set(re.findall(r"[A-Za-z_]\w*", python)) - known == set(), path.name

"""Which library or flow of PyTorch made a model, so that advice can be given in its terms."""

from nsreport.graph.trace import Trace
from nsreport.matching.layers import Matching
from nsreport.report.schema import Flow
from nsreport.runtimes.torch import modules
from nsreport.runtimes.torch.model import TorchModel
from nsreport.runtimes.torch.quantization.readers import READERS, reader_of


def flow_of(subject: TorchModel, traced: Trace, matching: Matching) -> Flow:
    ops, classes = traced.graph.ops, list(subject.scopes)
    is_static = any(op.grid and op.grid.scale for op in ops)
    if not any(pair.quantized for pair in matching.pairs):
        return "float"
    weights = [weight.tensor for each in traced.weights.values() for weight in each]
    # torchao's PT2E has modules of its own, which make no flow of a reader's.
    replaced = [
        module for module in classes if not modules.derives_from(module, "FakeQuantizeBase", "ObserverBase")
    ]
    known = {*map(reader_of, replaced), *map(reader_of, weights)}
    tests: tuple[tuple[Flow, bool], ...] = (
        ("pt2e", any(op.function.startswith("quantized_decomposed.") for op in ops)),
        ("torchscript", subject.scripted),
        *((reader.flow, reader in known) for reader in READERS),
        ("torchao", any(op.function.startswith("aten.") and op.kind == "linear" for op in ops)),
        ("qat", any(modules.derives_from(module, "FakeQuantizeBase") for module in classes)),
        ("fx", any(modules.derives_from(module, "GraphModule") for module in classes)),
        ("eager", is_static),
        ("dynamic", any(op.function.startswith(("quantized.", "aten.quantized_")) for op in ops)),
        ("cast", not any(op.quantized_weights for op in ops)),
    )
    return next((flow for flow, holds in tests if holds), "custom")

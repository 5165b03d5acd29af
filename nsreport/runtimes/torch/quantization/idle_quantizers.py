"""Quantizers that are in a model and round nothing."""

from collections.abc import Mapping

from torch import nn

from nsreport.graph.ops import Scope
from nsreport.runtimes.torch.modules import derives_from

# An attribute, the value that means off, and the classes on which it means that, if not on all.
_SWITCHES: tuple[tuple[str, bool, tuple[str, ...]], ...] = (
    ("fake_quant_enabled", False, ("FakeQuantizeBase",)),
    ("enabled", False, ("FakeQuantizerBase", "FakeQuantizer")),  # torchao
    ("disable_quant", True, ("QuantProxyFromInjector",)),  # Brevitas
    ("quantization_enabled", False, ()),  # compressed-tensors
)


def idle_quantizers(scopes: Mapping[nn.Module, Scope]) -> dict[str, str]:
    """By path: the attribute that switches it off, or `observer` for one that can only watch."""
    fake = [module for module in scopes if derives_from(module, "FakeQuantizeBase")]
    serving = {child for module in fake for child in module.children()}
    found: dict[str, str] = {}
    for module, scope in scopes.items():
        if derives_from(module, "ObserverBase") and module not in serving:
            found.setdefault(scope.path, "observer")
        for attribute, off, classes in _SWITCHES:
            is_meant = not classes or derives_from(module, *classes)
            if is_meant and bool(getattr(module, attribute, not off)) == off:
                found[scope.path] = attribute
    return found

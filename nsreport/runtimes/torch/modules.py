"""What a module is, told without importing torch.ao or torchao."""

from torch import nn

from nsreport.runtimes.torch.quantization.readers import kinds_of_module

_WRAPPERS = {
    "OptimizedModule": "_orig_mod",
    "DataParallel": "module",
    "DistributedDataParallel": "module",
    "QuantWrapper": "module",
}
_HELPERS = (
    "FakeQuantizeBase",
    "FakeQuantizerBase",
    "FakeQuantizer",
    "ObserverBase",
    "PackedParams",
    "PackedParameter",
    "ParametrizationList",
)


def derives_from(module: nn.Module, *class_names: str) -> bool:
    return any(cls.__name__ in class_names for cls in type(module).__mro__)


def own_class(module: nn.Module) -> type:
    """The class before any parametrization."""
    return type(module).__bases__[0] if "parametrizations" in module._modules else type(module)


def class_name(module: nn.Module) -> str:
    return str(getattr(module, "original_name", None) or own_class(module).__name__)


def wrapped_child(module: nn.Module) -> str | None:
    """The child that a wrapper holds, whose name stays out of paths."""
    return next((child for name, child in _WRAPPERS.items() if derives_from(module, name)), None)


def is_fused(module: nn.Module) -> bool:
    return isinstance(module, nn.Sequential) and derives_from(module, "_FusedModule")


def is_leaf(module: nn.Module) -> bool:
    return (
        is_fused(module)
        or bool(kinds_of_module(module))
        or all(
            name == "parametrizations" or any(cls.__name__.endswith(_HELPERS) for cls in type(child).__mro__)
            for name, child in module.named_children()
        )
    )


def is_from_torch(module: nn.Module) -> bool:
    return own_class(module).__module__.startswith("torch.")


def is_decomposed(module: nn.Module) -> bool:
    """Whether it is torch's own rewrite, in many small ops, of an LSTM or of attention."""
    return any(cls.__module__.startswith("torch.ao.nn.quantizable") for cls in type(module).__mro__)


def opaque_kinds(module: nn.Module) -> tuple[str, ...] | None:
    """The kinds of a module whose inner ops would mislead, so that it is always one op."""
    if derives_from(module, "FakeQuantizeBase"):
        return ("quantize",) if module.fake_quant_enabled[0] else ("identity",)  # type: ignore[index]
    if derives_from(module, "ObserverBase"):
        return ("identity",)
    if derives_from(module, "_ConvBnNd", "LinearBn1d") and hasattr(module, "weight_fake_quant"):
        base = "linear" if isinstance(module, nn.Linear) else "conv"
        return (base, "relu") if "ReLU" in class_name(module) else (base,)
    return kinds_of_module(module)


def whole_kind(module: nn.Module) -> str:
    """The kind of a module that is taken as one op."""
    name = class_name(module).lower()
    return "attention" if name == "multiheadattention" else name

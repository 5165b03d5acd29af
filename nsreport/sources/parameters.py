"""What a model can be called with, as far as its signature says."""

import inspect
from dataclasses import dataclass

import torch


@dataclass(frozen=True)
class Parameters:
    positional: tuple[str, ...] = ()
    named: frozenset[str] = frozenset()
    required: frozenset[str] = frozenset()
    more_positional: bool = True
    more_named: bool = True

    @property
    def least_positional(self) -> int:
        return len(self.required.intersection(self.positional))

    def accepts(self, name: str) -> bool:
        return self.more_named or name in self.named


def read_parameters(model: object) -> Parameters:
    """A model whose signature cannot be read accepts anything."""
    model = getattr(model, "_orig_mod", model)
    if isinstance(model, torch.nn.DataParallel):
        model = model.module
    function = getattr(model, "forward", None) if isinstance(model, torch.nn.Module) else model
    if schema := getattr(function, "schema", None):  # TorchScript
        arguments = [argument for argument in schema.arguments if argument.name != "self"]
        names = tuple(argument.name for argument in arguments)
        required = frozenset(argument.name for argument in arguments if not argument.has_default_value())
        return Parameters(names, frozenset(names), required, more_positional=False, more_named=False)
    if not callable(function):
        return Parameters()
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return Parameters()
    single = [p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    return Parameters(
        positional=tuple(p.name for p in single if p.kind != p.KEYWORD_ONLY),
        named=frozenset(p.name for p in single),
        required=frozenset(p.name for p in single if p.default is p.empty),
        more_positional=any(p.kind == p.VAR_POSITIONAL for p in parameters),
        more_named=any(p.kind == p.VAR_KEYWORD for p in parameters),
    )

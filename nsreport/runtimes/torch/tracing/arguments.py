"""Binds a call's arguments to their names, through its schema or its signature."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import torch

from nsreport.graph.kinds import function_name
from nsreport.graph.nests import tensors_in


@dataclass(frozen=True)
class Signature:
    names: tuple[str, ...]
    defaults: Mapping[str, object]
    returns: str


def bind(
    function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
) -> tuple[dict[str, Any], str]:
    """The arguments by name, those given first and in their order, and the declared result type."""
    if inspect.ismethod(function):  # a module's forward: a cache would keep the module alive
        signature = _from_python(function)
    else:
        signature = _signature(function, tuple(bool(tensors_in(arg)) for arg in args), tuple(kwargs))
    names = [*signature.names, *(f"arg{i}" for i in range(len(signature.names), len(args)))]
    bound = dict(zip(names, args, strict=False)) | dict(kwargs)
    return bound | {name: value for name, value in signature.defaults.items() if name not in bound}, (
        signature.returns
    )


@lru_cache(maxsize=4096)
def _signature(
    function: Callable[..., Any], are_tensors: tuple[bool, ...], keywords: tuple[str, ...]
) -> Signature:
    fitting = [schema for schema in _schemas(function) if _fits(schema, are_tensors, keywords)]
    if inspect.isfunction(function):
        declared = _from_python(function)
        if declared.names or not fitting:
            return declared
    if not fitting:
        return Signature(("input",), {}, "")
    arguments = fitting[0].arguments
    return Signature(
        tuple("input" if a.name == "self" else a.name for a in arguments if not a.kwarg_only),
        {a.name: a.default_value for a in arguments if a.has_default_value()},
        ", ".join(str(result.type) for result in fitting[0].returns),
    )


def _schemas(function: Any) -> list[Any]:
    if hasattr(function, "_schema"):
        return [function._schema]
    name = function_name(function)
    qualified = name.replace(".", "::") if "." in name else f"aten::{name}"
    return list(torch._C._jit_get_schemas_for_operator(qualified)) if name.isascii() else []


def _fits(schema: Any, are_tensors: tuple[bool, ...], keywords: tuple[str, ...]) -> bool:
    positional = [argument for argument in schema.arguments if not argument.kwarg_only]
    rest = schema.arguments[len(are_tensors) :]
    return (
        len(are_tensors) <= len(positional)
        and all(argument.has_default_value() or argument.name in keywords for argument in rest)
        and all(
            # torch turns a one-element tensor into a scale or a zero point.
            str(argument.type).removeprefix("List[").startswith(("Tensor", "Optional", "float", "int"))
            for argument, is_tensor in zip(positional, are_tensors, strict=False)
            if is_tensor
        )
    )


def _from_python(function: Callable[..., Any]) -> Signature:
    try:
        signature = inspect.signature(function)
    except (TypeError, ValueError):
        return Signature((), {}, "")
    parameters = signature.parameters.values()
    returns = signature.return_annotation
    return Signature(
        tuple(p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)),
        {p.name: p.default for p in parameters if p.default is not p.empty},
        "" if returns is signature.empty else getattr(returns, "__name__", str(returns)),
    )

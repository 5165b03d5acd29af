"""`torch.compile`: whether a model uses it, and turning it off and on."""

import inspect
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext, suppress
from typing import Any

import torch
from torch import nn


def compilation(*, is_on: bool) -> AbstractContextManager[Any]:
    if "torch._dynamo" not in sys.modules:
        return nullcontext()
    if stance := getattr(torch.compiler, "set_stance", None):
        return stance("default" if is_on else "force_eager")  # type: ignore[no-any-return]
    return _frame_hook(is_on=is_on)


def _frame_hook(*, is_on: bool) -> AbstractContextManager[Any]:
    """For torch 2.5. Code that has once run under its `config.disable` is never compiled afterwards."""
    from unittest.mock import patch

    from torch._C._dynamo.eval_frame import set_eval_frame

    return patch(
        "torch._dynamo.eval_frame._maybe_set_eval_frame", lambda hook: set_eval_frame(hook if is_on else None)
    )


def is_compiled(model: object, modules: list[nn.Module]) -> bool:
    """Whether the model, one of its `modules`, or a function that either names is compiled."""
    if "torch._dynamo" not in sys.modules:
        return False
    found = [model, *_named_by(model)]
    for module in modules:
        forward = inspect.getattr_static(type(module), "forward")  # TorchScript's raises when it is read
        found += [*vars(module).values(), forward, *_named_by(forward)]
    return any(
        inspect.isfunction(each)
        and hasattr(each, "_torchdynamo_orig_callable")
        and not getattr(each, "_torchdynamo_disable", False)
        for each in found
    )


def _named_by(function: object) -> Iterator[object]:
    function = getattr(function, "__func__", function)
    if inspect.isfunction(function):
        yield function
        yield from (function.__globals__.get(name) for name in function.__code__.co_names)
        for cell in function.__closure__ or ():
            with suppress(ValueError):  # not assigned yet
                yield cell.cell_contents

"""Ops that choose indices, such as a mixture of experts' top-k."""

from typing import Any

from torch import Tensor

from nsreport.graph.calls import Call
from nsreport.graph.nests import tensors_in
from nsreport.runtimes.torch.tracing.arguments import bind


def choices_of(result: Any) -> Tensor:
    return tensors_in(result)[-1]


def pinned(call: Call, result: Any, choices: Tensor) -> Any:
    """The op's result, had it made these choices."""
    if choices.shape != choices_of(result).shape:
        return result
    if isinstance(result, Tensor):
        return choices.clone()
    arguments, _ = bind(call.function, call.args, call.kwargs)
    scores, axis = tensors_in(call.args)[0], arguments.get("dim", -1)
    if choices.numel() and int(choices.max()) >= scores.shape[axis]:
        return result
    if choices.ndim < scores.ndim:
        return type(result)((scores.gather(axis, choices.unsqueeze(axis)).squeeze(axis), choices.clone()))
    return type(result)((scores.gather(axis, choices), choices.clone()))

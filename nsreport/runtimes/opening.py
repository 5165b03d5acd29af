"""Opens a runner for a model."""

from collections.abc import Callable, Sequence
from pkgutil import resolve_name

import torch
from torch import Tensor, nn

from nsreport.config.options import MeasuringOptions
from nsreport.graph.nests import named_tensors
from nsreport.inputs.batch import Batch
from nsreport.inputs.parameters import Parameters, read_parameters
from nsreport.runtimes.interface import SHIPPED, Runner
from nsreport.runtimes.llamacpp.file import gguf_file_of
from nsreport.runtimes.llamacpp.runner import LlamaCppRunner
from nsreport.runtimes.runtime import Exported, Model
from nsreport.runtimes.torch.runner import TorchRunner
from nsreport.runtimes.torch.state.keeper import modules_in, owners_of_state
from nsreport.runtimes.torch.wide_runner import WideRunner

_HALF = (torch.float16, torch.bfloat16)


def runner_for(
    model: Model, role: str, options: MeasuringOptions, parameters: Parameters | None = None
) -> Runner:
    """Whether a callable has layers shows only when it is traced. Without any, it is just run plain."""
    if isinstance(model, Exported):
        runner_class: Callable[..., Runner] = resolve_name(model.runtime.runner)
        return runner_class(model, role, parameters or Parameters())
    runner = TorchRunner(model, role, options.seed, options.skip)
    # A reference is stepped through, which only PyTorch can do with a GGUF file's weights.
    if (file := gguf_file_of(model)) and role != "reference" and not options.gguf_weights_only:
        return LlamaCppRunner(runner, file, parameters or Parameters(), options.gguf_cache)
    return runner


def reference_runner(
    reference: Model,
    candidates: Sequence[Model],
    shipped: Model | None,
    first: Batch,
    options: MeasuringOptions,
) -> Runner:
    """In float32, unless the first of `candidates` and `shipped` have its half precision.

    A half-precision reference rounds after every op. A candidate of its dtype rounds alike, but any other
    would be charged with that rounding, which can exceed the error of int8.
    """
    tensors = _tensors_of(reference)
    halves = [tensor for tensor in tensors if tensor.dtype in _HALF]
    # A quantized model keeps its dtype in places that only its library knows.
    is_float = all(
        type(each) is Tensor or (type(each) is nn.Parameter and each.is_floating_point()) for each in tensors
    )
    if isinstance(reference, Exported) or not is_float or len({each.dtype for each in halves}) != 1:
        return runner_for(reference, "reference", options)

    def rounds_alike(model: Model, role: str) -> bool:
        held = [each for each in _tensors_of(model) if each.is_floating_point()]
        if not held:  # only its results can tell
            with runner_for(model, role, options, read_parameters(reference)) as runner:
                held = [tensor for _, tensor in named_tensors(runner.start(first))]
        return any(each.dtype == halves[0].dtype for each in held)

    others = [model for model in (*candidates, shipped) if model is not None]
    is_shared = not set(map(id, halves)).isdisjoint(id(each) for m in others for each in _tensors_of(m))
    deciding = [(candidates[0], "candidate"), *([] if shipped is None else [(shipped, SHIPPED)])]
    if is_shared or all(rounds_alike(model, role) for model, role in deciding):
        return runner_for(reference, "reference", options)
    return WideRunner(reference, halves, options.seed, options.skip)


def shows_weights(model: Model) -> bool:
    """A function or a module that only calls another runtime does not."""
    return isinstance(model, Exported) or any(
        each.state_dict() for each in modules_in(owners_of_state(model))
    )


def _tensors_of(model: Model) -> list[Tensor]:
    """Its modules' parameters, buffers and other tensors, once each."""
    modules = [] if isinstance(model, Exported) else modules_in(owners_of_state(model))
    groups = ((*each.parameters(False), *each.buffers(False), *vars(each).values()) for each in modules)
    return list({id(each): each for group in groups for each in group if isinstance(each, Tensor)}.values())

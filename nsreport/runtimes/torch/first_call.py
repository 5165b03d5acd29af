"""The first plain call of a model: how it must be called, and whether watching it changes it."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from nsreport.errors import (
    first_line,
    is_from_the_model,
    is_out_of_memory,
)
from nsreport.graph.calls import Listener
from nsreport.graph.differences import compare
from nsreport.graph.nests import named_tensors, tensors_in
from nsreport.graph.tensors import is_real, real_values, type_of
from nsreport.inputs.batch import Batch
from nsreport.report.sums import SAME_RESULT_DB, figure_db
from nsreport.runtimes.rejection import explaining_rejection
from nsreport.runtimes.torch.model import TorchModel
from nsreport.runtimes.torch.tracing.interceptor import run_pass, without_fast_path

_FEW_VALUES = 2**18

_Call = Callable[[Batch], Any]


def first_call(subject: TorchModel, batch: Batch, call: _Call) -> tuple[Any, str | None]:
    """A plain call's result, and a doubt if it works only as nsreport calls it. Settles how it is called."""
    with explaining_rejection(subject.role, batch, 0):
        traced = None if subject.scopes else _find_modules(subject, batch)
        try:
            plain = _call_finding_needs(subject, batch, call)
        except Exception as error:
            if not _is_rejection(error):
                raise
            doubt = (
                f"A plain call of the {subject.role} crashes ({type(error).__name__}: {first_line(error)}). "
                "It runs only with `torch.backends.mha.set_fastpath_enabled(False)`, and was measured so."
            )
        else:
            subject.first_values = few_values(plain)
            # State out of our reach may show only against the very first call.
            return plain, differs_from_plain(subject, traced)
        subject.takes_fast_path = False
        with without_fast_path():
            return _call_finding_needs(subject, batch, call), doubt


def _is_rejection(error: Exception) -> bool:
    """Whether the model might take the batch if it were called in another way."""
    return is_from_the_model(error) and not is_out_of_memory(error)


def _find_modules(subject: TorchModel, batch: Batch) -> Any:
    """A plain function's modules must be settled before anything else calls them. Gives its result."""
    try:
        return run_pass(subject, batch, Listener(), {})[0]
    except Exception:  # the calls that follow report it
        return None


def _call_finding_needs(subject: TorchModel, batch: Batch, call: _Call) -> Any:
    try:
        return _call_casting_inputs(subject, batch, call)
    except RuntimeError as error:
        if subject.needs_grad or not _lacks_autograd(error):
            raise
    subject.needs_grad = True
    return _call_casting_inputs(subject, batch, call)


def _lacks_autograd(error: Exception) -> bool:
    return "not require grad" in str(error) or "requires_grad=False" in str(error)


def _call_casting_inputs(subject: TorchModel, batch: Batch, call: _Call) -> Any:
    doubles = any(tensor.dtype == torch.float64 for tensor in tensors_in((batch.args, batch.kwargs)))
    if not subject.needs_cast(batch):
        return call(batch)
    preferred, fallback = (subject.weight_dtype, None) if doubles else (None, subject.weight_dtype)
    try:
        subject.input_dtype = preferred
        return call(batch)
    except RuntimeError as error:
        if not _is_rejection(error) or _lacks_autograd(error):
            raise
        subject.input_dtype = fallback
        return call(batch)


def differs_from_plain(subject: TorchModel, traced: Any) -> str | None:
    if difference := first_difference(subject.first_values, few_values(traced)):
        name, extent = difference
        return (
            f"The {subject.role}'s `{name}` differs between a plain call and a traced one ({extent}): the "
            "model keeps state where nsreport cannot restore it, as in a global or a closure, or takes a "
            "fused path when nothing watches. The figures are the traced call's."
        )
    return None


def few_values(result: Any) -> dict[str, Tensor]:
    """Enough of each output to tell two calls apart, and small enough to keep."""
    kept = {}
    for name, tensor in (each for each in named_tensors(result) if not each[1].is_nested):
        values = real_values(tensor.detach()) if is_real(tensor) else tensor
        stride = values.numel() // _FEW_VALUES + 1
        kept[name] = (values.reshape(-1)[::stride] if stride > 1 else values).clone()
    return kept


def first_difference(left: Any, right: Any) -> tuple[str, str] | None:
    """The first output on which two calls of one model disagree, and by how much."""
    pairs = list(zip(named_tensors(left), named_tensors(right), strict=False))
    # Rounding may flip a label, so labels speak only where there are no scores.
    for (name, first), (_, second) in [pair for pair in pairs if is_real(pair[0][1])] or pairs:
        if type_of(first).shape != type_of(second).shape:
            return name, f"{type_of(first)} and {type_of(second)}"
        figure = figure_db(compare(first, second))
        if figure is not None and figure < SAME_RESULT_DB:
            return name, f"{figure:.1f} dB"
    return None

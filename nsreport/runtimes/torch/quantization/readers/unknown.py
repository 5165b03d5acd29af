"""A tensor subclass that no reader knows. Its values can be found, and its format is not guessed."""

from typing import Any

import torch.nn.functional as F
from torch import Tensor

from nsreport.graph.weights import (
    UNKNOWN,
    Coding,
    StoredWeight,
    bytes_in,
    inner_tensors,
    is_subclass,
    probe_linear,
)


def unknown_weight(tensor: Tensor) -> StoredWeight:
    is_coded = any(not part.is_floating_point() or part.element_size() == 1 for part in inner_tensors(tensor))
    coding = Coding(UNKNOWN) if is_coded else None
    return StoredWeight("", tensor, coding, decode=lambda: decoded(tensor), held=bytes_in(tensor))


def decoded(tensor: Any) -> Tensor:
    """By its own `dequantize`, or else by what a linear layer does with it."""
    if getattr(tensor, "act_pre_scale", None) is None:
        try:
            values: Tensor = tensor.dequantize()
            if not is_subclass(values):
                return values
        except (NotImplementedError, RuntimeError, AttributeError, TypeError):
            pass
    return probe_linear(lambda x: F.linear(x, tensor), tensor.shape[1], tensor.dtype)

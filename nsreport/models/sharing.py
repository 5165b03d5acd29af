"""Notices a factory that alters an earlier model, which would then be compared with itself."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from weakref import WeakValueDictionary

import torch
from torch import nn

from nsreport.errors import SpecError

_models: WeakValueDictionary[str, nn.Module] = WeakValueDictionary()


def remember_model(model: object, spec: str) -> None:
    if isinstance(model, nn.Module):
        _models[spec] = model


@contextmanager
def guarding_earlier_models(spec: str) -> Iterator[None]:
    earlier = [(name, model, _state(model)) for name, model in _models.items()]
    yield
    for name, model, before in earlier:
        if _state(model) != before:
            raise SpecError(
                f"Building `{spec}` changed the model of `{name}` in place, so the two cannot be compared. "
                "Build a new model in each factory, or work on a `copy.deepcopy`."
            )


def _state(model: nn.Module) -> list[object]:
    """Changes when a module or tensor is replaced, cast or written to. Reads no weights."""
    state: list[object] = []
    for name, module in model.named_modules():
        packed = vars(module).get("_packed_params")
        state.append((name, type(module), _Same(packed)))
        for tensor in chain(module.parameters(recurse=False), module.buffers(recurse=False)):
            version = 0 if torch.is_inference(tensor) else tensor._version
            state.append((_Same(tensor), type(tensor), tensor.dtype, version))
    return state


class _Same:
    """Compares by identity, and keeps its object alive so that the identity is not reused."""

    def __init__(self, held: object) -> None:
        self.held = held

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Same) and other.held is self.held

"""Notices a factory that alters an earlier model, which would then be compared with itself."""

from collections.abc import Iterator
from contextlib import contextmanager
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
        if _state(model)[0] != before[0]:
            raise SpecError(
                f"Building `{spec}` changed the model of `{name}` in place, so the two cannot be compared. "
                "Build a new model in each factory, or work on a `copy.deepcopy`."
            )


def _state(model: nn.Module) -> tuple[list[object], list[object]]:
    """What changes when a module or tensor is replaced, cast or written to. Reads no weights.

    The objects come second, and are kept so that their identities are not reused.
    """
    facts, objects = list[object](), list[object]()
    for name, module in model.named_modules():
        tensors = [*module.parameters(recurse=False), *module.buffers(recurse=False)]
        objects += [vars(module).get("_packed_params"), *tensors]
        facts.append((name, type(module)))
        facts += [(type(t), t.dtype, 0 if torch.is_inference(t) else t._version) for t in tensors]
    return [*facts, *map(id, objects)], objects

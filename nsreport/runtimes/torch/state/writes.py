"""Tells of a write to a tensor before it happens, so that only what is written need be copied."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from nsreport.errors import runs_the_model
from nsreport.graph.kinds import function_name
from nsreport.graph.nests import tensors_in

BeforeWrite = Callable[[Tensor], None]

_OPERATORS = "add sub mul div truediv floordiv mod pow and or xor lshift rshift"
_WRITING_METHODS = {"__setitem__", *(f"__i{name}__" for name in _OPERATORS.split())}


def written_by(function: Any, args: Any, kwargs: Any) -> list[Tensor]:
    places = _written_places(function)
    if not places and not kwargs:
        return []
    written = [args[position] if position < len(args) else kwargs.get(name) for position, name in places]
    if kwargs.get("inplace"):
        written.append(args[:1])
    if kwargs.get("max_norm") is not None:  # an embedding renormalizes the rows that it reads
        written.append(args[1:2])
    return tensors_in([written, kwargs.get("out")])


@lru_cache(maxsize=4096)
def _written_places(function: Any) -> tuple[tuple[int, str], ...]:
    """The position and name of each argument that the function writes to."""
    if schema := getattr(function, "_schema", None):
        arguments = enumerate(schema.arguments)
        return tuple((n, a.name) for n, a in arguments if a.alias_info and a.alias_info.is_write)
    name = function_name(function)
    is_in_place = name.endswith("_") and not name.endswith("__") and name != "requires_grad_"
    return ((0, "tensor"),) if is_in_place or name in _WRITING_METHODS else ()


class FunctionWatch(TorchFunctionMode):
    def __init__(self, before_write: BeforeWrite) -> None:
        super().__init__()
        self._before_write = before_write

    @runs_the_model
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        for tensor in written_by(func, args, kwargs or {}):
            self._before_write(tensor)
        return func(*args, **(kwargs or {}))


class DispatchWatch(TorchDispatchMode):
    """Slower, but sees inside TorchScript, and leaves attention its fused path."""

    supports_higher_order_operators = True

    def __init__(self, before_write: BeforeWrite) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._before_write = before_write

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # skipping it would import it, which takes seconds

    @runs_the_model
    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        for tensor in written_by(func, args, kwargs or {}):
            self._before_write(tensor)
        return func(*args, **(kwargs or {}))

"""What some objects hold at one moment, and the way back to it. Weights are not copied."""

import operator
import pickle
import random
from collections.abc import Callable, Container, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from nsreport.graph.tensors import memory_of
from nsreport.runtimes.torch.state import holders

# Small buffers are copied at once, since batch norm and NumPy write to them with no sign of it.
_SMALL_BYTES = 1 << 18
_SMALL_BUDGET_BYTES = 1 << 24


@dataclass(frozen=True, slots=True)
class _Part:
    has_changed: Callable[[], bool]
    put_back: Callable[[], object]


class Snapshot:
    """A large tensor's values are safe only if `save` hears of a write before it happens."""

    def __init__(self, roots: Iterable[Any], written: Container[int] = ()) -> None:
        """`written` has the memory that is known to change, which is copied at once."""
        self.saved: dict[int, _Part] = {}  # by `memory_of`
        self._objects: dict[int, Any] = {}
        self._parts: list[_Part] = []
        self._empty: list[Any] = []  # most containers are a module's empty tables of hooks
        self._unsaved: dict[int, list[Tensor]] = {}
        self._budget_bytes = _SMALL_BUDGET_BYTES
        self.extend(roots, written)

    def extend(self, roots: Iterable[Any], written: Container[int] = ()) -> None:
        with torch._C.DisableTorchFunction():
            for value in holders.reachable(roots, self._objects):
                self._record(value, written)

    def holds(self, value: object) -> bool:
        return id(value) in self._objects

    def save(self, memory: int) -> None:
        """Copies this memory, if it is held and has no copy yet."""
        if tensors := self._unsaved.pop(memory, None):
            self.saved[memory] = _values_part(tensors[0])

    def has_changed(self) -> bool:
        with torch._C.DisableTorchFunction():
            return any(self._empty) or any(p.has_changed() for p in (*self._parts, *self.saved.values()))

    def unsaved_versions(self) -> dict[int, int]:
        """For each memory that has no copy, torch's count of the writes to it."""
        with torch._C.DisableTorchFunction():
            return {memory: sum(map(_version, tensors)) for memory, tensors in self._unsaved.items()}

    def restore(self) -> None:
        with torch._C.DisableTorchFunction():
            for container in filter(None, self._empty):
                container.clear()
            for part in (*self._parts, *self.saved.values()):
                if part.has_changed():
                    part.put_back()

    def _record(self, value: Any, written: Container[int]) -> None:
        if isinstance(value, Tensor):
            self._record_tensor(value, written)
        elif isinstance(value, holders.CONTAINERS):
            if value:
                self._parts.append(_container_part(value))
            else:
                self._empty.append(value)
        elif isinstance(value, np.ndarray):
            if value.flags.writeable and not value.dtype.hasobject and self._affords(value.nbytes):
                self._parts.append(_array_part(value))
        elif isinstance(value, holders.GENERATORS) and not isinstance(value, random.SystemRandom):
            self._parts.append(_generator_part(value))
        if holders.is_open(value) and holders.has_hidden_attributes(value):
            self._parts.append(_hidden_part(value))

    def _record_tensor(self, tensor: Tensor, written: Container[int]) -> None:
        is_wrapper = hasattr(tensor, "__tensor_flatten__")  # its inner tensors are its attributes
        if is_wrapper or tensor.is_meta or tensor.is_nested or nn.parameter.is_lazy(tensor):
            return
        memory, is_dense = memory_of(tensor), tensor.layout == torch.strided
        if is_dense:
            self._parts.append(_header_part(tensor))
        if memory in self.saved:
            return
        self._unsaved.setdefault(memory, []).append(tensor)
        is_buffer = is_dense and not isinstance(tensor, nn.Parameter)
        if memory in written or (is_buffer and self._affords(tensor.untyped_storage().nbytes())):
            self.save(memory)

    def _affords(self, size_bytes: int) -> bool:
        if size_bytes > min(_SMALL_BYTES, self._budget_bytes):
            return False
        self._budget_bytes -= size_bytes
        return True


def _version(tensor: Tensor) -> int:
    return 0 if tensor.is_inference() else tensor._version


def _container_part(container: Any) -> _Part:
    then = holders.contents(container)

    def has_changed() -> bool:
        now = holders.contents(container)
        return len(now) != len(then) or not (all(map(operator.is_, now, then)) or holders.is_same(now, then))

    return _Part(has_changed, partial(holders.refill, container, then))


def _hidden_part(value: Any) -> _Part:
    then = holders.hidden_attributes(value)
    return _Part(
        lambda: not holders.is_same(holders.hidden_attributes(value), then),
        partial(holders.set_hidden_attributes, value, then),
    )


def _array_part(array: Any) -> _Part:
    then = array.copy()
    return _Part(lambda: array.tobytes() != then.tobytes(), partial(np.copyto, array, then))


def _generator_part(generator: Any) -> _Part:
    def as_bytes(state: Any) -> bytes:
        return pickle.dumps(state.numpy() if isinstance(state, Tensor) else state)

    then = holders.generator_state(generator)
    return _Part(
        lambda: as_bytes(holders.generator_state(generator)) != as_bytes(then),
        partial(holders.set_generator_state, generator, then),
    )


def _header_part(tensor: Tensor) -> _Part:
    """Which memory a tensor shows, and its gradient: `.data = `, `resize_` and `backward` change these."""
    alias, is_leaf = tensor.data, tensor.is_leaf
    gradient = tensor.grad if is_leaf else None

    def has_moved() -> bool:
        return (tensor.data_ptr(), tensor.shape) != (alias.data_ptr(), alias.shape)

    def has_changed() -> bool:
        return has_moved() or (is_leaf and (not tensor.is_leaf or tensor.grad is not gradient))

    def put_back() -> None:
        if is_leaf and not tensor.is_leaf and tensor._base is None:
            tensor.detach_()
        if has_moved():
            tensor.data = alias
        if is_leaf:
            tensor.grad = gradient

    return _Part(has_changed, put_back)


def _values_part(tensor: Tensor) -> _Part:
    if tensor.layout != torch.strided:
        copy = tensor.detach().clone()
        versions = [_version(tensor)]

        def put_back_sparse() -> None:
            with torch.no_grad():
                tensor.copy_(copy)
            versions[0] = _version(tensor)

        return _Part(lambda: _version(tensor) != versions[0], put_back_sparse)
    # As bytes, all the views of one memory are saved together, and a NaN equals itself.
    with torch.inference_mode(False):
        live = torch.empty(0, dtype=torch.uint8, device=tensor.device).set_(tensor.untyped_storage())
        then = live.clone()
    return _Part(lambda: not torch.equal(live, then), partial(live.copy_, then))

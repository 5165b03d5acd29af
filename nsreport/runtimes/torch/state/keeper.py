"""A model's state from batch to batch. Between calls the model is as it was found."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from types import FunctionType, MethodType
from typing import Any

import torch
from torch import Tensor, nn

from nsreport.graph.tensors import memory_of
from nsreport.runtimes.torch.state import holders
from nsreport.runtimes.torch.state.snapshot import Snapshot


class State:
    def __init__(self, roots: list[Any]) -> None:
        self.was_changed = False  # by any call so far
        self.changes_at_once = False  # by a call on the first batch
        self.was_lost = False  # a call made a change that cannot be undone
        self.position = 0  # the batch whose starting state calls get
        self._roots = roots
        self._found = self._start = Snapshot(roots)
        self._written: set[int] = set()
        self._calls_change: bool | None = None  # at this position; None before the first

    @property
    def must_replay(self) -> bool:
        """Whether the batch at this position may change the state."""
        return self.was_changed and self._calls_change is not False

    def watch(self, root: Any) -> None:
        """Adds an object that a call is about to use for the first time."""
        if not self._found.holds(root):
            self._roots.append(root)
            for snapshot in self._snapshots():
                snapshot.extend([root])

    def before_write(self, tensor: Tensor) -> None:
        with torch._C.DisableTorchFunction():
            memory = memory_of(tensor)
            for snapshot in self._snapshots():
                snapshot.save(memory)
                if memory in snapshot.saved:
                    self._written.add(memory)

    def is_written(self, tensor: Tensor) -> bool:
        """Whether the model holds this tensor, and calls write to it."""
        return bool(self._written) and self._start.holds(tensor) and memory_of(tensor) in self._written

    def is_rewound(self, value: object) -> bool:
        """Whether going back to an earlier state may overwrite this tensor or container."""
        if not isinstance(value, Tensor):
            return isinstance(value, holders.CONTAINERS) and any(s.holds(value) for s in self._snapshots())
        return any(each.holds(value) or memory_of(value) in each.saved for each in self._snapshots())

    @contextmanager
    def lent(self, *, keep: bool = False) -> Iterator[None]:
        """Puts the model in this position's state for one call. With `keep`, later calls go on from it."""
        start = self._start
        if self.was_changed:
            start.restore()
        versions = start.unsaved_versions()
        has_changed = True  # as a call that raises may leave it
        try:
            yield
            has_changed = start.has_changed()
            self.was_changed |= has_changed
            self.changes_at_once |= has_changed and not self.position
            self._calls_change = has_changed or bool(self._calls_change)
            if keep and has_changed:
                self._start = Snapshot(self._roots, {*self._found.saved, *start.saved})
        finally:
            self.was_lost |= any(versions.get(m, now) != now for m, now in start.unsaved_versions().items())
            if has_changed or start is not self._found:
                self._found.restore()

    def step(self) -> None:
        self.position, self._calls_change = self.position + 1, None

    def rewind(self) -> None:
        self._start, self.position, self._calls_change = self._found, 0, None

    def close(self) -> None:
        self.rewind()
        self._found.restore()

    def _snapshots(self) -> tuple[Snapshot, ...]:
        return (self._found,) if self._start is self._found else (self._found, self._start)


def owners_of_state(model: Any) -> list[Any]:
    """The model itself or, for a function, the modules that it names."""
    if isinstance(model, MethodType):
        return [model.__self__]
    if isinstance(model, partial):
        return [model, *owners_of_state(model.func)]
    if not isinstance(model, FunctionType):
        return [model]
    named = [model.__globals__.get(name) for name in model.__code__.co_names]
    for cell in model.__closure__ or ():
        with suppress(ValueError):  # not assigned yet
            named.append(cell.cell_contents)
    return [value for value in (*named, *(model.__defaults__ or ())) if isinstance(value, nn.Module)]


def modules_in(roots: list[Any]) -> list[nn.Module]:
    return [value for value in holders.reachable(roots, {}) if isinstance(value, nn.Module)]

"""A half-precision reference that runs in float32, and gets its own tensors back afterwards."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from nsreport.errors import InputError
from nsreport.graph.calls import Opaque
from nsreport.graph.tensors import dtype_name, storage_of
from nsreport.graph.trace import Trace
from nsreport.graph.weights import Coding, StoredWeight
from nsreport.inputs.batch import Batch
from nsreport.runtimes.torch.callable import CallableRunner
from nsreport.runtimes.torch.model import TorchModel
from nsreport.runtimes.torch.runner import TorchRunner


class WideRunner(TorchRunner):
    """Its size and its speed stay those of the model as it is stored."""

    def __init__(
        self, model: Callable[..., Any], halves: Sequence[Tensor], seed: int, skip: Sequence[str]
    ) -> None:
        """`halves` are the model's tensors in half precision."""
        super().__init__(model, "reference", seed, skip)
        self._tensors, self._stored = halves, [tensor.data for tensor in halves]
        self._wide = _in_float32(halves)
        self._dtype = dtype_name(halves[0].dtype)

    def __enter__(self) -> "WideRunner":
        self._hold(self._wide)
        try:
            super().__enter__()
        except BaseException:
            self._hold(self._stored)
            raise
        return self

    def __exit__(self, *error: object) -> None:
        try:
            super().__exit__(*error)
        finally:
            self._hold(self._stored)

    def start(self, first: Batch) -> Any:
        try:
            result = super().start(first)
        except InputError:  # its forward may name its dtype, as in `x.half()`
            self._stay_as_stored()
            result = super().start(first)
            note = f"does not run in float32, so its own rounding to {self._dtype} counts as error"
        else:
            note = f"ran in float32, so that its own rounding to {self._dtype} does not count as error"
        self.notes[f"The reference {note}."] = None
        return result

    def trace(self, batch: Batch, index: int, hidden: Opaque, like: Trace | None = None) -> Trace:
        traced, widened = super().trace(batch, index, hidden, like), set(map(storage_of, self._wide))

        def as_stored(weight: StoredWeight) -> StoredWeight:
            is_widened = weight.coding is None and storage_of(weight.tensor) in widened
            return replace(weight, coding=Coding(self._dtype)) if is_widened else weight

        weights = {op: [*map(as_stored, each)] for op, each in traced.weights.items()}
        return replace(traced, weights=weights, is_widened=self._wide is not self._stored)

    def time_plain(self, batch: Batch) -> float:
        self._hold(self._stored)
        try:
            with CallableRunner(self.subject.model, self.role, self.subject.seed) as stored:
                stored.start(batch)
                return stored.time_plain(batch)
        finally:
            self._hold(self._wide)

    def _stay_as_stored(self) -> None:
        self.__exit__()
        self._wide, self.subject = self._stored, TorchModel(self.subject.model, self.role, self.subject.seed)
        self.notes = self.subject.notes
        self.__enter__()

    def _hold(self, values: Sequence[Tensor]) -> None:
        for tensor, value in zip(self._tensors, values, strict=True):
            tensor.data = value


def _in_float32(tensors: Sequence[Tensor]) -> list[Tensor]:
    """Weights that are tied through their `.data` stay tied."""
    widened: dict[object, Tensor] = {}
    places = [(tensor.data_ptr(), tensor.shape, tensor.stride()) for tensor in tensors]
    for place, tensor in dict(zip(places, tensors, strict=True)).items():
        with torch.inference_mode(tensor.is_inference()):  # it must stay of its own kind
            widened[place] = tensor.detach().float()
    return [widened[place] for place in places]

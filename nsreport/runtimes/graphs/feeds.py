"""A batch to a file's inputs: by name or by position, and cast as the file asks."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from nsreport.errors import InputError
from nsreport.graph.nests import tensors_in
from nsreport.inputs.batch import Batch
from nsreport.inputs.parameters import Parameters
from nsreport.runtimes.graphs.decoders import can_be_filled, filled
from nsreport.runtimes.graphs.session import Input
from nsreport.wording import counted, listed


@dataclass(frozen=True)
class _Given:
    name: str
    value: Any
    is_keyword: bool
    position: int | None  # among the batch's tensors


@dataclass(frozen=True)
class Feed:
    arrays: dict[str, Any]
    positions: dict[str, int | None]
    """Which of the batch's tensors each input got."""
    note: str | None


class Feeder:
    def __init__(self, inputs: Sequence[Input], role: str, parameters: Parameters) -> None:
        self._inputs, self._role = {each.name: each for each in inputs}, role
        self._positional, self._is_transformers = parameters.positional, parameters.is_transformers

    def feed(self, batch: Batch, index: int) -> Feed:
        given = self._flat(batch)
        chosen = {each.name: each for each in given if each.name in self._inputs}
        spare = [each for each in given if each.name not in chosen]
        absent = [each for name, each in self._inputs.items() if name not in chosen]
        missing = [each.name for each in absent if not can_be_filled(each, self._is_transformers)]
        # A keyword stands in for another name only where the file's names say nothing at all.
        usable = [each for each in spare if not (each.is_keyword and chosen)]
        if len(usable) > len(missing):  # an export bakes flags and numbers in
            usable = [each for each in usable if isinstance(each.value, Tensor | np.ndarray)]
        if missing and len(usable) != len(missing):
            raise InputError(self._why_unfit(given, missing, len(usable), index))
        if all(each.name in self._positional for each in usable):  # exporters follow the signature
            usable.sort(key=lambda each: self._positional.index(each.name))
        chosen |= dict(zip(missing, usable, strict=False))
        note = None
        if missing and len(usable) > 1 and any(each.is_keyword for each in usable):
            names = listed([each.name for each in usable], 8)
            note = f"The {self._role}'s inputs {listed(missing, 8)} were given {names}, in that order."
        elif not missing and (unread := [each.name for each in spare if each.position is not None]):
            note = f"The {self._role} has no input for {listed(unread, 8)} of the batches."
        arrays = {name: self._array(name, each.value, index) for name, each in chosen.items()}
        arrays |= {each.name: filled(each, arrays) for each in absent if each.name not in chosen}
        return Feed(
            arrays, {name: chosen[name].position if name in chosen else None for name in arrays}, note
        )

    def _flat(self, batch: Batch) -> list[_Given]:
        names = [*self._positional, *(f"argument {n}" for n in range(len(self._positional), len(batch.args)))]
        arguments = [(name, value, False) for name, value in zip(names, batch.args, strict=False)]
        arguments += [(name, value, True) for name, value in batch.kwargs.items()]
        given, count = [], 0
        for name, value, is_keyword in arguments:
            tensors = tensors_in(value)
            keys = list(value) if isinstance(value, dict) and len(value) == len(tensors) else []
            for number, tensor in enumerate(tensors):
                inner = str(keys[number]) if keys else f"{name}.{number}" if len(tensors) > 1 else name
                given.append(_Given(inner, tensor, is_keyword, count + number))
            if not tensors and value is not None:
                given.append(_Given(name, value, is_keyword, None))
            count += len(tensors)
        return given

    def _why_unfit(self, given: list[_Given], missing: list[str], usable: int, index: int) -> str:
        has = f"batch {index} has {listed([each.name for each in given], 8) or 'nothing'}"
        if usable > len(missing):
            return (
                f"The {self._role} takes {counted(len(self._inputs), 'input')}, "
                f"{listed(list(self._inputs), 8)}, and {has}. Give each batch as a dict with those names."
            )
        absent = missing if any(each.is_keyword for each in given) else missing[usable:]
        return (
            f"The {self._role} needs the input {listed(absent, 8)}, and {has}. "
            "Add it to the batches, or export the model without it."
        )

    def _array(self, name: str, value: Any, index: int) -> Any:
        if isinstance(value, Tensor):
            value = value.detach().to_dense()
            value = (value.float() if value.dtype == torch.bfloat16 else value).numpy()
        given, declared = np.asarray(value), self._inputs[name]
        if declared.dtype is None:
            raise InputError(
                f"The {self._role}'s input `{name}` is a sequence or a map, and only tensors can be fed. "
                "Give a function of a batch that runs the session."
            )
        with np.errstate(all="ignore"):
            array = given.astype(declared.dtype, order="C", copy=False)
        if array.dtype.kind in "iub" and array.dtype != given.dtype and not np.array_equal(array, given):
            raise InputError(
                f"The {self._role}'s input `{name}` is {array.dtype}, which cannot hold the {given.dtype} "
                f"values of batch {index}. Check the inputs' order and their preprocessing."
            )
        if (sizes := declared.shape) is not None and not _fits(sizes, array.shape):
            advice = "Give inputs of that shape, or export the model with those axes dynamic."
            if sizes and _fits(sizes[1:], array.shape[1:]) and array.ndim:
                advice = (
                    f"Give batches of {sizes[0]}, with no short last batch, or export the model with a "
                    "dynamic first axis."
                )
            raise InputError(
                f"The {self._role}'s input `{name}` has the fixed shape [{', '.join(map(str, sizes))}], and "
                f"batch {index} gives it {list(array.shape)}. {advice}"
            )
        return array


def _fits(sizes: Sequence[int | str], shape: Sequence[int]) -> bool:
    pairs = zip(sizes, shape, strict=False)
    return len(sizes) == len(shape) and all(isinstance(size, str) or size == got for size, got in pairs)

"""What a metric is called on, and how batches of it are joined, cut and shuffled."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Number
from typing import Any

import numpy as np
import torch
from torch import Tensor

from nsreport.inputs.batch import Batch
from nsreport.measuring.outputs.answers.accuracy import are_next_tokens
from nsreport.measuring.outputs.leaves import fields_of
from nsreport.measuring.outputs.reader import OutputPair


@dataclass(frozen=True)
class Scored:
    size: int
    results: tuple[Any, Any]
    """The reference's and the candidate's."""
    labels: Any
    answers: Any = None
    """The reference's, in the form of labels. They are the labels where the inputs have none."""
    has_labels: bool = True
    are_next_tokens: bool = False

    @classmethod
    def of(cls, results: tuple[Any, Any], batch: Batch, pairs: Sequence[OutputPair]) -> "Scored":
        answers = _answers(pairs, results[0])
        if batch.labels is None:
            return cls(batch.size, results, answers, answers, has_labels=False)
        is_shifted = are_next_tokens(batch.labels, batch.kwargs, None)
        return cls(batch.size, results, batch.labels, answers, are_next_tokens=is_shifted)


class _Unjoinable(Exception):
    pass


def gathered(parts: Sequence[Scored], order: Tensor | None = None) -> Scored | None:
    """These samples as one batch, in this order. None if the batches do not hold like samples."""
    sizes = [part.size for part in parts]
    order = torch.arange(sum(sizes)) if order is None else order
    columns = zip(*((*part.results, part.labels, part.answers) for part in parts), strict=True)
    try:
        *results, labels, answers = (_gather(column, sizes, order) for column in columns)
    except _Unjoinable:
        return None
    if any(each is None for each in (*results, labels)):
        return None
    return replace(
        parts[0], size=len(order), results=(results[0], results[1]), labels=labels, answers=answers
    )


def shuffled(part: Scored, generator: torch.Generator) -> Scored:
    """Each sample gets another's label."""
    labels = _gather([part.labels], [part.size], torch.randperm(part.size, generator=generator))
    return part if labels is None else replace(part, labels=labels)


def _answers(pairs: Sequence[OutputPair], result: Any) -> Any:
    for pair in pairs:
        scores, reading = pair.reference.values.detach(), pair.reading
        is_column = scores.ndim < 2 or scores.shape[reading.axis] == 1
        if reading.role == "multilabel" or (reading.role in ("logits", "probabilities") and is_column):
            return (scores > reading.threshold).long()
        if reading.role in ("logits", "probabilities"):
            return scores.argmax(reading.axis)
    return result


def _gather(values: Sequence[Any], sizes: Sequence[int], order: Tensor) -> Any:
    """None for what is of a whole batch, such as a loss or a cache."""
    first = values[0]
    has_samples = all(_length(value) == size for value, size in zip(values, sizes, strict=True))
    if isinstance(first, Tensor | np.ndarray):
        if not has_samples:
            return None
        if len({value.shape[1:] for value in values}) > 1:
            raise _Unjoinable
        if isinstance(first, np.ndarray):
            return np.concatenate(values)[order.numpy()]
        return torch.cat([each.dequantize() if each.is_quantized else each.to_dense() for each in values])[
            order
        ]
    if has_samples and any(map(_lists_samples, values, sizes)):
        items = [item for value in values for item in value]
        return type(first)(items[index] for index in order.tolist())
    members = [dict(fields_of(v) or (enumerate(v) if isinstance(v, list | tuple) else ())) for v in values]
    if type(first).__name__.endswith("Cache") or any(each.keys() != members[0].keys() for each in members):
        return None
    joined = {key: _gather([each[key] for each in members], sizes, order) for key in members[0]}
    return None if all(each is None for each in joined.values()) else _like(first, joined)


def _length(value: Any) -> int | None:
    is_sized = isinstance(value, list | tuple) or (isinstance(value, Tensor | np.ndarray) and value.ndim)
    return len(value) if is_sized else None


def _lists_samples(items: Sequence[Any], size: int) -> bool:
    """As many outputs as there are samples each have a row for every sample."""
    if isinstance(items, tuple):
        return not hasattr(items, "_fields") and all(isinstance(k, str | Number | Mapping) for k in items)
    return not all(isinstance(item, Tensor | np.ndarray) and _length(item) == size for item in items)


def _like(original: Any, members: dict[Any, Any]) -> Any:
    if isinstance(original, list | tuple):
        kind: Any = type(original)
        return kind(*members.values()) if hasattr(original, "_fields") else kind(members.values())
    made = copy.copy(original)
    for key, member in members.items():
        if isinstance(made, Mapping):
            made[key] = member  # type: ignore[index]
        else:
            object.__setattr__(made, key, member)
    return made

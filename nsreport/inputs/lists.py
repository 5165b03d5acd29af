"""Whether a list of tensors has an item for each sample, or several tensors for the whole batch."""

import re
from dataclasses import dataclass, replace

import torch

from nsreport.errors import InputError
from nsreport.graph.nests import tensors_in
from nsreport.inputs.batch import Batch
from nsreport.inputs.parameters import Parameters

_GREY, _COLOUR = 1, 3
_GUESS = "in the list was read as one image, since its first axis has 3"
_REMEDY = "If that axis counts samples, start with a batch of another size."


@dataclass(frozen=True)
class ListReading:
    """The first batch decides, since a shorter last one may look like either."""

    is_listed: bool
    is_guess: bool = False

    def apply(self, batch: Batch) -> Batch:
        if not self.is_guess:
            return replace(batch, is_listed=self.is_listed)
        lengths = {shape[0] for shape in _item_shapes(batch)}
        if len(lengths) == 1 and lengths.isdisjoint((_GREY, _COLOUR)):
            raise InputError(
                f"lists tensors whose first axis has {lengths.pop()}. In the first batch, each tensor "
                f"{_GUESS}. {_REMEDY}"
            )
        return replace(batch, is_listed=True, notes=(*batch.notes, f"Each tensor {_GUESS}. {_REMEDY}"))


def read_list(first: Batch, parameters: Parameters) -> ListReading:
    shapes = _item_shapes(first)
    lengths = {shape[0] for shape in shapes}
    # Tensors for the whole batch would agree on its size.
    if len(lengths - {1}) > 1:
        return ListReading(is_listed=True)
    if not shapes or len(shapes[0]) != 3:
        return ListReading(is_listed=False)
    named = {**dict(zip(parameters.positional, first.args, strict=False)), **first.kwargs}
    if any(value is first.main_argument and re.search("image|img", name) for name, value in named.items()):
        return ListReading(is_listed=True)
    return ListReading(is_listed=lengths == {_COLOUR}, is_guess=lengths == {_COLOUR})


def _item_shapes(batch: Batch) -> list[torch.Size]:
    """Empty unless the main argument lists tensors that have the same number of axes."""
    items = batch.main_argument
    if not isinstance(items, list | tuple) or not all(map(tensors_in, items)):
        return []
    shapes = [tensors_in(item)[0].shape for item in items]
    return shapes if len({len(shape) for shape in shapes}) == 1 and shapes[0] else []

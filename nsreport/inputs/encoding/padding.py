"""Keeps the padding of texts from changing a model's results."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from operator import itemgetter
from typing import Any

import torch
from torch import Tensor

from nsreport.config.options import InputOptions
from nsreport.graph.nests import map_tensors
from nsreport.inputs.batch import Batch
from nsreport.inputs.cutting import take_rows
from nsreport.inputs.parameters import model_config, read_parameters

_BY_TOKEN = {"input_ids", "attention_mask", "token_type_ids"}
_MOVED = (
    "The batches' padding was moved from the left to the right, since the model would count it as positions. "
    "Batches with `position_ids` stay as they are."
)


def may_move_padding(options: InputOptions, model: object) -> bool:
    """Code that is written for padding on the left may read the last position: a metric, or a `forward`.

    transformers' own models find a text's end by its padding, unless their summary is `last`, as XLNet's is.
    """
    is_built_in = type(model).__module__.startswith("transformers.")
    return is_built_in and not options.metric and getattr(model_config(model), "summary_type", None) != "last"


def needs_padding_moved(options: InputOptions, model: object) -> bool:
    """Whether the user's own batches do. With rotary positions, only the distance between tokens counts."""
    config = model_config(model)
    is_rotary = any(getattr(config, name, None) for name in ("rope_parameters", "rope_theta"))
    return may_move_padding(options, model) and not is_rotary and not read_parameters(model).has_decoder


def padded_on_the_right(batch: Batch) -> Batch:
    """A batch that holds more than tokens and their labels stays as it is."""
    mask = batch.kwargs.get("attention_mask")
    is_plain = not batch.args and batch.kwargs.keys() <= _BY_TOKEN and isinstance(batch.labels, Tensor | None)
    if not is_plain or not isinstance(mask, Tensor) or mask.ndim != 2 or not (mask[:, :1] == 0).any():
        return batch
    leading = ((mask != 0).cumsum(1) == 0).sum(1, keepdim=True)
    order = (torch.arange(mask.shape[1]) + leading) % mask.shape[1]

    def moved(value: Any) -> Any:
        is_by_token = isinstance(value, Tensor) and value.shape == mask.shape
        is_moved = is_by_token and (value is mask or not value.is_floating_point())
        return value.gather(1, order) if is_moved else value

    kwargs = {key: moved(value) for key, value in batch.kwargs.items()}
    return replace(batch, kwargs=kwargs, labels=moved(batch.labels), notes=(*batch.notes, _MOVED))


def without_padding(batch: Batch, lengths: Sequence[int]) -> Iterator[Batch]:
    """The parts of a batch that is padded on the right. Neighbours of one length stay together."""
    start = 0
    for length, texts in groupby(lengths):
        end = start + len(list(texts))
        part = take_rows(batch, slice(start, end))
        args, kwargs = map_tensors(itemgetter((slice(None), slice(length))), (part.args, dict(part.kwargs)))
        yield replace(part, args=args, kwargs=kwargs)
        start = end

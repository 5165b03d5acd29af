"""Splits what the user gives as one batch into the model's arguments and the labels."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import torch

from nsreport.errors import InputError, did_you_mean
from nsreport.inputs.batch import Batch
from nsreport.inputs.cutting import is_text
from nsreport.inputs.files.tables.table import TEXT_COLUMNS, matching
from nsreport.inputs.parameters import Parameters
from nsreport.tasks.task import ANSWER_POSITIONS
from nsreport.wording import listed

_LABEL_NAMES = ("label", "labels")
# What datasets and collators put in a batch beside the model's arguments.
_BOOKKEEPING = {
    *("id", "idx", "index", "example_id", "image_id", "length"),
    *("offset_mapping", "overflow_to_sample_mapping", "special_tokens_mask", "word_ids"),
}
_NAME_COLUMNS = (*TEXT_COLUMNS, "question", "file", "file_name", "filename", "path")


def to_batch(item: object, parameters: Parameters, labels: str) -> Batch:
    """`labels` is the option's value. Errors continue a sentence that starts with the batch's name."""
    if isinstance(item, torch.Tensor):
        batch = Batch((item,))
    elif isinstance(item, Mapping):
        batch = _from_mapping(dict(item), parameters, labels)
    elif isinstance(item, list | tuple):
        batch = _from_sequence(tuple(item), parameters, labels)
    else:
        raise InputError(
            f"is of type `{type(item).__name__}`. "
            "A batch is a tensor, a tuple of arguments or a mapping of keyword arguments."
        )
    if labels == "last" and batch.labels is None:
        raise InputError("has no labels, though `--labels last` is set. Give `(x, y)`, or a key `labels`.")
    if _labels_feed_decoder(batch, parameters):
        return replace(batch, kwargs={**batch.kwargs, "labels": batch.labels})
    return batch


def to_labelled_batch(item: object, labels: object, parameters: Parameters) -> Batch:
    """For what a tokenizer or a preprocessor made, whose labels came beside it."""
    takes_one = len(parameters.named) == 1 and not (parameters.more_positional or parameters.more_named)
    is_one_argument = takes_one and isinstance(item, Mapping | list | tuple) and len(item) > 1
    batch = to_batch((item,) if is_one_argument else item, parameters, "none")
    return replace(batch, labels=_as_labels(labels))


def _labels_feed_decoder(batch: Batch, parameters: Parameters) -> bool:
    """Without `decoder_input_ids`, an encoder-decoder model makes them from the tokens in `labels`."""
    labels = batch.labels
    are_tokens = isinstance(labels, torch.Tensor) and labels.ndim > 1 and not labels.is_floating_point()
    given = {*batch.kwargs, *parameters.positional[: len(batch.args)]}
    is_fed = not given.isdisjoint({"decoder_input_ids", "decoder_inputs_embeds", "labels"})
    return are_tokens and parameters.has_decoder and parameters.accepts("labels") and not is_fed


def is_mask(value: object) -> bool:
    """Whether this is an integer or boolean tensor of zeros and ones."""
    if not isinstance(value, torch.Tensor) or value.is_floating_point() or value.is_quantized:
        return False
    return bool(((value == 0) | (value == 1)).all())


def _from_mapping(entries: dict[str, Any], parameters: Parameters, labels: str) -> Batch:
    if not all(isinstance(key, str) for key in entries):
        raise InputError("has keys that are not strings. A mapping holds the model's keyword arguments.")
    keys = [key for key in _LABEL_NAMES if key in entries and key not in parameters.required]
    if not keys and "y" in entries and len(entries) > 1 and parameters.named and "y" not in parameters.named:
        keys = ["y"]
    if len(keys) > 1 and labels != "none":
        raise InputError("is ambiguous: it has both `label` and `labels`. Keep one.")
    found = _as_labels(entries.pop(keys[0])) if keys and labels != "none" else None
    are_answers = all(key in entries and not parameters.accepts(key) for key in ANSWER_POSITIONS.values())
    if are_answers and found is None and labels != "none":
        found = {key: _as_labels(entries.pop(key)) for key in ANSWER_POSITIONS.values()}
    names, extras = _sample_names(entries), _extra_keys(entries, parameters)
    entries = {key: value for key, value in entries.items() if key not in extras}
    note = f"The model does not take {listed(extras, len(extras))}, which the batches also hold."
    batch = Batch(labels=found, names=names, notes=(note,) if extras else ())
    unknown = [key for key in entries if not parameters.accepts(key)]
    if len(entries) == 1 and unknown:
        return replace(batch, args=tuple(entries.values()))
    if unknown:
        taken = listed(sorted(parameters.named), len(parameters.named)) or "none"
        raise InputError(
            f"has the key `{unknown[0]}`, and the model takes {taken}."
            f"{did_you_mean(unknown[0], parameters.named - entries.keys())} Remove or rename it; labels go "
            "under `labels`. To pass the whole mapping as one argument, give `(mapping,)`."
        )
    return replace(batch, kwargs=entries)


def _extra_keys(entries: Mapping[str, Any], parameters: Parameters) -> list[str]:
    """Text and bookkeeping that the model does not ask for."""
    # A user's `**kwargs` may read them. Those of transformers only pass them on to layers that do not.
    if parameters.more_named and not parameters.is_transformers:
        return []
    unasked = [key for key in entries if key not in parameters.named]
    extras = [key for key in unasked if key in _BOOKKEEPING or is_text(entries[key])]
    return extras if len(extras) < len(entries) else []


def _sample_names(entries: Mapping[str, Any]) -> tuple[str, ...]:
    columns = [key for key, value in entries.items() if is_text(value)]
    return tuple(entries[(matching(columns, _NAME_COLUMNS) or columns)[0]]) if columns else ()


def _from_sequence(items: tuple[Any, ...], parameters: Parameters, labels: str) -> Batch:
    if len(items) == 2 and labels != "none" and _holds_keywords(items[0], parameters):
        inner = _from_mapping(dict(items[0]), parameters, "none")
        return replace(inner, labels=_as_labels(items[1]))
    found = None
    if len(items) > 1 and (labels == "last" or (labels == "auto" and _ends_in_labels(items, parameters))):
        items, found = items[:-1], _as_labels(items[-1])
        if len(items) == 1 and isinstance(items[0], list | tuple) and parameters.least_positional > 1:
            items = tuple(items[0])
    if len(items) > len(parameters.positional) and not parameters.more_positional:
        taken = listed(parameters.positional, len(parameters.positional)) or "none"
        raise InputError(
            f"has {len(items)} arguments, and the model takes {taken}. "
            "Give those, then at most the labels. To pass a list as one argument, give `(list,)`."
        )
    return Batch(items, labels=found)


def _holds_keywords(item: object, parameters: Parameters) -> bool:
    return isinstance(item, Mapping) and not parameters.named.isdisjoint(item)


def _ends_in_labels(items: tuple[Any, ...], parameters: Parameters) -> bool:
    count, last = len(items), items[-1]
    if count <= parameters.least_positional:
        return False
    name = parameters.positional[count - 1] if count <= len(parameters.positional) else None
    if name is None and not parameters.more_positional:
        return count == len(parameters.positional) + 1
    if name in _LABEL_NAMES:
        return True
    if _could_be_labels(_as_labels(last), name):
        role = f"the model's optional `{name}`" if name else "an argument of the model"
        raise InputError(
            f"is ambiguous: its last item could be labels or {role}. "
            "Pass `--labels last` if it is labels, and `--labels none` if it is an argument."
        )
    return False


def _could_be_labels(value: object, parameter: str | None) -> bool:
    """One number a sample, or integers that do not suit the parameter which they would fill."""
    if not isinstance(value, torch.Tensor) or not value.ndim:
        return False
    if value.shape[1:] in ((), (1,)):
        return True
    return not (value.is_floating_point() or is_mask(value) or (parameter or "").endswith("ids"))


def _as_labels(value: Any) -> Any:
    is_numbers = isinstance(value, list | tuple) and all(isinstance(item, int | float) for item in value)
    return torch.tensor(value) if is_numbers else value

"""Labels as they are written, in a table or as folders' names, to what accuracy and metrics take."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from nsreport.errors import InputError, did_you_mean
from nsreport.inputs.files.samples import Samples
from nsreport.inputs.parameters import model_config
from nsreport.wording import counted, listed

# What torch's losses and transformers take for "no label".
_IGNORED = -100
_MISSING = {"", "na", "n/a", "#n/a", "nan", "null"}
_NUMBER = re.compile(r"[-+]?(\d{1,15}([.,]\d*)?|\.\d+)(e(-\d+|\+?0*\d))?", re.IGNORECASE)
_THOUSANDS_OR_DECIMALS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")
_TRUTH_VALUES = {"false": 0, "true": 1}
_MOST_CLASSES_SHOWN = 10


def read_labels(samples: Samples, model: object) -> tuple[torch.Tensor | Sequence[object] | None, list[str]]:
    """The labels, and what was assumed."""
    if samples.labels is None:
        return samples.transcripts or None, []
    if any(isinstance(label, list | dict) for label in samples.labels):
        return _stacked(samples.labels), []
    classes = _model_classes(model)
    written = [_spelling(label, classes) for label in samples.labels]
    places: dict[str, str] = {}
    for name, place in zip(written, samples.places, strict=True):
        if name is not None:
            places.setdefault(name, place)
    if not places:
        return None, ["Every label is empty, so there is no accuracy."]
    numbers, notes = _numbers(places, classes, are_folders=samples.folder is not None)
    if missing := written.count(None):
        notes.append(f"Accuracy leaves out {counted(missing, 'sample')} with no label.")
    if numbers is None:
        return written, notes
    if all(number == int(number) for number in numbers.values()):
        return torch.tensor([_IGNORED if name is None else int(numbers[name]) for name in written]), notes
    return torch.tensor([torch.nan if name is None else numbers[name] for name in written]), notes


def _numbers(
    places: Mapping[str, str], classes: Mapping[str, int], *, are_folders: bool
) -> tuple[Mapping[str, float] | None, list[str]]:
    """The number of each distinct label, or None if nothing tells it, and what was assumed."""
    known = {name: index for name in places if (index := _class_index(name, classes)) is not None}
    if len(known) == len(places):
        return known, [_listing("by the model's `label2id`", known)]
    names = [name for name in places if not _NUMBER.fullmatch(name)]
    if not names:
        numbers = {name: _number(name, place) for name, place in places.items()}
        return numbers, [_listing("by the numbers that name the subfolders", numbers)] if are_folders else []
    if known:
        stray = next(name for name in places if name not in known)
        raise InputError(
            f"{places[stray]} has the label `{stray[:40]}`, and the model's classes are "
            f"{listed([*classes], 8)}.{did_you_mean(stray, classes)} Correct it, or pass `--labels none`."
        )
    if are_folders:
        # A part of the model's classes would be numbered wrongly, and one subfolder is no class at all.
        has_own_names = any(not re.fullmatch(r"LABEL_\d+", name) for name in classes)
        if len(places) > 1 and (not has_own_names or len(places) == max(classes.values()) + 1):
            numbers = {name: index for index, name in enumerate(sorted(places))}
            return numbers, [_listing("in the subfolders' sorted order, which the model must share", numbers)]
    elif all(name.lower() in _TRUTH_VALUES for name in places):
        return {name: _TRUTH_VALUES[name.lower()] for name in places}, []
    elif len(names) < len(places):
        raise InputError(
            f"{places[names[0]]} has the label `{names[0][:40]}`, and other labels are numbers. "
            "Write a number, or leave it empty."
        )
    return None, [
        f"The model has no `config.label2id` that names {listed(sorted(places))}, so there is no accuracy "
        "and a metric gets the names. For accuracy, write class indices in their place."
    ]


def _model_classes(model: object) -> dict[str, int]:
    config = model_config(model)
    # Checkpoints often set `id2label` alone, and leave `label2id` at its default.
    by_index = getattr(config, "id2label", None) or {}
    by_name = getattr(config, "label2id", None) or {}
    pairs = [*((name, index) for index, name in by_index.items()), *by_name.items()]
    return {str(name): int(index) for name, index in pairs}


def _class_index(name: str, classes: Mapping[str, int]) -> int | None:
    if name in classes:
        return classes[name]
    alike = {index for known, index in classes.items() if _plain(known) == _plain(name)}
    return alike.pop() if len(alike) == 1 else None


def _plain(name: str) -> str:
    return re.sub(r"(?<=\d)[.,]0+$", "", name.replace("_", " ").casefold())


def _spelling(label: object, classes: Mapping[str, int]) -> str | None:
    name = "" if label is None else str(label).strip()
    return None if name.lower() in _MISSING and name not in classes else name


def _number(text: str, place: str) -> float:
    if _THOUSANDS_OR_DECIMALS.fullmatch(text):
        raise InputError(
            f"{place} has the ambiguous label `{text}`. "
            f"Write `{text.replace(',', '.')}` or `{text.replace(',', '')}`."
        )
    return float(text.replace(",", "."))


def _listing(how: str, numbers: Mapping[str, float]) -> str:
    ordered = sorted(numbers, key=lambda name: (numbers[name], name))
    shown = ", ".join(f"`{name}` is {numbers[name]:g}" for name in ordered[:_MOST_CLASSES_SHOWN])
    more = len(ordered) - _MOST_CLASSES_SHOWN
    return f"The classes are numbered {how}: {shown}{f', and {more:,} more' if more > 0 else ''}."


def _stacked(labels: Sequence[Any]) -> torch.Tensor | Sequence[object]:
    """Lists of numbers, as for several labels a sample. Anything else goes to the metric as it is."""
    try:
        return torch.tensor(labels)
    except (TypeError, ValueError, RuntimeError):
        return labels

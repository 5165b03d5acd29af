"""The one place that decides what an output means."""

from typing import cast

import torch
from torch import Tensor

from nsreport.errors import ConfigError
from nsreport.measuring.outputs.answers.text import are_texts
from nsreport.measuring.outputs.leaves import Leaf
from nsreport.report.schema import Reading, Role
from nsreport.tasks.task import TEXT, Task

# Above this, a name says nothing of where the classes are: a segmenter has them on its second axis.
_MOST_AXES_FOR_A_NAME = 3


def decide_role(name: str, leaf: Leaf, declared: str | None, model: Task | None) -> Reading:
    """In order: the user's word, the model's class, the reference's values, the output's name."""
    values = leaf.values.detach()
    known = model.role_of(name, values) if model and (name == TEXT or not leaf.is_discrete) else None
    is_named = name.rpartition(".")[2] == "logits" and values.ndim <= _MOST_AXES_FOR_A_NAME
    if declared:
        reading = _as_declared(name, leaf, declared, known[1] if known else None)
    elif known:
        reading = Reading(role=known[0], source="model", axis=known[1])
    elif leaf.texts and are_texts(list(leaf.texts.values())):
        reading = Reading(role="text", source="values")
    elif leaf.is_narrow and _is_signal(values):
        reading = Reading(source="values")
    elif leaf.is_discrete:
        reading = Reading(role="labels", source="values", guessed=not leaf.texts)
    elif found := _by_values(values, is_named):
        reading = Reading(role=found[0], source="values", axis=found[1], guessed=True)
    else:
        reading = Reading(role="logits", source="name", guessed=True) if is_named else Reading()
    is_fraction = reading.role == "probabilities" or (reading.role == "multilabel" and are_fractions(values))
    return reading.replace(threshold=0.5) if is_fraction else reading


def are_fractions(values: Tensor) -> bool:
    return bool(values.numel() and values.min() >= 0 and values.max() <= 1)


def is_one_column(values: Tensor) -> bool:
    return values.ndim < 2 or values.shape[-1] == 1


def _is_signal(values: Tensor) -> bool:
    """Pixels and sound span many levels and change from each value to the next.

    A mask of classes does not.
    """
    if values.ndim < 2 or values.shape[-1] < 2 or not values.numel():
        return False
    return bool(values.max() - values.min() >= 32 and (values.diff() != 0).float().mean() > 0.5)


def _as_declared(name: str, leaf: Leaf, declared: str, models_axis: int | None) -> Reading:
    role, _, given = declared.partition(":")
    axis, axes = int(given) if given else None, leaf.values.ndim
    if leaf.texts and role not in ("labels", "text"):
        raise ConfigError(f"`{name}` holds text, so it cannot be read as `{role}`. Use `text` or `labels`.")
    if role == "text" and not leaf.is_discrete:
        raise ConfigError(
            f"`{name}` cannot be read as `text`. That takes strings, tokens, or logits by sample and frame."
        )
    if axis is not None and not -axes <= axis < axes:
        raise ConfigError(
            f"`--read` gives `{name}` the class axis {axis}, and its shape is {list(leaf.values.shape)}. "
            "Count the axes from 0, or from -1 for the last."
        )
    axis = models_axis if axis is None else axis
    is_unsure = axis is None and role == "logits" and axes > _MOST_AXES_FOR_A_NAME
    return Reading(
        role=cast(Role, role), source="declared", axis=-1 if axis is None else axis, guessed=is_unsure
    )


def _by_values(values: Tensor, is_named_logits: bool) -> tuple[Role, int] | None:
    if not values.numel():
        return None
    low, high = map(float, values.aminmax())
    tolerance = 1e-3 if values.element_size() > 2 else 0.05
    # From 128 on, every bfloat16 is whole, so that tells nothing.
    all_whole_from = 1 / torch.finfo(values.dtype).eps
    may_be_labels = -all_whole_from < low < high < all_whole_from and low.is_integer()
    if may_be_labels and torch.equal(values, values.round()):
        return "labels", -1
    for axis in (-1, 1)[: min(values.ndim - 1, 2)] if values.ndim > 1 else ():
        if values.shape[axis] > 1 and low >= 0 and _is_near(values.float().sum(axis), 1, tolerance):
            return "probabilities", axis
        if values.shape[axis] > 1 and high <= 0 and _is_near(values.float().logsumexp(axis), 0, tolerance):
            return "logits", axis
    is_fraction = is_one_column(values) and low >= 0 and 0 < high <= 1
    return ("probabilities", -1) if is_fraction and not is_named_logits else None


def _is_near(values: Tensor, target: float, tolerance: float) -> bool:
    return bool(((values - target).abs() <= tolerance).all())

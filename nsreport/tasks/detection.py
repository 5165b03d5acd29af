"""Detectors' boxes: as transformers and torchvision return them, or as rows of box, score and class."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from nsreport.errors import ConfigError
from nsreport.report.schema import Role
from nsreport.tasks.task import Task

_MOST_BOXES = 300


class Boxes(NamedTuple):
    """By image and box."""

    corners: Tensor
    scores: Tensor
    classes: Tensor


@dataclass(frozen=True)
class Detector:
    names: list[str]
    """The outputs that have a row for each box."""
    read: Callable[[Mapping[str, Tensor]], Boxes]
    has_queries: bool = False
    """Every image gets as many rows, and most of them hold no object."""


class Detection(Task):
    class_endings = ("ForObjectDetection",)
    batch_size = 1

    def role_of(self, name: str, values: Tensor) -> tuple[Role, int] | None:
        if name == "logits":
            return "logits" if self._has_background(values) else "multilabel", -1
        return ("detections", -1) if name == "pred_boxes" else None

    def is_inner(self, name: str, outputs: Collection[str]) -> bool:
        return name not in ("logits", "pred_boxes")

    def boxes(self, outputs: Mapping[str, Tensor]) -> Boxes:
        """As the model's image processor finds them, in parts of the image's width and height."""
        logits, (centres, sizes) = outputs["logits"].float(), outputs["pred_boxes"].float().split(2, -1)
        corners = torch.cat([centres - sizes / 2, centres + sizes / 2], -1)
        if self._has_background(logits):
            return Boxes(corners, *logits.softmax(-1)[..., :-1].max(-1))
        scores, places = logits.sigmoid().flatten(1).topk(min(_MOST_BOXES, logits[0].numel()))
        classes = logits.shape[-1]
        return Boxes(corners.take_along_dim(places[..., None] // classes, 1), scores, places % classes)

    def _has_background(self, logits: Tensor) -> bool:
        """Only a softmax needs a class for "no object"."""
        return logits.shape[-1] == getattr(self.config, "num_labels", 0) + 1


def find_detector(
    outputs: Mapping[str, Tensor], listed: Collection[str], declared: Collection[str], task: Task | None
) -> Detector | None:
    """`listed` outputs came as an item for each image, and `--read` calls the `declared` ones detections."""
    if isinstance(task, Detection) and {"logits", "pred_boxes"} <= outputs.keys():
        return Detector(["logits", "pred_boxes"], task.boxes, has_queries=True)
    for name, values in outputs.items():
        if values.ndim != 3:
            continue
        start = name[: name.rfind(".") + 1]
        beside = [n for n, v in outputs.items() if n.startswith(start) and v.shape[:2] == values.shape[:2]]
        is_declared = any(each in declared for each in beside)
        scores, classes_name = (
            next((n for n in beside if outputs[n].ndim == 2 and is_of(n, outputs[n])), None)
            for is_of in (_are_scores, _are_classes)
        )
        is_named = name in listed and name.endswith("boxes") and bool(scores or classes_name)
        if values.shape[2] == 4 and (is_named or is_declared):
            return Detector(beside, partial(_from_fields, name, scores, classes_name))
        if values.shape[2] == 6 and (name in declared or _are_rows_of_boxes(values)):
            return Detector([name], partial(_from_rows, name))
    for name in declared:
        raise ConfigError(
            f"`{name}` cannot be read as `detections`: its shape is {list(outputs[name].shape)}. Return for "
            "each image `boxes`, `scores` and `labels`, or rows of x1, y1, x2, y2, score and class."
        )
    return None


def _are_scores(name: str, values: Tensor) -> bool:
    return values.is_floating_point() and not _are_classes(name, values)


def _are_classes(name: str, values: Tensor) -> bool:
    return not values.is_floating_point() or name.endswith(("labels", "classes"))


def _are_rows_of_boxes(rows: Tensor) -> bool:
    corners, scores, classes = _from_rows("", {"": rows})
    is_valid = (corners[..., 2:] >= corners[..., :2]).all() and ((scores >= 0) & (scores <= 1)).all()
    return bool(is_valid and (classes == rows[..., 5]).all() and (scores != scores.round()).any())


def _from_fields(boxes: str, scores: str | None, classes: str | None, outputs: Mapping[str, Tensor]) -> Boxes:
    ones = torch.ones(outputs[boxes].shape[:2])
    found = outputs[scores] if scores else ones, outputs[classes] if classes else ones
    return Boxes(outputs[boxes].float(), found[0].float(), found[1].long())


def _from_rows(name: str, outputs: Mapping[str, Tensor]) -> Boxes:
    rows = outputs[name].float()
    return Boxes(rows[..., :4], rows[..., 4], rows[..., 5].long())

"""What labels add: each model's accuracy, the predictions that flipped, and the user's metric."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from nsreport.errors import SpecError, describe_user_error
from nsreport.measuring.outputs import OutputPair
from nsreport.schema import MOST_FLIPS, Accuracy, Flip, Metric
from nsreport.sources.batch import Batch
from nsreport.sums import coarse
from nsreport.tracing.tensors import map_tensors, real_values

UNFIT_LABELS = "The labels are not one class index for each row of the first output, so there is no accuracy."


def accuracy(output: OutputPair, batch: Batch, index: int) -> Accuracy | None:
    """None if the labels are not class indices for this output. Negative labels are ignored."""
    labels = batch.labels
    if not isinstance(labels, Tensor) or not output.comparable or labels.numel() != len(output.reference):
        return None
    classes = max(output.reference.shape[1], 2)
    if (
        not labels.numel()
        or labels.max() >= classes
        or not torch.equal(labels, labels.long().to(labels.dtype))
    ):
        return None
    labels = labels.long()
    tokens = batch.kwargs.get("input_ids")
    if (
        isinstance(tokens, Tensor)
        and tokens.shape == labels.shape
        and labels.ndim == 2
        and ((labels == tokens) | (labels < 0)).all()
    ):
        # A language model's labels are its inputs: each position predicts the next.
        labels = torch.cat([labels[:, 1:], torch.full_like(labels[:, :1], -1)], 1)
    labels = labels.flatten()
    ours, theirs = _predictions(output.reference), _predictions(output.candidate)
    counted = labels >= 0
    flipped = (counted & (ours != theirs)).nonzero().flatten().tolist()
    rows_per_sample = max(len(labels) // batch.size, 1)
    return Accuracy(
        labelled=int(counted.sum()),
        reference_correct=int((ours == labels).sum()),
        candidate_correct=int((theirs == labels).sum()),
        flipped=len(flipped),
        flips=[
            Flip(
                batch=index,
                index=row // rows_per_sample,
                label=int(labels[row]),
                reference=int(ours[row]),
                candidate=int(theirs[row]),
            )
            for row in flipped[:MOST_FLIPS]
        ],
    )


def _predictions(rows: Tensor) -> Tensor:
    rows = real_values(rows)
    return (rows[:, 0] > 0).long() if rows.shape[1] == 1 else rows.argmax(1)


def score(metric: Callable[..., Any], reference: Any, candidate: Any, batch: Batch) -> Metric:
    name = getattr(metric, "__name__", type(metric).__name__)
    totals = []
    for result in (reference, candidate):
        try:
            value = float(
                metric(map_tensors(lambda t: t.dequantize() if t.is_quantized else t, result), batch.labels)
            )
        except Exception as error:
            raise SpecError(
                f"The metric `{name}` fails:\n{describe_user_error(error)}\n"
                "It is called as metric(output, labels) on each batch, and must return one number."
            ) from error
        if not math.isfinite(value):
            raise SpecError(f"The metric `{name}` returned {value}. It must return a finite number.")
        totals.append(coarse(value * batch.size))
    return Metric(name=name, reference_total=totals[0], candidate_total=totals[1], samples=batch.size)

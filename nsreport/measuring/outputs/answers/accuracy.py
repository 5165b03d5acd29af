"""What the inputs' labels add: each model's accuracy, and the predictions that flipped."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import torch
from torch import Tensor

from nsreport.measuring.outputs.answers.choices import batch_answers
from nsreport.measuring.outputs.chunk import decisions
from nsreport.measuring.outputs.leaves import Leaf, as_leaf
from nsreport.measuring.outputs.reader import OutputPair
from nsreport.measuring.outputs.values import as_rows
from nsreport.report.schema import MOST_FLIPS, Flip, MeasuredAccuracy
from nsreport.tasks.task import ANSWER_POSITIONS, Task

# What segmentation data sets give to a pixel that has no label.
_NO_LABEL = 255


def labels_for(name: str, labels: Any, arguments: Mapping[str, Any]) -> Any:
    """A batch's labels for the output of this name."""
    if name in ANSWER_POSITIONS:
        holder = {**arguments, **(labels if isinstance(labels, Mapping) else {})}
        return holder.get(ANSWER_POSITIONS[name], labels)
    return labels.get(name) if isinstance(labels, Mapping) else labels


def are_next_tokens(labels: Any, arguments: Mapping[str, Any], model: Task | None) -> bool:
    """A language model's labels are its inputs: each position predicts the next."""
    tokens = arguments.get("input_ids")
    if not (isinstance(tokens, Tensor) and isinstance(labels, Tensor) and labels.ndim == 2):
        return False
    if model is not None:
        return model.predicts_next_token
    if tokens.shape != labels.shape or "labels" in arguments or "decoder_input_ids" in arguments:
        return False
    return bool(((labels == tokens) | (labels < 0)).all())


def label_values(batches: Iterable[Any]) -> set[float]:
    """Of each batch's labels, those that could name a class."""
    leaves = filter(None, map(_as_leaf, batches))
    return {value for leaf in leaves for value in leaf.values.unique().tolist() if value >= -1}


def accuracy_of(
    pair: OutputPair, labels: Any, index: int, shifted: bool, all_values: Callable[[], set[float]]
) -> MeasuredAccuracy | None:
    """None if the labels do not fit this output. Negative labels and padded positions do not count.

    Whether -1 is a class shows only in the labels of all batches, which `all_values` reads.
    """
    truth = _as_leaf(labels)
    if truth is None or not pair.is_alike or bool(truth.texts) != bool(pair.reference.texts):
        return None
    reference, candidate, kept, classes = _predictions(pair)
    if not truth.values.numel() or truth.values.numel() != len(reference):
        return None
    given = truth.values if truth.is_discrete else truth.values.nan_to_num(-1)
    wanted = given.long()
    if not torch.equal(wanted.to(given.dtype), given):
        return None
    if (wanted == -1).any():
        values = all_values()
        starts_at_minus_one = classes is not None and classes > 2 and values == set(range(-1, classes - 1))
        if values <= {-1, 1} and classes in (2, None):
            wanted, reference, candidate = (k.masked_fill(k == -1, 0) for k in (wanted, reference, candidate))
        elif starts_at_minus_one or (classes is None and (reference == -1).any()):
            return None
    if classes is not None and classes < _NO_LABEL:
        wanted = wanted.masked_fill(wanted == _NO_LABEL, -1) if wanted.ndim > 2 else wanted
    if classes is not None and wanted.max() >= classes:
        return None
    if shifted and classes is not None:
        wanted = wanted.masked_fill(~kept.reshape(wanted.shape), -1)
        wanted = torch.cat([wanted[:, 1:], torch.full_like(wanted[:, :1], -1)], 1)
    wanted = wanted.flatten()
    counted = kept & (wanted >= 0)
    was_right, is_right = counted & (reference == wanted), counted & (candidate == wanted)
    flipped = (counted & (reference != candidate)).nonzero().flatten().tolist()
    rows_per_sample = max(len(wanted) // pair.batch_size, 1)
    samples = 1 if len(wanted) % pair.batch_size else pair.batch_size
    return MeasuredAccuracy(
        labelled=int(counted.sum()),
        reference_correct=int(was_right.sum()),
        candidate_correct=int(is_right.sum()),
        flipped=len(flipped),
        right_to_wrong=int((was_right & ~is_right).sum()),
        wrong_to_right=int((is_right & ~was_right).sum()),
        batches=[batch_answers(index, samples, counted, counted & ~is_right)],
        flips=[
            Flip(
                batch=index,
                index=row // rows_per_sample,
                label=truth.shown(int(wanted[row])),
                reference=pair.reference.shown(int(reference[row])),
                candidate=pair.candidate.shown(int(candidate[row])),
            )
            for row in flipped[:MOST_FLIPS]
        ],
    )


def _as_leaf(labels: Any) -> Leaf | None:
    return as_leaf(list(labels) if isinstance(labels, tuple) else labels)


def _predictions(pair: OutputPair) -> tuple[Tensor, Tensor, Tensor, int | None]:
    """Both models' predictions, which of them count, and the number of classes, if it is known."""
    kept = torch.tensor(True)
    for mask in (pair.kept, pair.reference.present):
        kept = kept if mask is None else kept & mask
    values = [leaf.values.detach() for leaf in pair.sides]
    if pair.reading.role == "labels":
        reference, candidate = (each.double().nan_to_num(-1).round().long().flatten() for each in values)
        return reference, candidate, kept.expand(values[0].shape).flatten(), None
    rows, kept = [as_rows(pair, each) for each in values], as_rows(pair, kept)
    by_value = kept if kept.any(1).ne(kept.all(1)).any() else None
    reference, candidate = (decisions(pair.reading, each, by_value).flatten() for each in rows)
    is_each = len(reference) == kept.numel()
    return reference, candidate, kept.flatten() if is_each else kept.any(1), 2 if is_each else kept.shape[1]

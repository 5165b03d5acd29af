"""The sums of an output that holds real numbers."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from nsreport.measuring.outputs.answers.choices import choice_sums, decision_sums
from nsreport.measuring.outputs.chunk import Chunk
from nsreport.measuring.outputs.reader import OutputPair
from nsreport.measuring.outputs.slices import Layout, axis_sums, sample_sums
from nsreport.measuring.outputs.tokens.distributions import RowFigures, distribution_sums
from nsreport.measuring.outputs.variation import Sketches
from nsreport.report.schema import AnswerSums, OutputSums, Sums
from nsreport.report.sums import add

# Rows are taken this many values at a time, so that a large vocabulary needs no more memory.
_CHUNK = 1 << 18
CLASS_ROLES = ("logits", "probabilities", "multilabel")


def as_rows(pair: OutputPair, values: Tensor) -> Tensor:
    """With the classes last. One value for each sample is a single column, not one row of classes."""
    values = values.expand(pair.reference.values.shape)
    if values.ndim == 0 or (values.ndim == 1 and pair.per_sample):
        return values.reshape(-1, 1)
    values = values.movedim(_class_axis(pair), -1)
    return values.reshape(-1, max(values.shape[-1], 1))


def value_sums(pair: OutputPair, index: int, layout: Layout) -> OutputSums:
    """`index` is the batch's."""
    if not pair.is_alike:
        reference, candidate = pair.reference.values, pair.candidate.values
        count = int((~candidate.isfinite()).sum()) if reference.isfinite().all() else 0
        return OutputSums(raw=Sums(non_finite=count), unlike_batches=1)
    total = OutputSums(centred=Sums() if pair.reading.role == "logits" else None)
    if not pair.reference.values.numel():
        return total
    height, width = as_rows(pair, torch.zeros(())).shape
    by_row, decided, distributions = (_Filled(height) for _ in range(3))
    by_column, sketches = torch.zeros(4, width, dtype=torch.float64), _sketches(pair, width)
    for chunk in _chunks(pair):
        total = add(total, chunk.sums())
        by_row.add([chunk.moments[0].T, chunk.products.T, chunk.broken])
        by_column += chunk.moments[1]
        if pair.reading.role in CLASS_ROLES or pair.tokens is not None:
            decided.add(chunk.decisions())
        if pair.reading.role == "logits" or pair.tokens is not None:
            distributions.add(chunk.distributions())
        if sketches:
            sketches.add(chunk.reference, chunk.counted)
    moments, products, broken = by_row.tensors
    groups = pair.batch_size if pair.per_sample else 1
    shape, axis = list(pair.reference.values.shape), _class_axis(pair)
    is_column = len(shape) == 0 or (len(shape) == 1 and pair.per_sample)
    rows_shape = shape if is_column else [*shape[:axis], 1, *shape[axis + 1 :]]
    slices = moments.T.reshape(-1, *rows_shape)
    per_sample = pair.per_sample and (is_column or axis > 0)
    axes = [
        axis_sums(
            at,
            by_column if at == axis else slices.movedim(at + 1, 1).reshape(4, size, -1).sum(2),
            layout.pools,
        )
        for at, size in enumerate(shape)
        # The classes of a softmax differ in size by nature, and a rare one's error shows in the whole.
        if size > 1
        and not (at == 0 and per_sample)
        and not (at == axis and pair.reading.role == "probabilities")
    ]
    groups = groups if per_sample else 1
    is_broken = broken.reshape(groups, -1).any(1)
    update: dict[str, object] = {
        "batches": [sample_sums(index, slices.reshape(4, groups, -1).sum(2), per_sample, is_broken)],
        "axes": axes,
        "worst_cosine": _worst_cosine(products.T, groups) if per_sample else None,
    }
    if distributions.tensors:
        update |= distribution_sums(RowFigures(*distributions.tensors), pair.tokens, index)
    if decided.tensors:
        reference, candidate, counted = decided.tensors
        answers = _answer_sums(pair, index, groups, reference, candidate, counted)
        update |= {"rows": int(counted.sum()), "answers": answers}
    if sketches:
        layout.origin = sketches.first() if layout.origin is None else layout.origin
        update["variation"] = sketches.around(layout.origin)
    return total.replace(**update)


class _Filled:
    """Tensors that get a chunk's rows at a time.

    A list of small ones would pin each freed chunk in the heap.
    """

    def __init__(self, height: int) -> None:
        self.tensors: list[Tensor] = []
        self._height, self._done = height, 0

    def add(self, parts: Sequence[Tensor]) -> None:
        self.tensors = self.tensors or [part.new_empty(self._height, *part.shape[1:]) for part in parts]
        for tensor, part in zip(self.tensors, parts, strict=True):
            tensor[self._done : self._done + len(part)] = part
        self._done += len(parts[0])


def _answer_sums(pair: OutputPair, index: int, samples: int, *decided: Tensor) -> AnswerSums:
    if pair.reading.role == "multilabel":
        return decision_sums(index, samples, *decided)
    is_sequence = pair.reference.values.ndim == 3 and _class_axis(pair) == 2
    return choice_sums("token" if is_sequence else "class", index, samples, *decided)


def _sketches(pair: OutputPair, width: int) -> Sketches | None:
    """None where the output is known to be judged by its answers, or has no axis of samples."""
    values, reading = pair.reference.values, pair.reading
    is_known = pair.tokens is not None or (reading.role in CLASS_ROLES and not reading.guessed)
    if is_known or not pair.per_sample or (values.ndim > 1 and _class_axis(pair) == 0):
        return None
    size = values.numel() // len(values)
    if reading.mask or (pair.reference.is_listed and values.ndim > 2):
        size = width if values.ndim > 2 else 1
    return Sketches(values.numel() // size, size)


def gated_error(pair: OutputPair) -> Tensor:
    """The error that the gate counts, in the output's shape."""
    shape = pair.reference.values.shape
    errors = _Filled(len(as_rows(pair, torch.zeros(()))))
    for chunk in _chunks(pair):
        errors.add([chunk.error.float()])
    (error,) = errors.tensors
    if len(shape) < 2:
        return error.reshape(shape)
    axis = _class_axis(pair)
    return error.reshape(pair.reference.values.movedim(axis, -1).shape).movedim(-1, axis)


def _class_axis(pair: OutputPair) -> int:
    return pair.reading.axis % max(pair.reference.values.ndim, 1)


def _chunks(pair: OutputPair) -> Iterator[Chunk]:
    tensors = (pair.reference.values, pair.candidate.values, pair.reference.present, pair.kept)
    reference, candidate, present, kept = (None if t is None else as_rows(pair, t.detach()) for t in tensors)
    assert reference is not None and candidate is not None
    count = max(1, _CHUNK // reference.shape[1])
    # What stands after a sample's last token, or at a padded position, is never scored.
    following = None if pair.tokens is None else pair.tokens.roll(-1, 1).flatten().long()
    following = None if following is None else following.clamp(0, reference.shape[1] - 1)
    for start in range(0, len(reference), count):
        rows = slice(start, start + count)
        beside = (None if each is None else each[rows] for each in (present, kept, following))
        yield Chunk(pair.reading, reference[rows], candidate[rows], *beside)


def _worst_cosine(products: Tensor, samples: int) -> float | None:
    reference, candidate, both = products.reshape(3, samples, -1).sum(2)
    cosines = (both / (reference.sqrt() * candidate.sqrt())).nan_to_num(0)[reference > 0]
    return round(float(cosines.clamp(-1, 1).min()), 7) if len(cosines) else None

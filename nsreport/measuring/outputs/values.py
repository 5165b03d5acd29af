"""The sums of an output that holds real numbers."""

import math
from collections.abc import Iterator

import torch
from torch import Tensor

from nsreport.graph.masks import NEAREST_MASK, is_mask_constant, left_out
from nsreport.measuring.outputs.answers.choices import choice_sums, decision_sums
from nsreport.measuring.outputs.reader import OutputPair
from nsreport.measuring.outputs.slices import Layout, axis_sums, sample_sums
from nsreport.measuring.outputs.tokens.distributions import RowFigures, distribution_sums, row_figures
from nsreport.measuring.outputs.variation import Sketches
from nsreport.report.schema import AnswerSums, OutputSums, Reading, Sums
from nsreport.report.sums import add, coarse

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
        ours, theirs = pair.reference.values, pair.candidate.values
        count = int((~theirs.isfinite()).sum()) if ours.isfinite().all() else 0
        return OutputSums(raw=Sums(non_finite=count), unlike_batches=1)
    total = OutputSums(centred=Sums() if pair.reading.role == "logits" else None)
    if not pair.reference.values.numel():
        return total
    width = as_rows(pair, torch.zeros(())).shape[1]
    by_row, by_column, products = [], torch.zeros(4, width, dtype=torch.float64), []
    is_distribution, distributions = pair.reading.role == "logits" or pair.tokens is not None, []
    has_answers, decided, broken = pair.reading.role in CLASS_ROLES or pair.tokens is not None, [], []
    sketches = _sketches(pair, width)
    for rows in _chunks(pair):
        total = add(total, rows.sums())
        decided += [rows.decisions()] if has_answers else []
        broken.append(rows.broken)
        if sketches:
            sketches.add(rows.reference, rows.counted)
        distributions += [rows.distributions()] if is_distribution else []
        moments = rows.moments()
        by_row.append(torch.stack([moment.sum(1) for moment in moments]))
        for columns, moment in zip(by_column, moments, strict=True):
            columns.add_(moment.sum(0))
        products.append(rows.products)
    groups = pair.batch_size if pair.per_sample else 1
    shape, axis = list(pair.reference.values.shape), _class_axis(pair)
    is_column = len(shape) == 0 or (len(shape) == 1 and pair.per_sample)
    rows_shape = shape if is_column else [*shape[:axis], 1, *shape[axis + 1 :]]
    slices = torch.cat(by_row, 1).reshape(-1, *rows_shape)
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
    is_broken = torch.cat(broken).reshape(groups, -1).any(1)
    update = {
        "batches": [sample_sums(index, slices.reshape(4, groups, -1).sum(2), per_sample, is_broken)],
        "axes": axes,
        "worst_cosine": _worst_cosine(torch.cat(products, 1), groups) if per_sample else None,
        **(distribution_sums(distributions, pair.tokens, index) if is_distribution else {}),
    }
    if has_answers:
        reference, candidate, counted = map(torch.cat, zip(*decided, strict=True))
        answers = _answer_sums(pair, index, groups, reference, candidate, counted)
        update |= {"rows": int(counted.sum()), "answers": answers}
    if sketches:
        layout.origin = sketches.first() if layout.origin is None else layout.origin
        update["variation"] = sketches.around(layout.origin)
    return total.replace(**update)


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
    error, start = torch.empty(as_rows(pair, pair.reference.values).shape), 0
    for rows in _chunks(pair):
        error[start : start + len(rows.error)] = rows.error
        start += len(rows.error)
    if len(shape) < 2:
        return error.reshape(shape)
    axis = _class_axis(pair)
    return error.reshape(pair.reference.values.movedim(axis, -1).shape).movedim(-1, axis)


def _class_axis(pair: OutputPair) -> int:
    return pair.reading.axis % max(pair.reference.values.ndim, 1)


def _chunks(pair: OutputPair) -> Iterator["_Rows"]:
    tensors = (pair.reference.values, pair.candidate.values, pair.reference.present, pair.kept)
    ours, theirs, present, kept = (None if t is None else as_rows(pair, t.detach()) for t in tensors)
    assert ours is not None and theirs is not None
    count = max(1, _CHUNK // ours.shape[1])
    # What stands after a sample's last token, or at a padded position, is never scored.
    following = None if pair.tokens is None else pair.tokens.roll(-1, 1).flatten().long()
    following = None if following is None else following.clamp(0, ours.shape[1] - 1)
    for start in range(0, len(ours), count):
        rows = slice(start, start + count)
        beside = (None if each is None else each[rows] for each in (present, kept, following))
        yield _Rows(pair.reading, ours[rows].double(), theirs[rows].double(), *beside)


def _worst_cosine(products: Tensor, samples: int) -> float | None:
    ours, theirs, both = products.reshape(3, samples, -1).sum(2)
    cosines = (both / (ours.sqrt() * theirs.sqrt())).nan_to_num(0)[ours > 0]
    return round(float(cosines.clamp(-1, 1).min()), 7) if len(cosines) else None


class _Rows:
    """Some rows of both models' output, with zeros where a value does not count."""

    def __init__(
        self,
        reading: Reading,
        ours: Tensor,
        theirs: Tensor,
        present: Tensor | None,
        kept: Tensor | None,
        next_tokens: Tensor | None,
    ) -> None:
        self._reading, self._next_tokens = reading, next_tokens
        self._counted: Tensor | None = None
        self._flaws = Sums()
        self._left_out: dict[str, Sums] = {}
        self.broken = torch.zeros(len(ours), dtype=torch.bool)
        self._shape = ours.shape
        peak = float(torch.stack([*ours.aminmax(), *theirs.aminmax()]).abs().max())
        if present is None and kept is not None and peak < NEAREST_MASK and not kept.any():
            # All of it is padding, so one column of zeros can stand for the whole vocabulary.
            self._left_out["padding"] = _sums(ours, theirs - ours, ours.numel())
            ours = theirs = ours.new_zeros(len(ours), 1)
            self._counted = ours.bool()
            self._next_tokens = None if next_tokens is None else torch.zeros_like(next_tokens)
        elif present is not None or (kept is not None and not kept.all()) or not peak < NEAREST_MASK:
            self._counted = self._sort_out(ours, theirs, present, kept)
            ours, theirs = torch.where(self._counted, ours, 0), torch.where(self._counted, theirs, 0)
        self._ours, self._theirs, self._raw_error = ours, theirs, theirs - ours
        self.signal, self.error = self._centred(ours), self._centred(self._raw_error)
        pairs = ((ours, ours), (theirs, theirs), (ours, theirs))
        self.products = torch.stack([(left * right).sum(1) for left, right in pairs])

    @property
    def reference(self) -> Tensor:
        return self._ours.expand(self._shape)

    @property
    def counted(self) -> Tensor | None:
        return None if self._counted is None else self._counted.expand(self._shape)

    def decisions(self) -> tuple[Tensor, Tensor, Tensor]:
        """Each model's, and which of them count."""
        counted, is_each = self._counted, self._reading.role == "multilabel"
        ours, theirs = (decisions(self._reading, each, counted) for each in (self._ours, self._theirs))
        counted = torch.ones_like(ours, dtype=torch.bool) if counted is None else counted
        shape = self._shape if is_each else ours.shape
        return (
            ours.expand(shape),
            theirs.expand(shape),
            (counted if is_each else counted.any(1, True)).expand(shape),
        )

    def moments(self) -> list[Tensor]:
        """For each value: whether it counts, and its terms of the signal, the error and the fourth powers."""
        squares = self.signal.square()
        counts = torch.ones_like(squares) if self._counted is None else self._counted.double()
        return [counts, squares, self.error.square(), squares.square()]

    def sums(self) -> OutputSums:
        role, counted = self._reading.role, self._counted
        count = self._ours.numel() if counted is None else int(counted.sum())
        raw = add(self._flaws, _sums(self._ours, self._raw_error, count))
        figures: dict[str, object] = {**self._left_out}
        if role == "logits":
            figures["centred"] = add(self._flaws, _sums(self.signal, self.error, count))
        return OutputSums.model_validate(
            {
                "raw": raw,
                "candidate_energy": _energy(self._theirs),
                "max_error": float(self._raw_error.abs().max()),
                **figures,
            }
        )

    def distributions(self) -> RowFigures:
        counted = (
            torch.ones(len(self._ours), dtype=torch.bool) if self._counted is None else self._counted.any(1)
        )
        ours, theirs = self._log_probabilities(self._ours), self._log_probabilities(self._theirs)
        return row_figures(ours, theirs, counted, self._next_tokens)

    def _sort_out(self, ours: Tensor, theirs: Tensor, present: Tensor | None, kept: Tensor | None) -> Tensor:
        """The values that count. Those that padding or a mask leaves out are summed apart."""
        real = torch.ones_like(ours, dtype=torch.bool) if present is None else present
        # Both are at the end of their range, so there is no difference to sum.
        real = real & ~left_out(ours, theirs, False)
        masked = real & left_out(ours, theirs, True) & (theirs <= -NEAREST_MASK)
        if self._reading.role != "logits":
            masked &= is_mask_constant(ours)
        padded = real & ~masked & (False if kept is None else ~kept)
        for kind, where in (("masked", masked & theirs.isfinite()), ("padding", padded)):
            if where.any():
                self._left_out[kind] = _sums_where(ours, theirs, where & ours.isfinite())
        counted = real & ~masked & ~padded
        broken = counted & ours.isfinite() & ~theirs.isfinite()
        self.broken = broken.any(1)
        self._flaws = Sums(
            non_finite=int(broken.sum()),
            incomparable=int((counted & ~ours.isfinite()).any()),
        )
        return counted & ours.isfinite() & theirs.isfinite()

    def _centred(self, values: Tensor) -> Tensor:
        if self._reading.role != "logits" or values.shape[1] == 1:
            return values
        if self._counted is None:
            return values - values.mean(1, keepdim=True)
        means = values.sum(1, keepdim=True) / self._counted.sum(1, keepdim=True).clamp_min(1)
        return (values - means) * self._counted

    def _log_probabilities(self, logits: Tensor) -> Tensor:
        if logits.shape[1] == 1:  # one logit stands for two classes
            return torch.cat([torch.zeros_like(logits), logits], 1).log_softmax(1)
        counted = self._counted
        return (logits if counted is None else logits.masked_fill(~counted, -math.inf)).log_softmax(1)


def decisions(reading: Reading, rows: Tensor, counted: Tensor | None) -> Tensor:
    """A column with each row's class, or with `multilabel` a yes or no for each value."""
    if reading.role == "multilabel" or rows.shape[1] == 1:
        return (rows > reading.threshold).long()
    return (rows if counted is None else rows.masked_fill(~counted, -math.inf)).argmax(1, keepdim=True)


def _sums_where(ours: Tensor, theirs: Tensor, where: Tensor) -> Sums:
    finite = where & theirs.isfinite()
    sums = _sums(ours[finite], theirs[finite] - ours[finite], int(where.sum()))
    return add(sums, Sums(non_finite=int((where & ~finite).sum())))


def _sums(signal: Tensor, error: Tensor, count: int) -> Sums:
    return Sums(signal=_energy(signal), error=_energy(error), count=count)


def _energy(values: Tensor) -> float:
    flat = values.reshape(-1)
    return coarse(float(torch.dot(flat, flat)))

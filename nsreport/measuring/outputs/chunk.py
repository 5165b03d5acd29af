"""Some rows of both models' output: which values count, and what they add to the sums."""

import math
from functools import cached_property

import torch
from torch import Tensor

from nsreport.graph.differences import energy
from nsreport.graph.masks import NEAREST_MASK, is_mask_constant, left_out
from nsreport.graph.tensors import real_values
from nsreport.measuring.outputs.tokens.distributions import RowFigures, row_figures
from nsreport.report.schema import OutputSums, Reading, Sums
from nsreport.report.sums import add, coarse

# So many logits of an ordinary size are summed in float32, which keeps six digits and takes half the time.
_MANY_VALUES, _SMALL_PEAK = 1 << 16, 0.01


class Chunk:
    """It has zeros where a value does not count."""

    def __init__(
        self,
        reading: Reading,
        reference: Tensor,
        candidate: Tensor,
        present: Tensor | None,
        kept: Tensor | None,
        next_tokens: Tensor | None,
    ) -> None:
        self._reading, self._next_tokens, self._shape = reading, next_tokens, reference.shape
        self._counted: Tensor | None = None
        self._flaws = Sums()
        self._left_out: dict[str, Sums] = {}
        self.broken = torch.zeros(len(reference), dtype=torch.bool)
        is_narrow = reading.role == "logits" and reference.numel() >= _MANY_VALUES
        reference, candidate = (real_values(k) if is_narrow else k.double() for k in (reference, candidate))
        peak = float(torch.stack([*reference.aminmax(), *candidate.aminmax()]).abs().max())
        if not _SMALL_PEAK < peak < NEAREST_MASK or reference.dtype != candidate.dtype:
            reference, candidate = reference.double(), candidate.double()
        if present is None and kept is not None and peak < NEAREST_MASK and not kept.any():
            # All of it is padding, so one column of zeros can stand for the whole vocabulary.
            self._left_out["padding"] = _sums(reference, candidate - reference, reference.numel())
            reference = candidate = reference.new_zeros(len(reference), 1)
            self._counted = reference.bool()
            self._next_tokens = None if next_tokens is None else torch.zeros_like(next_tokens)
        elif present is not None or (kept is not None and not kept.all()) or not peak < NEAREST_MASK:
            self._counted = self._sort_out(reference, candidate, present, kept)
            reference, candidate = (torch.where(self._counted, each, 0) for each in (reference, candidate))
        self._reference, self._candidate, self._raw_error = reference, candidate, candidate - reference
        self.error = self._centred(self._raw_error)

    @property
    def reference(self) -> Tensor:
        return self._reference.expand(self._shape)

    @property
    def counted(self) -> Tensor | None:
        return None if self._counted is None else self._counted.expand(self._shape)

    @cached_property
    def products(self) -> Tensor:
        """For each row: the reference with itself, the candidate with itself, and one with the other."""
        reference, candidate = self._reference, self._candidate
        pairs = (reference, reference), (candidate, candidate), (reference, candidate)
        return torch.stack([(left * right).sum(1) for left, right in pairs]).double()

    @cached_property
    def moments(self) -> list[Tensor]:
        """By row and by column: the count, the signal, the error and the signal's fourth powers."""
        squares = self._centred(self._reference).square()
        terms = [squares, self.error.square(), squares.square()]
        found = []
        for axis in (1, 0):
            sums = [term.sum(axis) for term in terms]
            counts = squares.shape[axis] if self._counted is None else self._counted.sum(axis)
            found.append(torch.stack([torch.zeros_like(sums[0]) + counts, *sums]).double())
        return found

    def decisions(self) -> tuple[Tensor, Tensor, Tensor]:
        """Each model's, and which of them count."""
        counted, is_each = self._counted, self._reading.role == "multilabel"
        reference, candidate = self._decided
        counted = torch.ones_like(reference, dtype=torch.bool) if counted is None else counted
        shape = self._shape if is_each else reference.shape
        counted = counted if is_each else counted.any(1, True)
        return reference.expand(shape), candidate.expand(shape), counted.expand(shape)

    def sums(self) -> OutputSums:
        count = self._reference.numel() if self._counted is None else int(self._counted.sum())
        signal, candidate, _ = map(coarse, self.products.sum(1).tolist())
        error = coarse(float(self._raw_error.square().sum()))
        figures: dict[str, object] = {
            "raw": add(self._flaws, Sums(signal=signal, error=error, count=count)),
            "candidate_energy": candidate,
            "max_error": max(abs(float(end)) for end in self._raw_error.aminmax()),
        }
        if self._reading.role == "logits":
            signal, error = map(coarse, self.moments[0][1:3].sum(1).tolist())
            figures["centred"] = add(self._flaws, Sums(signal=signal, error=error, count=count))
        return OutputSums.model_validate(figures | self._left_out)

    def distributions(self) -> RowFigures:
        logits, error, counted = self._reference, self._raw_error, self._counted
        if logits.shape[1] == 1:  # one logit stands for two classes
            logits, error = (torch.cat([torch.zeros_like(each), each], 1) for each in (logits, error))
        elif counted is not None:
            logits = logits.masked_fill(~counted, -math.inf)
        rows = torch.ones(len(logits), dtype=torch.bool) if counted is None else counted.any(1)
        return row_figures(logits, error, rows, torch.cat(self._decided, 1), self._next_tokens)

    @cached_property
    def _decided(self) -> list[Tensor]:
        return [decisions(self._reading, each, self._counted) for each in (self._reference, self._candidate)]

    def _sort_out(
        self, reference: Tensor, candidate: Tensor, present: Tensor | None, kept: Tensor | None
    ) -> Tensor:
        """The values that count. Those that padding or a mask leaves out are summed apart."""
        real = torch.ones_like(reference, dtype=torch.bool) if present is None else present
        # Both are at the end of their range, so there is no difference to sum.
        real = real & ~left_out(reference, candidate, False)
        masked = real & left_out(reference, candidate, True) & (candidate <= -NEAREST_MASK)
        if self._reading.role != "logits":
            masked &= is_mask_constant(reference)
        padded = real & ~masked & (False if kept is None else ~kept)
        for kind, where in (("masked", masked & candidate.isfinite()), ("padding", padded)):
            if where.any():
                self._left_out[kind] = _sums_where(reference, candidate, where & reference.isfinite())
        counted = real & ~masked & ~padded
        broken = counted & reference.isfinite() & ~candidate.isfinite()
        self.broken = broken.any(1)
        self._flaws = Sums(
            non_finite=int(broken.sum()),
            incomparable=int((counted & ~reference.isfinite()).any()),
        )
        return counted & reference.isfinite() & candidate.isfinite()

    def _centred(self, values: Tensor) -> Tensor:
        if self._reading.role != "logits" or values.shape[1] == 1:
            return values
        if self._counted is None:
            return values - values.mean(1, keepdim=True)
        means = values.sum(1, keepdim=True) / self._counted.sum(1, keepdim=True).clamp_min(1)
        return (values - means) * self._counted


def decisions(reading: Reading, rows: Tensor, counted: Tensor | None) -> Tensor:
    """A column with each row's class, or with `multilabel` a yes or no for each value."""
    if reading.role == "multilabel" or rows.shape[1] == 1:
        return (rows > reading.threshold).long()
    rows = real_values(rows if counted is None else rows.masked_fill(~counted, -math.inf))
    return torch.from_numpy(rows.numpy().argmax(1))[:, None]  # torch's own takes ten times as long


def _sums_where(reference: Tensor, candidate: Tensor, where: Tensor) -> Sums:
    finite = where & candidate.isfinite()
    sums = _sums(reference[finite], candidate[finite] - reference[finite], int(where.sum()))
    return add(sums, Sums(non_finite=int((where & ~finite).sum())))


def _sums(signal: Tensor, error: Tensor, count: int) -> Sums:
    return Sums(signal=coarse(energy(signal)), error=coarse(energy(error)), count=count)

"""The figures of the models' outputs: SQNR, and for logits the centred SQNR, agreement and KL."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from nsreport.config import Options
from nsreport.errors import ComparisonError, ConfigError, did_you_mean
from nsreport.measuring.differences import INCOMPARABLE, left_out
from nsreport.schema import BatchSums, OutputSums, Sums
from nsreport.sources.batch import Batch
from nsreport.sums import add, coarse
from nsreport.tracing.tensors import is_real, named_tensors, real_values

# Rows are taken this many values at a time, so that a large vocabulary needs no more memory.
_CHUNK = 1 << 18


@dataclass(frozen=True)
class Counted:
    """An output that counts."""

    name: str
    candidate_name: str
    logits: bool
    maskable: bool


def real_outputs(result: Any) -> dict[str, Tensor]:
    return {name: tensor for name, tensor in named_tensors(result) if is_real(tensor)}


def choose_outputs(reference: Any, candidate: Any, options: Options, maskable: bool) -> list[Counted]:
    ours, theirs = list(real_outputs(reference)), list(real_outputs(candidate))
    if not ours:
        raise ComparisonError(
            "The reference returns no floating-point tensor, so there is nothing to measure. "
            "Return the scores, before any argmax or decoding."
        )
    # An export or a script may return a tuple where the model returned a mapping.
    by_position = not set(ours) & set(theirs) and len(ours) == len(theirs)
    counterparts = dict(zip(ours, theirs, strict=True)) if by_position else {name: name for name in theirs}
    wanted = [
        name for name in ours if not options.outputs or any(_is_within(name, w) for w in options.outputs)
    ]
    for word in options.outputs:
        if not any(_is_within(name, word) for name in ours):
            raise ConfigError(
                f"--output names `{word}`, and the outputs are {_listed(ours)}.{did_you_mean(word, ours)}"
            )
    if missing := [name for name in wanted if name not in counterparts]:
        raise ComparisonError(
            f"The candidate does not return {_listed(missing)}; it returns {_listed(theirs)}. "
            "Return the same outputs from both models, or pick those that count with --output."
        )
    return [
        Counted(
            name, counterparts[name], name.split(".")[-1] == "logits" or (options.logits and not i), maskable
        )
        for i, name in enumerate(wanted)
    ]


def _is_within(name: str, word: str) -> bool:
    return f"{name}.".startswith((f"{word}.", f"output.{word}."))


def _listed(names: Sequence[str]) -> str:
    return ", ".join(f"`{name}`" for name in names[:8]) or "no floating-point tensor"


def padding_mask(output: Tensor, batch: Batch) -> Tensor | None:
    """True at the positions that count, if the batch's `attention_mask` fits the output."""
    holders = (batch.kwargs, *(arg for arg in batch.args if isinstance(arg, Mapping)))
    mask = next((holder["attention_mask"] for holder in holders if "attention_mask" in holder), None)
    fits = isinstance(mask, Tensor) and output.ndim == 3 and mask.shape == output.shape[:2]
    return mask.bool() if fits else None  # type: ignore[union-attr]


class OutputPair:
    """One output of both models on one batch, as rows along the last axis."""

    def __init__(self, counted: Counted, reference: Any, candidate: Any, batch: Batch) -> None:
        self.counted, self._batch = counted, batch
        ours, theirs = (
            real_outputs(reference).get(counted.name),
            real_outputs(candidate).get(counted.candidate_name),
        )
        self.comparable = ours is not None and theirs is not None and ours.shape == theirs.shape
        if ours is None or theirs is None or not self.comparable:
            return
        self.shape = ours.shape
        self._per_sample = ours.ndim > 0 and len(ours) == batch.size and ours.numel() > 0
        # One value for each sample is a single logit, not one row of classes.
        width = 1 if ours.ndim == 0 or (ours.ndim == 1 and self._per_sample) else max(ours.shape[-1], 1)
        self.reference, self.candidate = (t.detach().reshape(-1, width) for t in (ours, theirs))
        mask = padding_mask(ours, batch)
        self._kept = torch.ones(len(self.reference), dtype=torch.bool) if mask is None else mask.flatten()

    def sums(self, index: int) -> OutputSums:
        if not self.comparable:
            return OutputSums(raw=INCOMPARABLE, centred=INCOMPARABLE if self.counted.logits else None)
        total = OutputSums(centred=Sums() if self.counted.logits else None)
        by_row = [torch.zeros(2, 0, dtype=torch.float64)]
        for rows in self._chunks():
            total = add(total, rows.sums())
            by_row.append(torch.stack([values.square().sum(1) for values in rows.gated()]))
        signal, error = (
            torch.cat(by_row, 1).reshape(2, self._batch.size if self._per_sample else 1, -1).sum(2)
        )
        samples = BatchSums(
            batch=index, signal=_short(signal), error=_short(error), per_sample=self._per_sample
        )
        return total.model_copy(update={"batches": [samples]})

    def direction(self) -> Tensor:
        """The error that the gate counts, in the output's shape."""
        direction = torch.empty(self.reference.shape)
        start = 0
        for rows in self._chunks():
            error = rows.gated()[1]
            direction[start : start + len(error)] = error
            start += len(error)
        return direction.reshape(self.shape)

    def _chunks(self) -> Iterator["_Rows"]:
        count = max(1, _CHUNK // self.reference.shape[1])
        if self.reference.numel():
            for parts in zip(
                *(t.split(count) for t in (self.reference, self.candidate, self._kept)), strict=True
            ):
                yield _Rows(self.counted, *parts)


def _short(values: Tensor) -> list[float]:
    return [float(f"{value:.7g}") for value in values.tolist()]


class _Rows:
    def __init__(self, counted: Counted, reference: Tensor, candidate: Tensor, kept: Tensor) -> None:
        self._logits, self._kept = counted.logits, kept
        ours, theirs = real_values(reference).double(), real_values(candidate).double()
        self._counts: Tensor | None = None
        self._non_finite = self._incomparable = 0
        peak = float(torch.stack([*ours.aminmax(), *theirs.aminmax()]).abs().max())
        if not kept.all() or not peak < 1000:
            # A mask that the candidate has lost is an error in the output, so both must have it.
            ignored = left_out(ours, theirs, counted.maskable) & (theirs.abs() >= 1000)
            counts = kept[:, None] & ~ignored
            self._incomparable = int((counts & ~ours.isfinite()).any())
            self._non_finite = int((counts & ours.isfinite() & ~theirs.isfinite()).sum())
            self._counts = counts & ours.isfinite() & theirs.isfinite()
            ours, theirs = torch.where(self._counts, ours, 0), torch.where(self._counts, theirs, 0)
        self._ours, self._theirs, self._error = ours, theirs, theirs - ours
        self._gated: tuple[Tensor, Tensor] | None = None

    def gated(self) -> tuple[Tensor, Tensor]:
        """The reference and the error, each row's mean removed if they are logits."""
        if self._gated is None:
            self._gated = self._centred(self._ours), self._centred(self._error)
        return self._gated

    def sums(self) -> OutputSums:
        sums = OutputSums(
            raw=self._sums(self._ours, self._error),
            candidate_energy=_energy(self._theirs),
            max_error=float(self._error.abs().max()),
        )
        if not self._logits:
            return sums
        ours, theirs = self._log_probabilities(self._ours), self._log_probabilities(self._theirs)
        divergence = (ours.exp() * (ours - theirs).nan_to_num_(0, 0, 0)).sum(1)
        agrees = ours.argmax(1) == theirs.argmax(1)
        figures = {
            "centred": self._sums(*self.gated()),
            "rows": int(self._kept.sum()),
            "agreeing_rows": int(agrees[self._kept].sum()),
            "kl": coarse(max(float(divergence[self._kept].nan_to_num(0).sum()), 0)),
        }
        return sums.model_copy(update=figures)

    def _sums(self, signal: Tensor, error: Tensor) -> Sums:
        return Sums(
            signal=_energy(signal),
            error=_energy(error),
            count=int(self._kept.sum()) * signal.shape[1],
            non_finite=self._non_finite,
            incomparable=self._incomparable,
        )

    def _centred(self, values: Tensor) -> Tensor:
        if not self._logits or values.shape[1] == 1:
            return values
        if self._counts is None:
            return values - values.mean(1, keepdim=True)
        means = values.sum(1, keepdim=True) / self._counts.sum(1, keepdim=True).clamp_min(1)
        return (values - means) * self._counts

    def _log_probabilities(self, logits: Tensor) -> Tensor:
        if logits.shape[1] == 1:  # one logit stands for two classes
            return torch.cat([torch.zeros_like(logits), logits], 1).log_softmax(1)
        return (logits if self._counts is None else logits.masked_fill(~self._counts, -math.inf)).log_softmax(
            1
        )


def _energy(values: Tensor) -> float:
    flat = values.reshape(-1)
    return coarse(float(torch.dot(flat, flat)))

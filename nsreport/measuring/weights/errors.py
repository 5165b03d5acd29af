"""The error of one weight, and what its stored values say of its settings. It reads a few rows at a time."""

import math
import re

import numpy as np
import torch
from torch import Tensor

from nsreport.graph.weights import UNKNOWN, Axis, Coding, StoredWeight, WeightRows
from nsreport.report.schema import Granularity, Quantization, Weight
from nsreport.report.sums import IDENTICAL_DB, sqnr_db

_SHOWN_CHANNELS = 64
# A channel that uses a sixteenth of the range has lost four bits.
_STARVED = 16
# The widest gap between the values of NF4 and FP4, as a part of a block's peak.
_CODEBOOK_STEP = 1 / 3
# Even one bit keeps a cosine of 0.8. Weights that mostly round to zero have a low one, but a slope near 1.
_UNRELATED_COSINE, _UNRELATED_SLOPE = 0.5, 0.3
# Two neighbours are equal once in about 130 times on an 8-bit grid, and once in 800 in bfloat16.
_ON_A_GRID = 1 / 400
_NEIGHBOURS = 32


def compare_weights(
    name: str, reference: StoredWeight, candidate: StoredWeight
) -> tuple[Weight, Quantization | None]:
    same = Weight(
        name=name, sqnr_db=IDENTICAL_DB, worst_channel_sqnr_db=IDENTICAL_DB, shape=list(reference.shape)
    )
    if is_same_weight(reference, candidate):
        return same, _describe(candidate, None)
    sums = _WeightSums(WeightRows(reference), WeightRows(candidate))
    setting = _describe(candidate, sums.level_range)
    signal, error = sum(sums.signals), sum(sums.errors)
    if not math.isfinite(signal + error):
        return same.replace(sqnr_db=None, worst_channel_sqnr_db=None), setting
    if not error:
        return same, setting
    channels = _worst_of_each_run(sums.signals, sums.errors)
    extra: dict[str, object] = {}
    if sums.is_unrelated:
        extra["beyond_rounding"] = 1.0
    elif not (candidate.coding and candidate.coding.is_narrow) and sums.lies_on_a_grid():
        setting = Quantization(dtype=UNKNOWN, granularity="unknown")
    else:
        extra |= {name: round(energy / error, 4) for name, energy in sums.over_a_step().items()}
    if setting and setting.granularity == "per-tensor" and len(channels) > 1 and "int" in setting.dtype:
        extra |= sums.per_channel_alternative(setting.bits or 8)
    figure = same.replace(
        sqnr_db=sqnr_db(signal, error),
        worst_channel_sqnr_db=min(channels),
        channel_sqnr_db=[round(each, 1) for each in channels],
        **extra,
    )
    return figure, setting


def _worst_of_each_run(signals: list[float], errors: list[float]) -> list[float]:
    """The SQNR of the worst in each run of channels. There are as many runs as a report shows."""
    run = -(-len(signals) // _SHOWN_CHANNELS)
    with np.errstate(all="ignore"):
        noise = np.nan_to_num(np.divide(errors, signals), nan=0)
    worst = np.pad(noise, (0, -len(noise) % run)).reshape(-1, run).argmax(1) + np.arange(0, len(noise), run)
    return [sqnr_db(signals[channel], errors[channel]) for channel in worst]


def is_same_weight(reference: StoredWeight, candidate: StoredWeight) -> bool:
    """Told from the stored tensors, with no copy, and for one tensor without reading it."""
    if not reference.is_plain or not candidate.is_plain or reference.layout != candidate.layout:
        return False
    left, right = reference.tensor, candidate.tensor
    if (left.dtype, left.shape) != (right.dtype, right.shape):
        return False
    return (left.data_ptr(), left.stride()) == (right.data_ptr(), right.stride()) or torch.equal(left, right)


def is_only_rounded(reference: StoredWeight, candidate: StoredWeight, most_rows: int) -> bool:
    """Whether each value of some rows is the step of an integer grid that is nearest to the reference's."""
    if not (candidate.coding and candidate.coding.is_uniform):
        return False
    rows, side = slice(0, None, -(-reference.matrix_shape[0] // most_rows)), WeightRows(candidate)
    stored = side.stored(rows)
    error = (side.with_factors(stored, rows) - WeightRows(reference).applied(rows)).abs_()
    return (step := _step(side, stored, rows)) is not None and bool((error <= step * 0.501).all())


class _WeightSums:
    def __init__(self, reference: WeightRows, candidate: WeightRows) -> None:
        self._reference, self._candidate = reference, candidate
        self.signals: list[float] = []
        self.errors: list[float] = []
        self.level_range: tuple[float, float] | None = None
        self._candidate_energy = 0.0
        self._has_steps = True
        self._over_a_step: list[slice] = []
        for rows in reference.chunks():
            self._add(rows)

    def _add(self, rows: slice) -> None:
        stored, reference, candidate, error, step = self._read(rows)
        self.signals += _row_energies(reference)
        self.errors += _row_energies(error)
        self._candidate_energy += sum(_row_energies(candidate))
        if (levels := _levels(self._candidate, stored, rows)) is not None:
            ends = [*map(float, levels.aminmax()), *(self.level_range or ())]
            self.level_range = min(ends), max(ends)
        if step is None:
            self._has_steps = False
        elif error.sub_(step).amax() > 0:
            self._over_a_step.append(rows)

    def _read(self, rows: slice) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor | None]:
        """The candidate as it is stored, both as they are applied, the error's size, and the step."""
        sides = self._reference, self._candidate
        stored = [side.stored(rows) for side in sides]
        reference, candidate = (
            side.with_factors(each, rows) for side, each in zip(sides, stored, strict=True)
        )
        in_reference, in_candidate = (
            _step(side, each, rows) for side, each in zip(sides, stored, strict=True)
        )
        step = None if in_reference is None or in_candidate is None else in_reference + in_candidate
        return stored[1], reference, candidate, (candidate - reference).abs_(), step

    @property
    def is_unrelated(self) -> bool:
        """Whether it is another weight, whatever its step."""
        signal, energy = sum(self.signals), self._candidate_energy
        product = (signal + energy - sum(self.errors)) / 2
        return (
            product < min(_UNRELATED_COSINE * math.sqrt(signal * energy), _UNRELATED_SLOPE * energy) * 0.999
        )

    def over_a_step(self) -> dict[str, float]:
        """The energy of the errors that are larger than a step: those from clipping, and the others."""
        if not self._has_steps:
            return {}
        energy = rest = 0.0
        for rows in self._over_a_step:
            stored, reference, candidate, error, step = self._read(rows)
            assert step is not None
            energy += sum(_row_energies(error.masked_fill_(error <= step, 0)))
            levels = _levels(self._candidate, stored, rows)
            if levels is not None and self.level_range:
                low, high = self.level_range
                slack = (high - low) / 1000
                at_an_end = (levels <= low + slack) | (levels >= high - slack)
                error.masked_fill_(at_an_end & (reference.abs() > candidate.abs()), 0)
            rest += sum(_row_energies(error))
        return {"clipped": energy - rest, "beyond_rounding": rest}

    def lies_on_a_grid(self) -> bool:
        """Whether float weights were rounded before they were stored, which makes neighbours repeat."""
        rows = slice(0, None, len(self.signals) // _SHOWN_CHANNELS + 1)
        reference, candidate = (
            _chance_of_a_repeat(side.stored(rows)) for side in (self._reference, self._candidate)
        )
        return candidate > max(_ON_A_GRID, 3 * reference)

    def per_channel_alternative(self, bits: int) -> dict[str, object]:
        peaks, errors = [], []
        for rows in self._reference.chunks():
            reference = self._reference.applied(rows)
            # The quantizer gets the weight as it is stored, with any factor that was moved into it.
            factor = self._candidate.with_factors(torch.ones(1, 1), rows)
            stored = (reference / factor).nan_to_num_(0, 0, 0)
            peaks.append(_peaks(stored))
            scales = (peaks[-1] / (2 ** max(bits - 1, 1) - 1)).clamp_min(torch.finfo(torch.float32).tiny)
            errors += _row_energies(stored.div_(scales).round_().mul_(scales).mul_(factor).sub_(reference))
        peak = torch.cat(peaks)
        return {
            "starved_channels": int(((peak > 0) & (peak * _STARVED < peak.max())).sum()),
            "per_channel_worst_sqnr_db": min(_worst_of_each_run(self.signals, errors)),
        }


def _chance_of_a_repeat(values: Tensor) -> float:
    """Among neighbours in a row. Pruning repeats zero and clipping the ends, so those count only alone."""
    run = min(_NEIGHBOURS, values.shape[1])
    peaks = _peaks(values)
    inner = values.masked_fill(
        (values == 0) | (values == values.amax(1, True)) | (values == values.amin(1, True)), math.nan
    )
    if run > 8 and peaks.any() and inner.isnan().all():
        return 1
    runs = inner[:, : min(values.shape[1], 16 * run) // run * run].reshape(-1, run)
    counts = runs.isfinite().sum(1)
    repeats = int((runs[:, :, None] == runs[:, None, :]).sum() - counts.sum()) // 2
    return repeats / (int((counts * (counts - 1)).sum()) // 2) if repeats >= 8 else 0


def _row_energies(values: Tensor) -> list[float]:
    norms = torch.linalg.vector_norm(values, dim=1)
    if not 1e-12 < norms.max() < 1e15:  # float32 squares would vanish or overflow
        norms = torch.linalg.vector_norm(values, dim=1, dtype=torch.float64)
    energies: list[float] = norms.double().square().tolist()
    return energies


def _peaks(values: Tensor) -> Tensor:
    return torch.maximum(values.amax(1, keepdim=True), -values.amin(1, keepdim=True))


def _step(side: WeightRows, stored: Tensor, rows: slice) -> Tensor | None:
    """The distance between neighbouring values that the weight can take, as it is applied."""
    coding = side.weight.coding
    if coding is None:
        return _peaks(side.with_factors(stored, rows)) * 1e-5  # folding in another order
    if coding.dtype in ("float16", "bfloat16"):
        limits = torch.finfo(getattr(torch, coding.dtype))
        return side.with_factors((stored.abs() + limits.smallest_normal) * limits.eps, rows).abs()
    if coding.scale is None:
        return None
    step = side.weight.per_element(coding.scale, rows).abs()
    if parts := re.search(r"e(\d)m(\d)", coding.dtype):
        smallest_normal = 2.0 ** (2 - 2 ** (int(parts[1]) - 1))
        step = (stored.abs() + step * smallest_normal) / 2 ** int(parts[2])
    elif not coding.is_uniform:
        step = step * _CODEBOOK_STEP
    return side.with_factors(step, rows).abs()


def _levels(side: WeightRows, stored: Tensor, rows: slice) -> Tensor | None:
    """The stored integers; for other codes, the values without their scale."""
    weight, coding = side.weight, side.weight.coding
    if coding is None or coding.scale is None:
        return None
    if (integers := side.integers(rows)) is not None:
        return integers
    levels = (stored / weight.per_element(coding.scale, rows)).nan_to_num_(0, 0, 0)
    if coding.zero_point is not None:
        levels += weight.per_element(coding.zero_point, rows).nan_to_num(0, 0, 0)
    return levels.round_() if coding.is_uniform else levels


def _describe(weight: StoredWeight, level_range: tuple[float, float] | None) -> Quantization | None:
    coding = weight.coding
    if coding is None:
        return None
    granularity, group_size, axis = _blocks(weight, coding)
    setting = Quantization(
        dtype=coding.dtype,
        granularity=granularity,
        bits=coding.bits,
        symmetric=coding.symmetric,
        group_size=group_size if granularity == "per-group" else None,
        axis=axis,
    )
    if coding.scale is None or level_range is None:
        return setting
    zero_point = torch.zeros(1) if coding.zero_point is None else coding.zero_point.nan_to_num(0, 0, 0)
    bits, (low, high) = coding.bits, level_range
    # Scales that were never set leave levels unused, and that is no choice of fewer bits.
    if coding.is_uniform and not (coding.scale == 1).all():
        span = high - low if zero_point.any() else max(high - low, 2 * max(high, -low) - 1)
        span -= (low, high) == (-64, 64)  # what ONNX Runtime's `reduce_range` calls 7 bits
        bits = min(max(int(span), 1).bit_length(), bits or 32)
    is_centred = not zero_point.any() or (
        "uint" in coding.dtype and bool((zero_point == 2 ** ((bits or 8) - 1)).all())
    )
    return setting.replace(
        bits=bits,
        symmetric=is_centred if coding.symmetric is None else coding.symmetric,
        scale=float(coding.scale.abs().nan_to_num().max()),
        zero_point=int(zero_point) if zero_point.numel() == 1 else None,
    )


def _blocks(weight: StoredWeight, coding: Coding) -> tuple[Granularity, int | None, Axis | None]:
    """How the values that share a scale lie, and how many they are."""
    scale, shape = coding.scale, weight.shape
    if scale is None:
        return (
            coding.granularity(weight.matrix_shape),
            coding.group_size,
            coding.axis if coding.group_size else None,
        )
    if scale.numel() == 1:
        return "per-tensor", None, None
    if weight.layout == "transposed-conv":
        (outputs, inputs), along_outputs = (shape[1], shape[0]), scale.shape[1]
    elif weight.layout == "in-first":
        (outputs, inputs), along_outputs = weight.matrix_shape, scale.numel() // scale.shape[-2]
    else:
        (outputs, inputs), along_outputs = (shape[0], math.prod(shape[1:2])), len(scale)
    along_inputs, size = scale.numel() // along_outputs, weight.count // scale.numel()
    if along_outputs == outputs:
        return "per-channel" if along_inputs == 1 else "per-group", size, "inputs"
    if along_inputs == inputs:
        return "per-channel" if along_outputs == 1 else "per-group", size, "outputs"
    return "per-group", size, None

"""Parts of an output that differ so much in size that one would drown the other's error."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

from nsreport.report.schema import AxisSums, MeasuredOutput, Sums
from nsreport.wording import counted

# Neighbours in size that are this far apart belong to two parts.
_GAP = 8
_FEWEST_VALUES = 8
_SHOWN_RANGES = 3


@dataclass(frozen=True)
class Slices:
    """`axis` is None for the samples."""

    axis: int | None
    indices: tuple[int, ...]
    name: str
    chance_db: float


def chance_db(count: float) -> float:
    """Three standard deviations of the ratio of two sums of so many squared normal errors."""
    return round(3 * 10 / math.log(10) * 2 / math.sqrt(max(count, 1)), 2)


def find_parts(output: MeasuredOutput) -> Iterator[Slices]:
    for axis, sums in _axes(output).items():
        groups = _groups(sums)
        for indices in groups if len(groups) > 1 else ():
            count, signal, fourth = (
                sum(row[i] for i in indices) for row in (sums.count, sums.signal, sums.fourth)
            )
            # Where a few values carry the signal, they carry its error too, and the rest do not count.
            stable = min(count, 3 * signal * (signal / fourth)) if fourth else 0
            if stable >= _FEWEST_VALUES:
                name = _name(output, axis, sums, indices, math.sqrt(signal / count))
                yield Slices(axis, indices, name, chance_db(stable))


def sums_of(output: MeasuredOutput, part: Slices, like: MeasuredOutput) -> Sums | None:
    """None if `output` is not laid out like the output in which the part was found."""
    found, expected = _axes(output).get(part.axis), _axes(like)[part.axis]
    if found is None or (found.stride, len(found.count)) != (expected.stride, len(expected.count)):
        return None
    signal, error = (sum(row[i] for i in part.indices) for row in (found.signal, found.error))
    return Sums(signal=signal, error=error, count=sum(found.count[i] for i in part.indices))


def _axes(output: MeasuredOutput) -> dict[int | None, AxisSums]:
    batches = [batch for batch in output.sums.batches if batch.count]
    rows = {
        name: [value for batch in batches for value in getattr(batch, name)]
        for name in ("count", "signal", "error", "fourth")
    }
    return {**{each.axis: each for each in output.sums.axes}, None: AxisSums(axis=0, stride=1, **rows)}


def _groups(sums: AxisSums) -> list[tuple[int, ...]]:
    """Slices that are all zeros have no size, and stay in the whole."""
    slices = enumerate(zip(sums.signal, sums.count, strict=False))
    groups: list[list[int]] = []
    last = 0.0
    for power, index in sorted((signal / count, i) for i, (signal, count) in slices if signal and count):
        if not groups or power > _GAP**2 * last:
            groups.append([])
        groups[-1].append(index)
        last = power
    return [tuple(sorted(group)) for group in reversed(groups)]


def _name(
    output: MeasuredOutput, axis: int | None, sums: AxisSums, indices: Sequence[int], size: float
) -> str:
    if axis is None:
        per_sample = all(batch.per_sample for batch in output.sums.batches)
        return f"the {counted(len(indices), 'sample' if per_sample else 'batch')} of typical size {size:.2g}"
    if sums.stride != 1:  # pooled, so the indices are not known
        return f"the values of typical size {size:.2g} along axis {axis}"
    runs = [[i for _, i in run] for _, run in groupby(enumerate(indices), lambda each: each[1] - each[0])]
    if len(runs) > _SHOWN_RANGES:
        return f"the {counted(len(indices), 'index')} of typical size {size:.2g} on axis {axis}"
    ranges = ", ".join(f"{run[0]} to {run[-1]}" if run[1:] else str(run[0]) for run in runs)
    return f"{'index' if len(indices) == 1 else 'indices'} {ranges} on axis {axis}"

"""Whether a judged run needs its layers measured, and on which batches."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence

from nsreport.report.schema import Measurement, Output, Reason, Run

_MOST_BATCHES = 8
# A pass over the layers costs by the values that they give. Small models get more batches for this many.
_AFFORDED_VALUES = 2**25


def batches_to_explain(run: Run, reasons: Sequence[Reason]) -> list[int]:
    """Those whose error grew most. None where the run has no question."""
    current, earlier = run.current, [each.measurement for each in run.earlier.values() if each.measurement]
    if current is None or current.is_explained:
        return []
    if run.previous and not any(each.backend == run.backend and _is_a_question(each) for each in reasons):
        return []
    growth = _errors(current)
    if earlier:
        growth.subtract(_errors(earlier[0], current))
    values = sum(math.prod(layer.shape) for layer in current.layers)
    count = min(max(_AFFORDED_VALUES // max(values, 1), 1), _MOST_BATCHES)
    return sorted(range(current.batches), key=lambda index: -growth[index])[:count]


def _is_a_question(reason: Reason) -> bool:
    if reason.figure:
        return reason.figure.kind not in ("size", "quantized")
    return reason.verdict == "fail" or reason.code in ("first-quantization", "no-previous", "accepted")


def _errors(measurement: Measurement, head: Measurement | None = None) -> Counter[int]:
    """By batch, in millionths of each of the head's outputs' whole error."""
    wholes = {
        output.name: sum(error for _, error in _by_batch(output)) for output in (head or measurement).outputs
    }
    errors: Counter[int] = Counter()
    for output in measurement.gated_outputs:
        whole = wholes.get(output.name)
        for index, error in _by_batch(output) if whole else ():
            errors[index] += round(1e6 * error / (whole or 1))
        errors.update({each.batch: 10**9 for each in output.sums.batches if each.non_finite and head is None})
    return errors


def _by_batch(output: Output) -> Iterator[tuple[int, float]]:
    if output.has_sqnr or output.sums.answers is None:
        return ((each.batch, sum(each.error)) for each in output.sums.batches)
    return ((each.batch, sum(each.wrong)) for each in output.sums.answers.batches)

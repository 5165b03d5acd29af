"""Whether a judged run needs its layers measured, and on which batches."""

import math
from collections import defaultdict
from collections.abc import Sequence

from nsreport.report.schema import Output, Reason, Run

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
    growth = defaultdict[int, float](float)
    before = {output.name: output for output in earlier[0].outputs} if earlier else {}
    for output in current.gated_outputs:
        # Relative errors too, or samples with small values could never be chosen.
        for now, was in zip(_errors(output), _errors(before.get(output.name)), strict=True):
            whole = sum(now.values()) or 1
            for index, error in now.items():
                growth[index] += (error - was.get(index, 0)) / whole
        growth |= {each.batch: math.inf for each in output.sums.batches if each.non_finite}
    values = sum(math.prod(layer.shape) for layer in current.layers)
    count = min(max(_AFFORDED_VALUES // max(values, 1), 1), _MOST_BATCHES)
    return sorted(range(current.batches), key=lambda index: -growth[index])[:count]


def _is_a_question(reason: Reason) -> bool:
    if reason.figure:
        return reason.figure.kind not in ("size", "quantized")
    return reason.verdict == "fail" or reason.code in ("first-quantization", "no-previous", "accepted")


def _errors(output: Output | None) -> list[dict[int, float]]:
    """By batch: the squared error, the same against the batch's signal, and the wrong answers."""
    values = output.sums.batches if output else []
    answers = output.sums.answers.batches if output and output.sums.answers else []
    return [
        {each.batch: sum(each.error) for each in values},
        {each.batch: sum(each.error) / (sum(each.signal) or 1) for each in values},
        {each.batch: sum(each.wrong) for each in answers},
    ]

"""Why layers make error. A named cause is finer words for the operand that was measured to make it."""

from collections.abc import Collection

from nsreport.judging.causes import arithmetic, left_float, operands, ranges, scales, weights
from nsreport.judging.causes.suspects import Suspects
from nsreport.report.schema import Finding, Measurement

# A layer that an earlier detector has explained is not accused again by a later one.
_DETECTORS = (
    scales.unset,
    scales.floors,
    ranges.masks,
    arithmetic.constants,
    weights.differing,
    weights.biases,
    arithmetic.saturation,
    ranges.joined,
    ranges.reused,
    weights.per_tensor,
    ranges.clipping,
    ranges.batch_dependent,
    ranges.wide,
)


def find_causes(
    measurement: Measurement, culprits: Collection[str] = (), asked: Collection[str] = ()
) -> list[Finding]:
    """Largest first. Every culprit gets one, and so do those of the `asked` layers that matter."""
    suspects = Suspects(measurement, culprits)
    for detect in _DETECTORS:
        suspects.accuse(detect(suspects))
    arithmetic.optimiser(suspects)
    suspects.accuse(operands.plain(suspects, {*culprits, *asked}), least_part=0)
    found = [*arithmetic.non_finite(measurement), *suspects.found]
    # A float model that computes something else was not meant to be quantized.
    if measurement.flow != "float" or not suspects.found:
        found += left_float.detect(measurement)
    return sorted(found, key=lambda each: (each.cause != "non-finite", -(each.explains or 0)))

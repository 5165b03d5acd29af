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
    weights.clipped,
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
    arithmetic.optimiser(suspects, bool(asked))
    found = list(arithmetic.non_finite(measurement))
    broken = [name for each in found for name in each.layers]
    suspects.accuse(operands.plain(suspects, {*culprits, *asked}.difference(broken)), least_part=0)
    found += suspects.found
    # A float model that computes something else was not meant to be quantized.
    if measurement.flow != "float" or not suspects.found:
        found += left_float.detect(measurement)

    def rank(finding: Finding) -> tuple[bool, bool, float]:
        """An inf or a NaN leads, but for a broken scale that makes it."""
        is_origin = finding.variant == "zero" and not set(broken).isdisjoint(finding.layers)
        return is_origin, finding.cause == "non-finite", finding.explains or 0

    return sorted(found, key=rank, reverse=True)

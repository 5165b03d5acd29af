"""One detector for each cause. They read a finished measurement, and import no torch."""

from nsreport.judging.causes import (
    batch_dependent,
    bias_differs,
    bias_overflow,
    clipping,
    constants_differ,
    left_float,
    non_finite,
    per_tensor_weights,
    reused_observer,
    saturation,
    scale_floor,
    shared_scale,
    uncalibrated,
    unsupported,
    weights_differ,
    wide_range,
)
from nsreport.judging.causes.suspects import Suspects
from nsreport.report.schema import Finding, Measurement

# A layer that an earlier detector has explained is not accused again by a later one.
_DETECTORS = (
    non_finite.detect,
    uncalibrated.detect,
    scale_floor.detect,
    constants_differ.detect,
    weights_differ.detect,
    bias_overflow.detect,
    bias_differs.detect,
    saturation.detect,
    shared_scale.detect,
    reused_observer.detect,
    per_tensor_weights.detect,
    wide_range.masks,
    clipping.detect,
    batch_dependent.detect,
    wide_range.detect,
    left_float.detect,
    unsupported.detect,
)


def find_causes(measurement: Measurement) -> list[Finding]:
    """Ranked by the error that they explain."""
    suspects = Suspects(measurement)
    findings = [finding for detect in _DETECTORS for finding in detect(suspects)]
    return sorted(findings, key=lambda each: (each.cause != "non-finite", -(each.explains or 0)))

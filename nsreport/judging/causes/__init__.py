"""One detector for each cause. They read a finished measurement, and import no torch."""

from nsreport.judging.causes import (
    batch_dependent,
    clipping,
    left_float,
    non_finite,
    per_tensor_weights,
    saturation,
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
    non_finite,
    uncalibrated,
    weights_differ,
    saturation,
    shared_scale,
    per_tensor_weights,
    clipping,
    batch_dependent,
    wide_range,
    left_float,
    unsupported,
)


def find_causes(measurement: Measurement) -> list[Finding]:
    """Ranked by the error that they explain."""
    suspects = Suspects(measurement)
    findings = [finding for detector in _DETECTORS for finding in detector.detect(suspects)]
    return sorted(findings, key=lambda each: (each.cause != "non-finite", -(each.explains or 0)))

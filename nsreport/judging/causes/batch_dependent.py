"""A scale that is chosen for the whole batch, so that a sample suffers from its neighbours."""

import math

from nsreport.judging.causes.suspects import Hit, Suspects
from nsreport.report.schema import Finding

# One bit.
_WORSE_TOGETHER = 4
_MOST = 2 / 3


def detect(suspects: Suspects) -> list[Finding]:
    sampled = suspects.measurement.batch_dependence
    if sampled is None or not 0 < sampled.alone < sampled.together:
        return []
    # A loud sample's own error may drown that of the neighbours which it ruins.
    if (
        sampled.together < _WORSE_TOGETHER * sampled.alone
        and sampled.ruined_samples < _MOST * sampled.samples
    ):
        return []
    gain_db = 10 * math.log10(sampled.together / sampled.alone)
    evidence = f"Run one at a time, {sampled.samples} samples have {gain_db:.1f} dB less error in all."
    if sampled.ruined_samples:
        evidence += f" {sampled.ruined_samples} of them lose two bits or more to their batch."
    settings = ((layer, layer.settings.input) for layer in suspects)
    layers = [layer for layer, q in settings if q and q.dynamic and q.granularity == "per-tensor"]
    part = 1 - sampled.alone / sampled.together
    return suspects.finding("batch-dependent", [Hit(layer, part, evidence) for layer in layers])

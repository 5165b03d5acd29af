"""A scale that is chosen for the whole batch, so that a sample suffers from its neighbours."""

import math

from nsreport.judging.causes.suspects import Hit, Suspects
from nsreport.report.schema import Finding

# One bit.
_WORSE_TOGETHER = 4


def detect(suspects: Suspects) -> list[Finding]:
    sampled = suspects.measurement.batch_dependence
    if sampled is None or not sampled.alone or sampled.together < _WORSE_TOGETHER * sampled.alone:
        return []
    gain_db = 10 * math.log10(sampled.together / sampled.alone)
    evidence = f"Run alone, {sampled.samples} samples are {gain_db:.1f} dB better than inside their batches."
    settings = ((layer, layer.settings.input) for layer in suspects)
    layers = [layer for layer, q in settings if q and q.dynamic and q.granularity == "per-tensor"]
    part = 1 - sampled.alone / sampled.together
    return suspects.finding("batch-dependent", [Hit(layer, part, evidence) for layer in layers])

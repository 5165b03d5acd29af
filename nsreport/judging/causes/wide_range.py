"""A range so wide that few of its levels carry the values."""

from collections import defaultdict

from nsreport.graph.scales import MASK_BELOW
from nsreport.judging.causes.suspects import (
    LOST_LEVELS,
    MOST,
    Hit,
    Suspects,
    grids_of,
    part_of_local_error,
    part_of_sampled_error,
)
from nsreport.report.schema import Finding, GridEvidence, Layer, Quantization

# Three bits: one that `reduce_range` gives up on purpose, and two more.
_UNUSED_RANGE = 8
# Heavy tails leave most values on few levels in sound models too, so that counts only below this figure.
_HARMED_DB = 20
_CROWDED = 32
# No score that a softmax reads needs a range this far down.
_LOWEST_SCORE, _OVERFLOWING_MASK = -64, -1e30


def detect(suspects: Suspects) -> list[Finding]:
    hits: defaultdict[str, list[Hit]] = defaultdict(list)
    worst = suspects.measurement.worst_output
    is_harmed = worst is not None and (worst.gated_db or 0) < _HARMED_DB
    for layer in suspects:
        for side, setting, sampled in grids_of(layer) if layer.scale_owner is None else ():
            part = _rounding_part(layer, side, sampled)
            if part > MOST and (evidence := _evidence(layer, side, sampled, is_harmed)):
                hits[_variant(layer, setting, sampled)].append(Hit(layer, part, evidence))
    return suspects.findings("wide-range", hits)


def masks(suspects: Suspects) -> list[Finding]:
    """Comes before `clipping`: a range that a mask has pulled down may end at zero."""
    layers = suspects.measurement.layers
    scores = {each.producer for layer in layers if "softmax" in layer.kind for each in layer.inputs}
    hits = []
    for layer in suspects:
        for side, setting, sampled in grids_of(layer):
            is_scores = layer.name in scores if side == "output" else "softmax" in layer.kind
            if not (sampled.masked_values or is_scores) or (setting.low or 0) > _LOWEST_SCORE:
                continue
            part = part_of_local_error(layer, side, sampled, sampled.rounding_error + sampled.clipping_error)
            if part > MOST and (evidence := _evidence(layer, side, sampled, True)):
                evidence += f" Its range goes down to {setting.low:.3g}, as a mask's constant makes it."
                hits.append(Hit(layer, part, evidence))
        # `finfo.min` overflows once it is rounded, and leaves no figures to go by.
        low = layer.settings.output.low if layer.settings.output else None
        if layer.name in scores and layer.local_sqnr_db is None and (low or 0) < _OVERFLOWING_MASK:
            evidence = f"The range of `{layer.name}` goes down to {low:.3g}, as a mask's constant makes it."
            hits.append(Hit(layer, 1, evidence))
        # An ONNX file rounds the mask inside its attention, where no values are sampled.
        low = layer.settings.input.low if layer.settings.input and layer.kind == "attention" else None
        if (low or 0) < MASK_BELOW:
            evidence = f"A range in `{layer.name}` goes down to {low:.3g}, as a mask's constant makes it."
            hits.append(Hit(layer, 1, evidence))
    is_unmeasured = any(hit.layer.local_sqnr_db is None for hit in hits)
    return suspects.finding("wide-range", hits, "mask", always=is_unmeasured)


def _rounding_part(layer: Layer, side: str, sampled: GridEvidence) -> float:
    """Where outliers are most of an input and little of the output, only the weights tell what passes."""
    gain = layer.evidence.noise_gain if layer.evidence and side == "input" else None
    through_weights = part_of_sampled_error(layer, sampled.rounding_error * (gain or 0))
    return max(part_of_local_error(layer, side, sampled, sampled.rounding_error), through_weights)


def _evidence(layer: Layer, side: str, sampled: GridEvidence, is_harmed: bool) -> str | None:
    levels, busy = sampled.levels / sampled.batches, sampled.busy_levels / sampled.batches
    values, available = f"of the {side} values of `{layer.name}`", sampled.available_levels
    if levels * LOST_LEVELS <= available or sampled.rounding_error > _UNUSED_RANGE**2 * sampled.fitted_error:
        return f"99% {values} fall on {levels:.0f} of its {available} levels."
    if is_harmed and 0 < busy * _CROWDED <= available:
        return f"90% {values} fall on {busy:.0f} of its {available} levels."
    return None


def _variant(layer: Layer, setting: Quantization, sampled: GridEvidence) -> str:
    if layer.fixed_range:
        return "fixed"
    if setting.dynamic:
        return "dynamic"
    # If a range fitted to these very values is little better, they hold an outlier.
    return "outlier" if sampled.fitted_error * LOST_LEVELS > sampled.rounding_error else ""

"""A range so wide that few of its levels carry the values."""

from collections import defaultdict

from nsreport.judging.causes.suspects import (
    LOST_LEVELS,
    MOST,
    Hit,
    Suspects,
    grids_of,
    part_of_local_error,
)
from nsreport.report.schema import Finding, GridEvidence, Layer, Quantization

# Three bits: one that `reduce_range` gives up on purpose, and two more.
_UNUSED_RANGE = 8


def detect(suspects: Suspects) -> list[Finding]:
    hits: defaultdict[str, list[Hit]] = defaultdict(list)
    for layer in suspects:
        for side, setting, sampled in grids_of(layer):
            levels = sampled.levels / sampled.batches
            part = part_of_local_error(layer, side, sampled, sampled.rounding_error)
            is_coarse = levels * LOST_LEVELS <= sampled.available_levels
            is_unused = sampled.rounding_error > _UNUSED_RANGE**2 * sampled.fitted_error
            if (is_coarse or is_unused) and part > MOST and layer.scale_owner is None:
                evidence = (
                    f"99% of the {side} values of `{layer.name}` fall on {levels:.0f} of its "
                    f"{sampled.available_levels} levels."
                )
                hits[_variant(layer, setting, sampled)].append(Hit(layer, part, evidence))
    return [
        finding for variant, each in hits.items() for finding in suspects.finding("wide-range", each, variant)
    ]


def _variant(layer: Layer, setting: Quantization, sampled: GridEvidence) -> str:
    if layer.fixed_range:
        return "fixed"
    if setting.dynamic:
        return "dynamic"
    # If a range fitted to these very values is little better, they hold an outlier.
    return "outlier" if sampled.fitted_error * LOST_LEVELS > sampled.rounding_error else ""

"""A scale that is zero, or that an observer's `eps` holds far above what the values need."""

from collections import defaultdict
from collections.abc import Iterator

from nsreport.graph.scales import is_set_by_hand
from nsreport.judging.causes.suspects import (
    LOST_LEVELS,
    MOST,
    Hit,
    Suspects,
    grids_of,
    part_of_local_error,
    weights_part,
)
from nsreport.report.schema import Finding, Layer
from nsreport.wording import counted

_FLOAT32_EPS = 2**-23


def detect(suspects: Suspects) -> list[Finding]:
    hits: defaultdict[str, list[Hit]] = defaultdict(list)
    for layer in suspects:
        for variant, hit in (*_weights(layer), *_activations(layer)):
            hits[variant].append(hit)
    # A NaN leaves no shares to weigh a zero scale by.
    has_nan = any(layer.cumulative.non_finite for layer in suspects.measurement.layers)
    broken = suspects.finding("scale-floor", hits.pop("zero", []), "zero", always=has_nan)
    return broken + suspects.findings("scale-floor", hits)


def _weights(layer: Layer) -> Iterator[tuple[str, Hit]]:
    for weight in layer.weights:
        if not weight.evidence or weight.evidence.floor is None or weight.evidence.floored_part <= MOST:
            continue
        floor, channels = weight.evidence.floor, counted(weight.evidence.floored_channels, "channel")
        if not floor:
            yield "zero", Hit(layer, 1, f"`{weight.name}` has a scale of zero in {channels}.")
        elif (part := weights_part(layer)) > MOST:
            evidence = (
                f"No scale of `{weight.name}` goes below {floor:.3g}, which leaves {channels} under a "
                f"quarter of the levels. They make {weight.evidence.floored_part:.0%} of its error."
            )
            yield "", Hit(layer, part * weight.evidence.floored_part, evidence)


def _activations(layer: Layer) -> Iterator[tuple[str, Hit]]:
    if layer.scale_owner:
        return
    for side in ("input", "output"):
        if (setting := getattr(layer.settings, side)) and setting.scale == 0:
            yield "zero", Hit(layer, 1, f"The {side} of `{layer.name}` has a scale of zero.")
    for side, setting, sampled in grids_of(layer):
        if not setting.scale or not is_set_by_hand(setting.scale):
            continue
        scale = f"The {side} scale of `{layer.name}` is {setting.scale:.3g}"
        rounding = part_of_local_error(layer, side, sampled, sampled.rounding_error)
        clipping = part_of_local_error(layer, side, sampled, sampled.clipping_error)
        if rounding > MOST and sampled.rounding_error > LOST_LEVELS * sampled.fitted_error:
            levels = f"{sampled.levels / sampled.batches:.0f} of its {sampled.available_levels} levels"
            yield "", Hit(layer, rounding, f"{scale}, an observer's floor, and its values use {levels}.")
        elif clipping > MOST and setting.scale == _FLOAT32_EPS:
            yield "saw-zeros", Hit(layer, clipping, f"{scale}, what an observer gives for only zeros.")

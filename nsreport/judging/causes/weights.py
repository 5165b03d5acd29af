"""What is wrong with a layer's weights or its bias."""

import math
from collections.abc import Iterator

from nsreport.judging.causes.suspects import LOST_LEVELS, MOST, Hit, Suspects, part_of
from nsreport.report.schema import Layer, Weight
from nsreport.wording import counted

# Rounding never gives under 0 dB, since zero is a level. Unrelated values of like size give -3 dB.
_UNRELATED_DB = 0.1
# Even one bit keeps 4.4 dB of a Gaussian.
_UNRELATED_WITHOUT_STEP_DB = 3
_MOSTLY_A_FACTOR = 0.8
# A bias that was itself rounded to 8 bits stays above this.
_ROUNDED_DB = 30
# Room for the sum of the products, and for an input scale that a new calibration makes smaller.
_HEADROOM = 4


def differing(suspects: Suspects) -> Iterator[Hit]:
    """Weights that are further from the reference's than rounding can put them."""
    for layer in suspects:
        for weight in layer.weights:
            factor = _by_a_factor(weight)
            if factor and layer.evidence and layer.evidence.is_folded:
                evidence = f"With the op after it folded in, {factor}"
                yield Hit("constants-differ", layer, part_of(layer, "weights", "bias"), evidence, "folded")
            elif sentence := factor or _beyond_rounding(layer, weight):
                yield Hit(
                    "weights-differ", layer, part_of(layer, "weights"), sentence, "factor" * bool(factor)
                )


def _by_a_factor(weight: Weight) -> str | None:
    evidence = weight.evidence
    if not (evidence and evidence.factors and evidence.factor_part > _MOSTLY_A_FACTOR):
        return None
    low, high = (f"{factor:.3g}" for factor in evidence.factors)
    factor = low if low == high else f"a factor for each channel, from {low} to {high}"
    part = f"{evidence.factor_part:.0%}"
    return f"`{weight.name}` is the reference's times {factor}, which makes {part} of its error."


def _beyond_rounding(layer: Layer, weight: Weight) -> str | None:
    if weight.sqnr_db is None:
        return None
    level = f"`{weight.name}` is at {weight.sqnr_db:.1f} dB"
    bits = layer.settings.weight.bits if layer.settings.weight else None
    is_step_unknown = weight.beyond_rounding is None and (bits or 8) > 2
    if weight.sqnr_db < (_UNRELATED_WITHOUT_STEP_DB if is_step_unknown else _UNRELATED_DB):
        return f"{level}, so next to nothing of the reference's values is in it."
    if (weight.beyond_rounding or 0) > MOST:
        return (
            f"{level}, and {weight.beyond_rounding:.0%} of its error comes from values that are more than "
            "one step from the reference's."
        )
    return None


def clipped(suspects: Suspects) -> Iterator[Hit]:
    """Quantizers clip on purpose. It is a fault only if the weights lose two bits by it."""
    for layer in suspects:
        for weight in layer.weights:
            if (part := weight.clipped or 0) > 1 - 1 / LOST_LEVELS:
                evidence = (
                    f"Values of `{weight.name}` lie outside its range, and make {part:.0%} of its error."
                )
                yield Hit("clipping", layer, part * part_of(layer, "weights"), evidence, "weights")


def per_tensor(suspects: Suspects) -> Iterator[Hit]:
    for layer in suspects:
        for weight in (each for each in layer.weights if (each.clipped or 0) <= MOST):
            now_db, better_db = weight.worst_channel_sqnr_db, weight.per_channel_worst_sqnr_db
            if now_db is None or better_db is None or better_db - now_db < 10 * math.log10(LOST_LEVELS):
                continue
            evidence = (
                f"With one scale, the worst channel of `{weight.name}` is at {now_db:.1f} dB; with "
                f"a scale for each, the worst would be at {better_db:.1f} dB."
            )
            if weight.starved_channels:
                evidence += (
                    f" {counted(weight.starved_channels, 'channel')} got under a sixteenth of the levels."
                )
            yield Hit("per-tensor-weights", layer, part_of(layer, "weights"), evidence)


def biases(suspects: Suspects) -> Iterator[Hit]:
    for layer in suspects:
        if not (layer.sampled and layer.evidence and (bias := layer.evidence.bias)):
            continue
        if bias.least_weight_scale:
            # A file holds the bias that overflowed, and a kernel makes it so as it runs.
            part, least = part_of(layer, "bias", "other"), bias.least_weight_scale
            evidence = (
                f"In {counted(bias.overflowing_channels, 'channel')} of `{layer.name}` the bias does not fit "
                f"int32 at the input's scale times the weight's, which makes {part:.0%} of its error. "
                f"It needs a weight scale of {least:.2g} or more."
            )
            yield Hit(
                "bias-overflow", layer, part, evidence, setting=2.0 ** math.ceil(math.log2(_HEADROOM * least))
            )
        elif bias.sqnr_db < _ROUNDED_DB:
            said = f"The bias of `{layer.name}` is at {bias.sqnr_db:.1f} dB from the reference's"
            if bias.is_lost or bias.sqnr_db < -100:
                has, lacks = ("reference", "candidate")[:: 1 if bias.is_lost else -1]
                said = f"`{layer.name}` has a bias in the {has}, and none or zeros in the {lacks}"
            part, has_norm = part_of(layer, "bias"), layer.evidence.is_folded or layer.kind == "batch_norm"
            yield Hit(
                "bias-differs",
                layer,
                part,
                f"{said}, which makes {part:.0%} of its error.",
                "folded" * has_norm,
            )

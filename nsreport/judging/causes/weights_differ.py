"""Weights that are further from the reference's than rounding can put them."""

from collections import defaultdict

from nsreport.judging.causes.suspects import MOST, Hit, Suspects
from nsreport.report.schema import Finding, Layer, Weight

# Rounding never gives under 0 dB, since zero is a level. Unrelated values of like size give -3 dB.
_UNRELATED_DB = 0.1
# Even one bit keeps 4.4 dB of a Gaussian.
_UNRELATED_WITHOUT_STEP_DB = 3
_MOSTLY_A_FACTOR = 0.8


def detect(suspects: Suspects) -> list[Finding]:
    hits: defaultdict[str, list[Hit]] = defaultdict(list)
    for layer in suspects:
        for weight in layer.weights:
            if sentence := by_a_factor(weight):
                hits["factor"].append(Hit(layer, 1, sentence))
            elif sentence := _beyond_rounding(layer, weight):
                hits[""].append(Hit(layer, 1, sentence))
    return suspects.findings("weights-differ", hits)


def by_a_factor(weight: Weight) -> str | None:
    """The evidence, if the weight is the reference's times a factor for each channel."""
    evidence = weight.evidence
    if not (evidence and evidence.factors and evidence.factor_part > _MOSTLY_A_FACTOR):
        return None
    if weight.beyond_rounding is not None and weight.beyond_rounding <= MOST:
        return None
    low, high = (f"{factor:.3g}" for factor in evidence.factors)
    factor = low if low == high else f"a factor for each channel, from {low} to {high}"
    return (
        f"`{weight.name}` is the reference's times {factor}, which makes {evidence.factor_part:.0%} of "
        "its error."
    )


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

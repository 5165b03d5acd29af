"""Weights that are further from the reference's than rounding can put them."""

from nsreport.judging.causes.suspects import MOST, Hit, Suspects
from nsreport.report.schema import Finding


def detect(suspects: Suspects) -> list[Finding]:
    hits = [
        Hit(
            layer,
            1,
            f"`{weight.name}` is at {weight.sqnr_db:.1f} dB, and {weight.beyond_rounding:.0%} of its "
            "error comes from values that are more than one step from the reference's.",
        )
        for layer in suspects
        for weight in layer.weights
        if weight.sqnr_db is not None and (weight.beyond_rounding or 0) > MOST
    ]
    return suspects.finding("weights-differ", hits)

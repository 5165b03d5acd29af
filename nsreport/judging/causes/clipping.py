"""Values outside a layer's range."""

from nsreport.judging.causes.suspects import (
    LOST_LEVELS,
    MOST,
    Hit,
    Suspects,
    grids_of,
    part_of_local_error,
)
from nsreport.report.schema import Finding


def detect(suspects: Suspects) -> list[Finding]:
    hits: dict[str, list[Hit]] = {"": [], "fixed": []}
    for layer in suspects:
        for side, setting, sampled in grids_of(layer):
            part = part_of_local_error(layer, side, sampled, sampled.clipping_error)
            # Observers clip on purpose. It is a fault only if a range that clips nothing is two bits better.
            if part > MOST and sampled.clipping_error > LOST_LEVELS * sampled.fitted_error:
                outside = sampled.clipped_values / sampled.values
                amount = f"{outside:.2%}" if outside >= 1e-4 else f"{sampled.clipped_values:,}"
                evidence = (
                    f"{amount} of the {side} values of `{layer.name}` "
                    f"lie outside its range, {setting.low or 0:.3g} to {setting.high or 0:.3g}, and make "
                    f"{part:.0%} of its error."
                )
                owner = suspects.owner(layer)
                hits["fixed" if owner.fixed_range else ""].append(Hit(owner, part, evidence))
    return suspects.findings("clipping", hits)

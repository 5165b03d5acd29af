"""Whether enough of two models pairs for their layers' figures to mean anything."""

from nsreport.graph import kinds
from nsreport.matching.layers import Matching
from nsreport.wording import listed


def why_nothing_pairs(matching: Matching) -> str | None:
    paired = [pair for pair in matching.pairs if pair.paired_by != "identity" and pair.kind != "quantize"]
    reference, candidate = (
        [stray.name for stray in matching.strays if stray.side == side and stray.op.kind in kinds.WEIGHTED]
        for side in ("reference", "candidate")
    )
    has_weights = any(pair.kind in kinds.WEIGHTED for pair in paired)
    has_other_weights = any(op.has_weights or op.opaque for op in matching.wirings[1].ops)
    if paired and (has_weights or not reference or (has_other_weights and not candidate)):
        return None
    if not reference or not candidate:
        side = "candidate" if reference else "reference"
        return f"The {side} runs no layer that PyTorch can see, as when it calls another runtime."
    stems = [{name.partition("#")[0] for name in names} for names in (reference, candidate)]
    if len(reference) != len(candidate) and stems[0] == stems[1]:
        return (
            "The two models call the same layers a different number of times, and on other inputs, so "
            "none pairs. If one is in a wrapper, put the other in the same wrapper."
        )
    return (
        f"The two models have no layer in common: one has {listed(reference)}, "
        f"and the other {listed(candidate)}. "
        "`nsreport trace` shows a model's layers."
    )

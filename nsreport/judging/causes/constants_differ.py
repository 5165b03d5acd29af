"""An op whose constant or mode is not the reference's, or a norm that was folded with other statistics."""

from collections import defaultdict

from nsreport.judging.causes.suspects import MOST, Hit, Suspects, grids_of, part_of_local_error
from nsreport.judging.causes.weights_differ import by_a_factor
from nsreport.report.schema import Finding, Layer

# A layer's error is about as large as its weights', relative to the signal. This much more is not theirs.
_BEYOND_WEIGHTS_DB = 10
_FLOAT_NOISE_DB = 60


def detect(suspects: Suspects) -> list[Finding]:
    hits: defaultdict[str, list[Hit]] = defaultdict(list)
    for layer in suspects:
        if layer.evidence is None:
            continue
        constants = layer.evidence.constants
        if constants and (part := _unexplained_part(layer)) > MOST:
            said = (f"{c.what} is {c.candidate}, and {c.reference} in the reference" for c in constants[:3])
            is_norm = "batch_norm" in (layer.kind, *layer.candidate_ops) and "factor" in constants[0].what
            is_training = constants[0].candidate == "dropout" or constants[0].what == "`training`"
            variant = "training" if is_training else "folded" if is_norm else ""
            hits[variant].append(Hit(layer, part, f"In `{layer.name}`, {'; '.join(said)}."))
        for weight in layer.weights[:1] if layer.evidence.is_folded else ():
            if sentence := by_a_factor(weight):
                hits["folded"].append(Hit(layer, 1, f"With the op after it folded in, {sentence}"))
    return suspects.findings("constants-differ", hits)


def _unexplained_part(layer: Layer) -> float:
    """What rounding leaves of the layer's error. Other constants give other ranges, so clipping is in it."""
    weights_db = min((weight.sqnr_db or 0 for weight in layer.weights), default=200)
    most_db = min(weights_db - _BEYOND_WEIGHTS_DB, _FLOAT_NOISE_DB)
    if layer.local_sqnr_db is None or layer.local_sqnr_db > most_db:
        return 0
    if layer.quantized and not layer.sampled:
        return 0
    return 1 - sum(part_of_local_error(layer, side, e, e.rounding_error) for side, _, e in grids_of(layer))

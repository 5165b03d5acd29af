"""A bias that does not fit int32 at the input's scale times the weight's."""

import math

from nsreport.judging.causes.suspects import MOST, Hit, Suspects, part_of_sampled_error
from nsreport.report.schema import Finding
from nsreport.wording import counted

# Room for the sum of the products, and for an input scale that a new calibration makes smaller.
_HEADROOM = 4


def detect(suspects: Suspects) -> list[Finding]:
    hits, least = [], 0.0
    for layer in suspects:
        bias = layer.evidence.bias if layer.evidence else None
        if not (bias and bias.least_weight_scale and layer.sampled):
            continue
        if (part := part_of_sampled_error(layer, layer.sampled.overflow_error)) > MOST:
            evidence = (
                f"In {counted(bias.overflowing_channels, 'channel')} of `{layer.name}` the bias does not fit "
                f"int32 at the input's scale times the weight's, which makes {part:.0%} of its error. "
                f"It needs a weight scale of {bias.least_weight_scale:.2g} or more."
            )
            hits.append(Hit(layer, part, evidence))
            least = max(least, bias.least_weight_scale)
    found = suspects.finding("bias-overflow", hits)
    return [each.replace(setting=2.0 ** math.ceil(math.log2(_HEADROOM * least))) for each in found]

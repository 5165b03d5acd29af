"""Kernels whose 16-bit sums overflow, as with full-range activations on a CPU without VNNI."""

from nsreport.judging.causes.suspects import MOST, Hit, Suspects
from nsreport.report.schema import Finding


def detect(suspects: Suspects) -> list[Finding]:
    hits = []
    for layer in suspects:
        if layer.sampled and layer.sampled.local_error:
            part = min(layer.sampled.kernel_error / layer.sampled.local_error, 1)
            if part > MOST:
                evidence = (
                    f"In `{layer.name}` the kernel differs from exact arithmetic on the same integers, "
                    f"which makes {part:.0%} of the layer's error."
                )
                hits.append(Hit(layer, part, evidence))
    return suspects.finding("saturation", hits)

"""One module's range that serves calls of very different size."""

import math
from collections import defaultdict
from dataclasses import dataclass

from nsreport.graph.kinds import SCALE_KEEPING
from nsreport.judging.causes.suspects import LOST_LEVELS, MOST, Hit, Suspects, grids_of, part_of_local_error
from nsreport.report.schema import Finding, GridEvidence, Layer, Quantization

# Three bits.
_UNLIKE = 8


@dataclass(frozen=True)
class _Use:
    layer: Layer
    side: str
    sampled: GridEvidence

    @property
    def size(self) -> float:
        return math.sqrt(self.sampled.signal / self.sampled.values)

    @property
    def part(self) -> float:
        """Of the layer's error, what a range of its own would remove."""
        error = self.sampled.rounding_error + self.sampled.clipping_error
        is_harmed = error > LOST_LEVELS * self.sampled.fitted_error
        return part_of_local_error(self.layer, self.side, self.sampled, error) if is_harmed else 0


def detect(suspects: Suspects) -> list[Finding]:
    hits = []
    for uses in _uses_by_observer(suspects):
        small, large = min(uses, key=lambda use: use.size), max(uses, key=lambda use: use.size)
        if large.size < _UNLIKE * small.size:
            continue
        evidence = (
            f"One range serves the {small.side} of `{small.layer.name}`, of typical size {small.size:.3g}, "
            f"and the {large.side} of `{large.layer.name}`, which is {large.size / small.size:,.0f} times "
            "larger."
        )
        # A range that suits none of the calls is wrong for another reason.
        if any(use.part <= MOST for use in uses) or large.sampled.clipped_values:
            hits += [Hit(use.layer, use.part, evidence) for use in uses if use.part > MOST]
    return suspects.finding("reused-observer", hits)


def _uses_by_observer(suspects: Suspects) -> list[list[_Use]]:
    """Two observers never agree to the last digit, so an equal range is one observer's."""
    layers = suspects.measurement.layers
    joined = {
        layer.settings.output for layer in layers if layer.kind in ("cat", "stack") and layer.scale_owner
    }
    uses: defaultdict[tuple[str | None, Quantization], list[_Use]] = defaultdict(list)
    for layer in suspects:
        for side, setting, sampled in grids_of(layer):
            is_inherited = layer.scale_owner or (side == "input" and layer.kind in SCALE_KEEPING)
            if setting.scale and not (is_inherited or layer.fixed_range or setting in joined):
                # A stub is no layer: its work shows at the inputs that it quantizes, in any scope.
                is_stub = side == "input" or layer.kind == "quantize"
                uses[None if is_stub else layer.scope, setting].append(_Use(layer, side, sampled))
    return list(uses.values())

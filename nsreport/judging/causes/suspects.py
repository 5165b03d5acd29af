"""What the detectors share: the layers, and the rule for what matters."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from nsreport.report.ranking import error_parts
from nsreport.report.schema import Cause, Finding, GridEvidence, Layer, Measurement, Quantization

# Removing a tenth of the error gains under half a dB: less is not worth a reader's time.
_MATTERS = 0.1
# A cause is named only if it costs a layer four of its bits, or makes most of its error.
LOST_LEVELS = 16
MOST = 0.5
_PASS_ERRORS_ON = ("add", "sub", "cat", "stack")


@dataclass(frozen=True)
class Hit:
    layer: Layer
    part: float  # of the layer's error, from this cause
    evidence: str


class Suspects:
    def __init__(self, measurement: Measurement) -> None:
        self.measurement = measurement
        self.by_name = {layer.name: layer for layer in measurement.layers}
        self._explained: set[str] = set()
        self._has_shares = any(layer.share is not None for layer in measurement.layers)
        self._error_parts = error_parts(measurement.layers)

    def __iter__(self) -> Iterator[Layer]:
        return (layer for layer in self.measurement.layers if layer.name not in self._explained)

    def owner(self, layer: Layer) -> Layer:
        return self.by_name.get(layer.scale_owner or "", layer)

    def weight(self, layer: Layer) -> float:
        """The layer's part of all harm; without the blame, of all local error."""
        return self._error_parts.get(layer.name, 0)

    def finding(
        self, cause: Cause, hits: Sequence[Hit], variant: str = "", *, always: bool = False
    ) -> list[Finding]:
        """One finding with the worst hit's evidence, or none if together they do not matter."""
        best = {hit.layer.name: hit for hit in sorted(hits, key=lambda hit: hit.part)}
        ranked = sorted(best.values(), key=lambda hit: -hit.part * self.weight(hit.layer))
        parts = [hit.part * self.weight(hit.layer) for hit in ranked]
        if not ranked or not (always or sum(parts) >= _MATTERS):
            return []
        names = [
            hit.layer.name for hit, part in zip(ranked, parts, strict=True) if always or part >= parts[0] / 20
        ]
        self._explained.update(best)
        explains = round(min(max(sum(parts), 0), 1), 4) if self._has_shares else None
        return [
            Finding(
                cause=cause, layers=names, evidence=ranked[0].evidence, variant=variant, explains=explains
            )
        ]

    def findings(self, cause: Cause, hits: Mapping[str, Sequence[Hit]]) -> list[Finding]:
        """One for each variant."""
        return [found for variant, each in hits.items() for found in self.finding(cause, each, variant)]


def part_of_sampled_error(layer: Layer, error: float) -> float:
    return min(error / layer.sampled.local_error, 1) if layer.sampled and layer.sampled.local_error else 0


def grids_of(layer: Layer) -> Iterator[tuple[str, Quantization, GridEvidence]]:
    """The layer's quantized input and output, with what was sampled of their values."""
    if layer.sampled:
        for side in ("input", "output"):
            setting, evidence = getattr(layer.settings, side), getattr(layer.sampled, side)
            if setting and evidence:
                yield side, setting, evidence


def part_of_local_error(layer: Layer, side: str, evidence: GridEvidence, error: float) -> float:
    """An input's error is taken to pass through the layer at its relative size, or as it is."""
    sampled = layer.sampled
    if sampled is None or not sampled.local_error:
        return 0
    if side == "input" and layer.kind not in _PASS_ERRORS_ON:
        error *= sampled.local_signal / evidence.signal if evidence.signal else 0
    return min(error / sampled.local_error, 1)


def weights_part(layer: Layer) -> float:
    """What is left of the layer's error after that of its activations."""
    parts = (
        part_of_local_error(layer, s, e, e.rounding_error + e.clipping_error) for s, _, e in grids_of(layer)
    )
    return max(1 - sum(parts), 0)

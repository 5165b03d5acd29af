"""What the detectors share: the layers, their errors' sources, and the rule for what matters."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from itertools import accumulate

from nsreport.report.ranking import error_parts, sources_of
from nsreport.report.schema import Cause, Finding, GridEvidence, Layer, Measurement, Quantization

# Removing a tenth of the error gains under half a dB: less is not worth a reader's time.
_MATTERS = 0.1
_NAMED = 0.95
# A cause is named only if it costs a layer four of its bits, and makes most of its error.
LOST_LEVELS = 16
MOST = 0.5
# Plain rounding, to 8 bits or to bfloat16, stays above this.
SOUND_DB = 30


@dataclass(frozen=True)
class Hit:
    cause: Cause
    layer: Layer
    part: float  # of the layer's error, from this cause
    evidence: str
    variant: str = ""
    is_certain: bool = False  # then it is shown whatever its part
    setting: float | None = None
    place: str | None = None  # a layer to name first, where that is not the one that suffers


class Suspects:
    """Iterates over the layers that have no cause yet."""

    def __init__(self, measurement: Measurement, culprits: Collection[str]) -> None:
        self.measurement, self.culprits = measurement, culprits
        self.by_name = {layer.name: layer for layer in measurement.layers}
        self.found: list[Finding] = []
        self._explained: set[str] = set()
        self._error_parts = error_parts(measurement.layers)

    def __iter__(self) -> Iterator[Layer]:
        return (layer for layer in self.measurement.layers if layer.name not in self._explained)

    def owner(self, layer: Layer) -> Layer:
        return self.by_name.get(layer.scale_owner or "", layer)

    def accuse(self, hits: Iterable[Hit], least_part: float = MOST) -> None:
        """One finding for each cause and variant, with its worst hit's evidence, if together they matter."""
        groups: defaultdict[tuple[Cause, str], dict[str, Hit]] = defaultdict(dict)
        for hit in sorted(hits, key=lambda hit: hit.part):
            if hit.part > least_part or hit.is_certain:
                groups[hit.cause, hit.variant][hit.layer.name] = hit
        for (cause, variant), group in groups.items():
            parts = {name: hit.part * self._error_parts.get(name, 0) for name, hit in group.items()}
            sure = {name for name, hit in group.items() if hit.is_certain or name in self.culprits}
            if not sure and sum(parts.values()) < _MATTERS:
                continue
            ranked = sorted((name for name in self.by_name if name in group), key=lambda name: -parts[name])
            worst = group[ranked[0]]
            # The layers that are named make nearly all of what the finding explains.
            whole, before = sum(parts.values()), accumulate((parts[name] for name in ranked), initial=0.0)
            names = [
                k for k, done in zip(ranked, before, strict=False) if k in sure or done <= _NAMED * whole
            ]
            self._explained.update(group)
            self.found.append(
                Finding(
                    cause=cause,
                    layers=list(dict.fromkeys([worst.place or names[0], *names])),
                    evidence=worst.evidence,
                    variant=variant,
                    explains=None if worst.layer.harm is None else round(min(whole, 1), 4),
                    setting=max((hit.setting for hit in group.values() if hit.setting), default=None),
                )
            )


def part_of(layer: Layer, *sources: str) -> float:
    """What these operands make of the layer's error. Where that was not measured, nothing refutes a cause."""
    measured = sources_of([layer])
    if measured is None:
        return float(not layer.sampled or layer.local_sqnr_db is None)
    return min(max(sum(getattr(measured, source) for source in sources), 0), 1)


@dataclass(frozen=True)
class Rounded:
    """A layer's quantized input or output, with what was sampled of its values."""

    layer: Layer
    side: str
    setting: Quantization
    sampled: GridEvidence

    @property
    def part(self) -> float:
        """Of the layer's error."""
        return part_of(self.layer, self.side)

    @property
    def clipping(self) -> float:
        return self.part * self.sampled.clipping_error / (self.error or 1)

    @property
    def rounding(self) -> float:
        return self.part - self.clipping

    @property
    def error(self) -> float:
        return self.sampled.rounding_error + self.sampled.clipping_error

    @property
    def is_misfit(self) -> bool:
        """Whether a range that is fitted to the values would be two bits better."""
        return self.error > LOST_LEVELS * self.sampled.fitted_error

    @property
    def levels(self) -> str:
        used, of = self.sampled.busy_levels / self.sampled.batches, self.sampled.available_levels
        values = f"90% of the {self.side} values of `{self.layer.name}`"
        return (
            f"{values} fall on {used:.0f} of its {of} levels." if "int" in self.setting.dtype and used else ""
        )


def grids_of(layers: Iterable[Layer]) -> Iterator[Rounded]:
    for layer in layers:
        for side in ("input", "output") if layer.sampled else ():
            setting, sampled = getattr(layer.settings, side), getattr(layer.sampled, side)
            if setting and sampled:
                yield Rounded(layer, side, setting, sampled)

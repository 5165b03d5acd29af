"""What a backend can run, as plain data."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from nsreport.graph import kinds
from nsreport.graph.ops import Op
from nsreport.report.schema import Quantization, Settings


@dataclass(frozen=True)
class TensorRule:
    dtype: str | None = None
    smallest_scale: float | None = None
    lowest: int | None = None
    highest: int | None = None

    def allows(self, setting: Quantization | None) -> bool:
        if setting is None or self.dtype is None:
            return True
        is_too_fine = self.smallest_scale and setting.scale and setting.scale < self.smallest_scale
        span = None if self.lowest is None or self.highest is None else self.highest - self.lowest
        is_too_wide = span is not None and (setting.bits or 0) > span.bit_length()
        # A fake-quantize op says int8 where the converted model says qint8.
        is_alike = self.dtype.removeprefix("q") == setting.dtype.removeprefix("q")
        return is_alike and not is_too_fine and not is_too_wide


@dataclass(frozen=True)
class DtypeRule:
    input: TensorRule
    weight: TensorRule
    output: TensorRule
    dynamic: bool

    def allows(self, settings: Settings) -> bool:
        return (
            self.input.allows(settings.input)
            and self.weight.allows(settings.weight)
            and self.output.allows(settings.output)
        )


@dataclass(frozen=True)
class BackendRules:
    """With no `dtypes`, nothing is known of the backend and nothing is called unsupported."""

    name: str = ""
    fusions: tuple[str, ...] = ()
    dtypes: Mapping[str, tuple[DtypeRule, ...]] = field(default_factory=dict)
    # (kind, number of tensor arguments); None is any number.
    sharing: frozenset[tuple[str, int | None]] = frozenset()
    fixed_range: frozenset[str] = kinds.FIXED_RANGE

    def shares_scale(self, op: Op) -> bool:
        """Whether the op may keep its input's scale."""
        listed = {(op.kind, None), (op.kind, len(op.real_operands))} & self.sharing
        return op.kind in kinds.SCALE_KEEPING or bool(listed)

    def why_float(self, kind: str, dynamic: bool) -> str | None:
        if not self.dtypes:
            return None
        if kind not in self.dtypes:
            return f"{self.name} has no quantized {kind}"
        if dynamic and kind in kinds.MATRIX and not any(rule.dynamic for rule in self.dtypes[kind]):
            return f"{self.name} has no dynamically quantized {kind}"
        return None

    def why_refused(self, kind: str, settings: Settings) -> str | None:
        if kind not in kinds.MATRIX or kind not in self.dtypes or settings.weight is None:
            return None
        if any(rule.allows(settings) for rule in self.dtypes[kind]):
            return None
        parts = {"inputs": settings.input, "weights": settings.weight, "outputs": settings.output}
        found = " and ".join(f"{setting.dtype} {part}" for part, setting in parts.items() if setting)
        return f"{self.name} has no {kind} for {found} with these scales and ranges"

"""How numbers and settings are written."""

from collections.abc import Sequence

from nsreport.report.schema import Coverage, Interval, Layer, Quantization, Source, Weight
from nsreport.report.sums import IDENTICAL_DB
from nsreport.wording import counted, visible

MISSING = "–"
# A layer with an inf or a NaN has no SQNR, and ranks below every layer that has.
NOT_FINITE = float("-inf")


def number(value: float, digits: int = 1, sign: str = "") -> str:
    rounded = round(value, digits)
    return f"{rounded:{sign},.{digits}f}".replace("-", "−") if rounded else f"{0:.{digits}f}"


def significant(value: float | None, digits: int = 3) -> str:
    return MISSING if value is None else f"{value + 0:.{digits}g}".replace("-", "−")


def decibels(value: float | None, unit: str = " dB", digits: int = 1) -> str:
    if value is None:
        return MISSING
    if value == NOT_FINITE:
        return "inf/NaN"
    return "exact" if value >= IDENTICAL_DB else number(value, digits) + unit


def perplexity(value: float) -> str:
    return number(value, 2) if value < 1e6 else significant(value)


def gain(drop_db: float | None) -> str:
    """A drop as a signed change, so that minus always means worse."""
    return MISSING if drop_db is None else f"{number(-drop_db, sign='+')} dB"


def interval(bounds: Interval | None) -> str:
    return f"{number(bounds.low)} to {number(bounds.high)} dB" if bounds else MISSING


def gain_interval(drop: Interval | None) -> str:
    return f"{number(-drop.high, sign='+')} to {gain(drop.low)}" if drop else MISSING


def percent(fraction: float | None, digits: int = 0) -> str:
    """Never rounds a part up to the whole, or down to nothing."""
    if fraction is None:
        return MISSING
    step = 10**-digits
    rounded = round(100 * fraction, digits)
    if fraction > 0 and rounded == 0:
        return f"<{number(step, digits)}%"
    if fraction < 1 and rounded == 100:
        return f">{number(100 - step, digits)}%"
    return f"{number(rounded, digits)}%"


def growth(ratio: float) -> str:
    """As a signed percentage, with a digit more where it would round to nothing."""
    change = 100 * (ratio - 1)
    if change >= 1000:
        return f"{significant(ratio)}×"
    return f"{number(change, 2 if abs(change) < 0.1 else 1, '+')}%"


def portion(part: int, whole: int, digits: int = 0) -> str:
    return percent(part / whole if whole else None, digits)


def size(size_bytes: int) -> str:
    for unit, factor in (("GB", 10**9), ("MB", 10**6), ("kB", 10**3)):
        if abs(size_bytes) >= factor:
            return f"{number(size_bytes / factor)} {unit}"
    return f"{size_bytes} B"


def held_size(covered: Coverage) -> str:
    """What the candidate really holds, or nothing if that is about the packed size."""
    is_apart = (
        covered.held_bytes and abs(covered.held_bytes - covered.weight_bytes) > covered.weight_bytes / 20
    )
    return size(covered.held_bytes or 0) if is_apart else ""


def location(source: Source) -> str:
    return f"{source.file}:{source.line}"


def shape(sizes: Sequence[int]) -> str:
    return "×".join(map(str, sizes)) or "scalar"


def local_db(layer: Layer) -> float | None:
    return NOT_FINITE if layer.local.non_finite else layer.local_sqnr_db


def cumulative_db(layer: Layer) -> float | None:
    return NOT_FINITE if layer.cumulative.non_finite else layer.cumulative_sqnr_db


def layer_sqnrs(layer: Layer, unit: str = "") -> list[str]:
    return [decibels(local_db(layer), unit), decibels(cumulative_db(layer), unit)]


def weight_name(weight: Weight) -> str:
    """Without the path, which the layer's name gives."""
    return visible(weight.name.rpartition(".")[2])


def weight_sqnr(layer: Layer) -> str:
    """Of the layer's worst weight, without the unit."""
    return decibels(min((w.sqnr_db for w in layer.weights if w.sqnr_db is not None), default=None), "")


def storage(layer: Layer) -> str:
    """The one word that best says how a layer is quantized."""
    settings = layer.settings
    leading = settings.weight or settings.output or settings.input
    if leading:
        return leading.dtype
    return "quantized" if layer.quantized else "float"


def quantization(stored: Quantization | None) -> str:
    if stored is None:
        return "float"
    parts = [stored.dtype]
    if stored.granularity != "unknown":
        parts.append(stored.granularity + (f" of {stored.group_size}" if stored.group_size else ""))
    if stored.axis == "outputs":
        parts.append("along the output axis")
    if stored.bits is not None:
        parts.append(counted(stored.bits, "bit"))
    if stored.symmetric is not None:
        parts.append("symmetric" if stored.symmetric else "affine")
    if stored.dynamic:
        parts.append("dynamic")
    if stored.scale is not None:
        label = "scale" if stored.granularity == "per-tensor" else "largest scale"
        parts.append(f"{label} {significant(stored.scale)}")
    if stored.zero_point is not None:
        parts.append(f"zero point {number(stored.zero_point, 0)}")
    return ", ".join(parts)

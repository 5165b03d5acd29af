"""Which of a layer's quantization settings changed, in words."""

import re
from collections.abc import Iterator

from nsreport.report.schema import Layer, Quantization, SettingChange
from nsreport.wording import counted

# Recalibrating moves every scale a little. Half as much again is worth 3.5 dB of rounding noise.
_SCALE_RATIO = 1.5
_WEIGHT_DB = 3


def changed_settings(previous: Layer, current: Layer) -> list[SettingChange]:
    old, new = previous.settings, current.settings
    of_weights = _changes("weights", old.weight, new.weight)
    changes = [
        *of_weights,
        *_changes("input", old.input, new.input),
        *_changes("output", old.output, new.output),
    ]
    if previous.kind != current.kind:
        changes.append(SettingChange(what="kind", before=previous.kind, after=current.kind))
    if len(previous.ops) != len(current.ops) and previous.ops and current.ops:
        before, after = (" + ".join(layer.ops) for layer in (previous, current))
        changes.append(SettingChange(what="ops", before=before, after=after))
    before_db, after_db = _weight_db(previous), _weight_db(current)
    if (
        before_db is not None
        and after_db is not None
        and abs(before_db - after_db) > _WEIGHT_DB
        and not of_weights
    ):
        changes.append(
            SettingChange(
                what="weights' SQNR",
                before=f"{before_db:.1f} dB",
                after=f"{after_db:.1f} dB",
                origin="measured",
            )
        )
    return changes


def _weight_db(layer: Layer) -> float | None:
    return min((min(w.sqnr_db, 100) for w in layer.weights if w.sqnr_db is not None), default=None)


def _changes(what: str, old: Quantization | None, new: Quantization | None) -> list[SettingChange]:
    if old is None or new is None:
        before, after = ("float" if q is None else q.dtype for q in (old, new))
        return [] if old is new else [SettingChange(what=what, before=before, after=after)]
    changes = [
        SettingChange(what=what, before=a, after=b) for a, b in _aspects(old, new) if a and b and a != b
    ]
    # A weight's scale follows from its values, unless it was never set.
    if old.scale is None or new.scale is None or (what == "weights" and 1 not in (old.scale, new.scale)):
        return changes
    if "float" in old.dtype + new.dtype and old.dtype != new.dtype:
        return changes
    # Each bit halves the step, and the bits are listed already.
    ratio = (new.scale or 1e-45) / (old.scale or 1e-45) * 2 ** ((new.bits or 8) - (old.bits or 8))
    if not 1 / _SCALE_RATIO < ratio < _SCALE_RATIO:
        before, after = f"{old.scale:.3g}", f"{new.scale:.3g}"
        changes.append(SettingChange(what=f"{what} scale", before=before, after=after, origin="calibrated"))
    elif not changes and abs((new.zero_point or 0) - (old.zero_point or 0)) > 2 ** (new.bits or 8) / 8:
        what, before, after = f"{what} zero point", str(old.zero_point), str(new.zero_point)
        changes.append(SettingChange(what=what, before=before, after=after, origin="calibrated"))
    return changes


def _aspects(old: Quantization, new: Quantization) -> Iterator[tuple[str | None, str | None]]:
    """Before and after. What one of them says already is not said again."""
    is_one_type = old.dtype.removeprefix("q") == new.dtype.removeprefix("q")
    if not is_one_type:
        yield old.dtype, new.dtype
    if is_one_type or (_named_bits(old), _named_bits(new)) != (old.bits, new.bits):
        yield _bits(old), _bits(new)
    if old.granularity != new.granularity or old.group_size != new.group_size:
        yield _blocks(old), _blocks(new)
    yield _axis(old), _axis(new)
    yield _symmetry(old), _symmetry(new)
    yield _timing(old), _timing(new)


def _named_bits(stored: Quantization) -> int | None:
    digits = re.search(r"\d+", stored.dtype)
    return int(digits[0]) if digits else None


def _bits(stored: Quantization) -> str | None:
    return None if stored.bits is None else counted(stored.bits, "bit")


def _blocks(stored: Quantization) -> str | None:
    if stored.group_size:
        return f"groups of {stored.group_size}"
    return None if stored.granularity == "unknown" else stored.granularity


def _axis(stored: Quantization) -> str | None:
    return stored.axis and f"along the {stored.axis.removesuffix('s')} axis"


def _symmetry(stored: Quantization) -> str | None:
    return None if stored.symmetric is None else "symmetric" if stored.symmetric else "affine"


def _timing(stored: Quantization) -> str:
    return "dynamic" if stored.dynamic else "static"

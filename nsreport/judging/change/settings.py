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
    changes = [
        *_changes("weights", old.weight, new.weight),
        *_changes("input", old.input, new.input),
        *_changes("output", old.output, new.output),
    ]
    if previous.kind != current.kind:
        changes.append(SettingChange(what="kind", before=previous.kind, after=current.kind))
    if len(previous.ops) != len(current.ops) and previous.ops and current.ops:
        before, after = (" + ".join(layer.ops) for layer in (previous, current))
        changes.append(SettingChange(what="ops", before=before, after=after))
    before_db, after_db = _weight_db(previous), _weight_db(current)
    is_explained = any(change.what.startswith("weights") for change in changes)
    if (
        before_db is not None
        and after_db is not None
        and abs(before_db - after_db) > _WEIGHT_DB
        and not is_explained
    ):
        changes.append(
            SettingChange(what="weights' SQNR", before=f"{before_db:.1f} dB", after=f"{after_db:.1f} dB")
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
    if (
        what == "weights"
        or not old.scale
        or not new.scale
        or ("float" in old.dtype + new.dtype and old.dtype != new.dtype)
    ):
        return changes
    # Each bit halves the step, and the bits are listed already.
    ratio = new.scale / old.scale * 2 ** ((new.bits or 8) - (old.bits or 8))
    if not 1 / _SCALE_RATIO < ratio < _SCALE_RATIO:
        changes.append(
            SettingChange(what=f"{what} scale", before=f"{old.scale:.3g}", after=f"{new.scale:.3g}")
        )
    elif not changes and abs((new.zero_point or 0) - (old.zero_point or 0)) > 2 ** (new.bits or 8) / 8:
        changes.append(
            SettingChange(what=f"{what} zero point", before=str(old.zero_point), after=str(new.zero_point))
        )
    return changes


def _aspects(old: Quantization, new: Quantization) -> Iterator[tuple[str | None, str | None]]:
    """Before and after. What one of them says already is not said again."""
    yield old.dtype, new.dtype
    if old.dtype == new.dtype or (_named_bits(old), _named_bits(new)) != (old.bits, new.bits):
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

"""Which of a layer's quantization settings changed, in words."""

from collections.abc import Callable

from nsreport.report.schema import Layer, Quantization, SettingChange

# Recalibrating moves every scale a little. Half as much again is worth 3.5 dB of rounding noise.
_SCALE_RATIO = 1.5
_WEIGHT_DB = 3

_ASPECTS: tuple[Callable[[Quantization], str | None], ...] = (
    lambda q: q.dtype,
    lambda q: None if q.granularity == "unknown" else q.granularity,
    lambda q: None if q.group_size is None else f"groups of {q.group_size}",
    lambda q: None if q.bits is None else f"{q.bits} bits",
    lambda q: None if q.symmetric is None else "symmetric" if q.symmetric else "affine",
    lambda q: "dynamic" if q.dynamic else "static",
)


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
    pairs = ((aspect(old), aspect(new)) for aspect in _ASPECTS)
    changes = [SettingChange(what=what, before=a, after=b) for a, b in pairs if a and b and a != b]
    if what == "weights" or not old.scale or not new.scale:
        return changes
    if not 1 / _SCALE_RATIO < new.scale / old.scale < _SCALE_RATIO:
        changes.append(
            SettingChange(what=f"{what} scale", before=f"{old.scale:.3g}", after=f"{new.scale:.3g}")
        )
    elif abs((new.zero_point or 0) - (old.zero_point or 0)) > 2 ** (new.bits or 8) / 8:
        changes.append(
            SettingChange(what=f"{what} zero point", before=str(old.zero_point), after=str(new.zero_point))
        )
    return changes

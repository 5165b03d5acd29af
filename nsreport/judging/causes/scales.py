"""Scales that no data chose: a default of 1, a zero, a NaN or an observer's floor."""

from collections.abc import Iterator

from nsreport.graph.scales import is_set_by_hand
from nsreport.judging.causes.suspects import MOST, SOUND_DB, Hit, Suspects, grids_of, part_of
from nsreport.report.schema import Layer
from nsreport.wording import counted

_FLOAT32_EPS = 2**-23


def unset(suspects: Suspects) -> Iterator[Hit]:
    # Brevitas starts from a range of 1, where the others start from a scale of 1.
    default = "range" if suspects.measurement.flow == "brevitas" else "scale"
    found = [(layer, sides) for layer in suspects if (sides := _defaults(layer, default))]
    where = " and ".join(sorted({side.rstrip("s") + "s" for _, sides in found for side in sides}))
    evidence = f"The default {default} of 1 stands in the {where} of {counted(len(found), 'layer')}."
    for layer, sides in found:
        # Whole numbers, such as raw pixels, sit on that grid exactly.
        if layer.local.error or layer.cumulative.error:
            part = part_of(layer, *sides)
            yield Hit("uncalibrated", layer, part, evidence, is_certain=part > MOST or not layer.local.error)


def _defaults(layer: Layer, default: str) -> list[str]:
    settings = layer.settings
    grids = {"input": settings.input, "output": settings.output, "weights": settings.weight}
    return [
        side
        for side, q in grids.items()
        if q
        and not (layer.scale_owner or q.zero_point)
        and (q.low == -1 if default == "range" else q.scale == 1)
        if side != "weights" or "int" in q.dtype  # a cast to a small float has no other scale
    ]


def floors(suspects: Suspects) -> Iterator[Hit]:
    # A NaN leaves no harms to weigh a broken scale by.
    has_nan = any(layer.cumulative.non_finite for layer in suspects.measurement.layers)
    for layer in suspects:
        for side in ("input", "output"):
            if (setting := getattr(layer.settings, side)) and setting.scale == 0 and not layer.scale_owner:
                evidence = f"The {side} of `{layer.name}` has a scale of zero or NaN."
                yield Hit("scale-floor", layer, 1, evidence, "zero", has_nan)
        for weight in layer.weights:
            if not (floored := weight.evidence) or floored.floor is None:
                continue
            channels, part = counted(floored.floored_channels, "channel"), part_of(layer, "weights")
            if not floored.floor:
                evidence = f"`{weight.name}` has a scale of zero or NaN in {channels}."
                yield Hit("scale-floor", layer, part * floored.floored_part, evidence, "zero", has_nan)
                continue
            # NNCF always keeps a channel's scale above a part of the largest.
            if (layer.local_sqnr_db or 0) > SOUND_DB and layer.name not in suspects.culprits:
                continue
            evidence = (
                f"No scale of `{weight.name}` goes below {floored.floor:.3g}, which leaves {channels} under "
                f"a quarter of the levels. They make {floored.floored_part:.0%} of its error."
            )
            yield Hit("scale-floor", layer, part * floored.floored_part, evidence)
    for grid in grids_of(layer for layer in suspects if not layer.scale_owner):
        if (scale := grid.setting.scale) and is_set_by_hand(scale) and grid.is_misfit:
            said = f"The {grid.side} scale of `{grid.layer.name}` is {scale:.3g}"
            yield Hit("scale-floor", grid.layer, grid.rounding, f"{said}, an observer's floor. {grid.levels}")
            if scale == _FLOAT32_EPS:
                evidence = f"{said}, what an observer gives for only zeros."
                yield Hit("scale-floor", grid.layer, grid.clipping, evidence, "saw-zeros")

"""What is wrong with the range of a layer's input or output."""

import math
from collections import defaultdict
from collections.abc import Iterator

from nsreport.graph.kinds import JOINS, SCALE_KEEPING
from nsreport.graph.scales import MASK_BELOW
from nsreport.judging.causes.suspects import LOST_LEVELS, Hit, Rounded, Suspects, grids_of, part_of
from nsreport.report.schema import Layer, Quantization
from nsreport.wording import counted

# Three bits: one that `reduce_range` gives up on purpose, and two more.
_UNUSED_RANGE = 8
# Heavy tails leave most values on few levels in sound models too, so that counts only below this figure.
_CROWDED, _HARMED_DB = 32, 20
# No score that a softmax reads needs a range this far down.
_LOWEST_SCORE = -64
# One bit.
_WORSE_TOGETHER = 4


def clipping(suspects: Suspects) -> Iterator[Hit]:
    # Observers clip on purpose. It is a fault only if a range that clips nothing is better.
    for grid in (each for each in grids_of(suspects) if each.is_misfit):
        sampled, setting, owner = grid.sampled, grid.setting, suspects.owner(grid.layer)
        outside = sampled.clipped_values / sampled.values
        amount = f"{outside:.2%}" if outside >= 1e-4 else f"{sampled.clipped_values:,}"
        bounds = "" if setting.high is None else f"{setting.low:.3g} to {setting.high:.3g}, "
        evidence = (
            f"{amount} of the {grid.side} values of `{grid.layer.name}` lie outside its range, "
            f"{bounds}and make {grid.clipping:.0%} of its error."
        )
        yield Hit("clipping", owner, grid.clipping, evidence, "fixed" * owner.fixed_range)


def wide(suspects: Suspects) -> Iterator[Hit]:
    worst = suspects.measurement.worst_output
    is_harmed = worst is not None and (worst.gated_db or 0) < _HARMED_DB
    for grid in (
        each for each in grids_of(suspects) if not each.layer.scale_owner and _is_wide(each, is_harmed)
    ):
        # If a range fitted to these very values is little better, they hold an outlier.
        variant = "dynamic" if grid.setting.dynamic else "" if grid.is_misfit else "outlier"
        yield Hit(
            "wide-range",
            grid.layer,
            grid.rounding,
            grid.levels,
            "fixed" if grid.layer.fixed_range else variant,
        )


def _is_wide(grid: Rounded, is_harmed: bool = True) -> bool:
    sampled = grid.sampled
    busy = _CROWDED * sampled.busy_levels if is_harmed and sampled.busy_levels else math.inf
    is_crowded = min(busy, sampled.levels * LOST_LEVELS) <= sampled.available_levels * sampled.batches
    return is_crowded or sampled.rounding_error > _UNUSED_RANGE**2 * sampled.fitted_error


def masks(suspects: Suspects) -> Iterator[Hit]:
    layers = suspects.measurement.layers
    scores = {each.producer for layer in layers if "softmax" in layer.kind for each in layer.inputs}
    for layer in suspects:
        # A file rounds the mask inside its attention, and `finfo.min` overflows: then no values are sampled.
        sampled = {grid.side: grid for grid in grids_of([layer])}
        for side, is_scores in (("input", layer.kind.endswith("softmax")), ("output", layer.name in scores)):
            setting, grid = getattr(layer.settings, side), sampled.get(side)
            if not setting or (setting.low or 0) > _LOWEST_SCORE:
                continue
            evidence = (
                f"A range in `{layer.name}` goes down to {setting.low:.3g}, as a mask's constant makes it."
            )
            is_lost = layer.local_sqnr_db is None
            if setting.low < MASK_BELOW and (layer.kind == "attention" or (is_scores and is_lost)):
                yield Hit("wide-range", layer, 1, evidence, "mask", is_lost)
            elif grid and (is_scores or grid.sampled.masked_values) and _is_wide(grid):
                # The mask's own constant is rounded too, and counts as a bias or as the rest.
                part = 1 - part_of(layer, "weights")
                yield Hit("wide-range", layer, part, f"{grid.levels} {evidence}", "mask")


def joined(suspects: Suspects) -> Iterator[Hit]:
    """Tensors of very different size that are joined onto one scale."""
    for layer in (k for k in suspects if k.kind in JOINS and k.settings.output):
        sizes = sorted(
            (math.sqrt(k.sums.signal / k.sums.count), f"`{k.producer}`" if k.producer else "an input")
            for k in layer.inputs
            if k.sums.signal
        )
        if len(sizes) < 2 or sizes[-1][0] < LOST_LEVELS * sizes[0][0]:
            continue
        evidence = (
            f"`{layer.name}` puts {sizes[0][1]}, of typical size {sizes[0][0]:.3g}, on one scale with "
            f"{sizes[-1][1]}, which is {sizes[-1][0] / sizes[0][0]:,.0f} times larger."
        )
        for each in (layer, *_on_its_scale(layer, suspects)):
            part = part_of(each, "input", "output")
            yield Hit("shared-scale", suspects.owner(each), part, evidence, place=layer.name)


def _on_its_scale(join: Layer, suspects: Suspects) -> list[Layer]:
    producers = (suspects.by_name.get(each.producer or "") for each in join.inputs)
    return [each for each in producers if each and each.settings.output == join.settings.output]


def reused(suspects: Suspects) -> Iterator[Hit]:
    """Two observers never agree to the last digit, so an equal range is one observer's."""
    joins = (k for k in suspects.measurement.layers if k.kind in JOINS)
    shared = {layer.settings.output for layer in joins if _on_its_scale(layer, suspects)}
    by_observer: defaultdict[tuple[str | None, Quantization], list[Rounded]] = defaultdict(list)
    for grid in grids_of(k for k in suspects if not (k.scale_owner or k.fixed_range)):
        layer, is_input = grid.layer, grid.side == "input"
        if (
            grid.setting.scale
            and grid.setting not in shared
            and not (is_input and layer.kind in SCALE_KEEPING)
        ):
            # A stub is no layer: its work shows at the inputs that it quantizes, in any scope.
            by_observer[None if is_input or layer.kind == "quantize" else layer.scope, grid.setting].append(
                grid
            )
    for uses in by_observer.values():
        small, large = min(uses, key=_size), max(uses, key=_size)
        # A range that suits none of the calls is wrong for another reason.
        is_suited = not all(use.is_misfit for use in uses) or large.sampled.clipped_values
        if is_suited and _size(large) >= _UNUSED_RANGE * _size(small):
            evidence = (
                f"One range serves the {small.side} of `{small.layer.name}`, of typical size "
                f"{_size(small):.3g}, and the {large.side} of `{large.layer.name}`, which is "
                f"{_size(large) / _size(small):,.0f} times larger."
            )
            yield from (
                Hit("reused-observer", use.layer, use.part, evidence) for use in uses if use.is_misfit
            )


def _size(grid: Rounded) -> float:
    return math.sqrt(grid.sampled.signal / grid.sampled.values)


def batch_dependent(suspects: Suspects) -> Iterator[Hit]:
    """A scale that is chosen for the whole batch, so that a sample suffers from its neighbours."""
    sampled = suspects.measurement.batch_dependence
    if sampled is None or not 0 < sampled.alone < sampled.together:
        return
    # A loud sample's own error may drown that of the neighbours which it ruins.
    if (
        sampled.together < _WORSE_TOGETHER * sampled.alone
        and 3 * sampled.ruined_samples < 2 * sampled.samples
    ):
        return
    gain_db = 10 * math.log10(sampled.together / sampled.alone)
    evidence = (
        f"Run one at a time, {counted(sampled.samples, 'sample')} have {gain_db:.1f} dB less error in all."
    )
    if sampled.ruined_samples:
        evidence += f" {sampled.ruined_samples} of them lose two bits or more to their batch."
    for layer in suspects:
        if (setting := layer.settings.input) and setting.dynamic and setting.granularity == "per-tensor":
            yield Hit("batch-dependent", layer, part_of(layer, "input"), evidence)

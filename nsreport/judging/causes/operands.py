"""The cause that needs no detector: the operand that makes most of a layer's error."""

from collections.abc import Container, Iterator

from nsreport.judging.causes.arithmetic import FLOAT_NOISE_DB
from nsreport.judging.causes.suspects import MOST, Hit, Suspects, grids_of
from nsreport.report.ranking import sources_of, with_heirs
from nsreport.report.schema import Cause, Layer, Measurement


def plain(suspects: Suspects, names: Container[str]) -> Iterator[Hit]:
    for layer in suspects:
        charged = with_heirs([layer.name], suspects.measurement.layers) if layer.name in names else []
        if sources := sources_of(charged):
            source, part = max(sources.model_dump().items(), key=lambda item: item[1])
            cause, variant, what = _cause(layer, source, suspects.measurement)
            evidence = f"{min(part, 1):.0%} of the error of `{layer.name}` comes from {what}."
            for grid in (each for each in grids_of([layer]) if each.side == source):
                clipped = grid.sampled.clipping_error / (grid.error or 1)
                evidence += f" Clipping is {clipped:.0%} of that." if clipped > 0.5 else f" {grid.levels}"
            if layer.quantized or charged[1:] or (layer.local_sqnr_db or 0) < FLOAT_NOISE_DB:
                yield Hit(cause, layer, min(part, 1), evidence.strip(), variant)


def _cause(layer: Layer, source: str, measurement: Measurement) -> tuple[Cause, str, str]:
    """With its variant, and the words for it."""
    setting = getattr(layer.settings, source.removesuffix("s"), None)
    to = f" to {setting.bits} bits" if setting and setting.bits else ""
    if source == "weights" and not layer.quantized:
        return "weights-differ", "", "its weights, which are not quantized"
    if source == "weights":
        variant = "per-tensor" if setting and setting.granularity == "per-tensor" else ""
        level = min((weight.sqnr_db for weight in layer.weights if weight.sqnr_db is not None), default=None)
        is_clipped = any((weight.clipped or 0) > MOST for weight in layer.weights)
        what = f"{'clipping and ' * is_clipped}rounding its weights{to}"
        return "weight-rounding", variant, what + (f", which leaves them at {level:.1f} dB" if level else "")
    if source == "input":
        return "input-rounding", "dynamic" if setting and setting.dynamic else "", f"rounding its input{to}"
    if source == "output":
        return "output-rounding", "" if setting else "cast", f"rounding its output{to}"
    if source == "bias":
        return "bias-differs", "", "its bias"
    # A file's error that stays with the optimiser off is in the file.
    is_file = measurement.optimiser is not None
    if layer.quantized and is_file:
        return "export-differs", "", "what it computes or how its input is laid out, and not from rounding"
    if layer.quantized:
        return "runtime-differs", "kernel", "its kernel or how its input is laid out, and not from rounding"
    variant = "" if is_file or layer.paired_by in ("weights", "values") else "code"
    return (
        "export-differs",
        variant,
        "what it computes, a table that it reads, or an op just before it: nothing is quantized there",
    )

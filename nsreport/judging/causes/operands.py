"""The cause that needs no detector: the operand that makes most of a layer's error."""

from collections.abc import Container, Iterator

from nsreport.judging.causes.arithmetic import FLOAT_NOISE_DB
from nsreport.judging.causes.suspects import Hit, Suspects, grids_of
from nsreport.report.ranking import sources_of
from nsreport.report.schema import Cause, Layer


def plain(suspects: Suspects, names: Container[str]) -> Iterator[Hit]:
    for layer in suspects:
        # Where its scale's heirs make the error, it is still that scale's.
        heirs = [each for each in suspects.measurement.layers if each.scale_owner == layer.name]
        if layer.name in names and (sources := sources_of([layer, *heirs])):
            source, part = max(sources.model_dump().items(), key=lambda item: item[1])
            cause, variant, what = _cause(layer, source)
            evidence = f"{min(part, 1):.0%} of the error of `{layer.name}` comes from {what}."
            for grid in (each for each in grids_of([layer]) if each.side == source):
                clipped = grid.sampled.clipping_error / (grid.error or 1)
                evidence += f" Clipping is {clipped:.0%} of that." if clipped > 0.5 else f" {grid.levels}"
            if layer.quantized or heirs or (layer.local_sqnr_db or 0) < FLOAT_NOISE_DB:
                yield Hit(cause, layer, min(part, 1), evidence.strip(), variant)


def _cause(layer: Layer, source: str) -> tuple[Cause, str, str]:
    """With its variant, and the words for it."""
    setting = getattr(layer.settings, source.removesuffix("s"), None)
    to = f" to {setting.bits} bits" if setting and setting.bits else ""
    if source == "weights" and not layer.quantized:
        return "weights-differ", "", "its weights, which are not quantized"
    if source == "weights":
        variant = "per-tensor" if setting and setting.granularity == "per-tensor" else ""
        level = min((weight.sqnr_db for weight in layer.weights if weight.sqnr_db is not None), default=None)
        return (
            "weight-rounding",
            variant,
            f"rounding its weights{to}" + (f", which leaves them at {level:.1f} dB" if level else ""),
        )
    if source == "input":
        return "input-rounding", "dynamic" if setting and setting.dynamic else "", f"rounding its input{to}"
    if source == "output":
        return "output-rounding", "", f"rounding its output{to}"
    if source == "bias":
        return "bias-differs", "", "its bias"
    if layer.quantized:
        return "runtime-differs", "kernel", "its kernel or its graph, and not from rounding its operands"
    variant = "" if layer.paired_by in ("weights", "values") else "code"
    return "export-differs", variant, "what it computes, or an op just before it: nothing is quantized there"

"""Error that no operand explains: an op's constant, a kernel, or a runtime's optimiser."""

from collections.abc import Iterator

from nsreport.judging.causes.suspects import MOST, SOUND_DB, Hit, Suspects, part_of
from nsreport.report.ranking import optimiser_cost_db
from nsreport.report.schema import Finding, Measurement
from nsreport.report.sums import sqnr_db
from nsreport.wording import counted

# Float32 arithmetic in another order stays above this.
FLOAT_NOISE_DB = 60


def non_finite(measurement: Measurement) -> Iterator[Finding]:
    for layer in [layer for layer in measurement.layers if layer.cumulative.non_finite][:1]:
        values = counted(layer.cumulative.non_finite, "inf or NaN value")
        evidence = f"`{layer.name}` is the first layer to give {values} where the reference is finite."
        yield Finding(cause="non-finite", layers=[layer.name], evidence=evidence)


def constants(suspects: Suspects) -> Iterator[Hit]:
    for layer in suspects:
        found = layer.evidence.constants if layer.evidence else []
        is_clear = (layer.local_sqnr_db or 0) < FLOAT_NOISE_DB and (layer.sampled or not layer.quantized)
        if found and is_clear and layer.local_sqnr_db is not None:
            said = (f"{c.what} is {c.candidate}, and {c.reference} in the reference" for c in found[:3])
            evidence, first = f"In `{layer.name}`, {'; '.join(said)}.", found[0]
            is_norm = "batch_norm" in (layer.kind, *layer.candidate_ops)
            variant = "folded" if is_norm and "factor" in first.what else ""
            if first.candidate == "dropout" or first.what == "`training`":
                variant = "training"
            elif first.reference == "nothing":
                variant = "extra"
                evidence = (
                    f"At `{layer.name}` the candidate applies {first.candidate}, and the reference nothing."
                )
            elif first.candidate == "nothing":
                variant = "missing"
                evidence = (
                    f"At `{layer.name}` the reference applies {first.reference}, and the candidate nothing."
                )
            yield Hit(
                "constants-differ", layer, part_of(layer, "other", *["bias"] * is_norm), evidence, variant
            )


def saturation(suspects: Suspects) -> Iterator[Hit]:
    """Kernels whose 16-bit sums overflow, as with full-range activations on a CPU without VNNI."""
    for layer in suspects:
        if layer.sampled and layer.sampled.kernel_error > MOST * layer.sampled.local_error > 0:
            evidence = (
                f"In `{layer.name}` the kernel differs from exact arithmetic on the same integers, "
                f"which makes {part_of(layer, 'other'):.0%} of the layer's error."
            )
            yield Hit("saturation", layer, part_of(layer, "other"), evidence)


def optimiser(suspects: Suspects, is_asked: bool) -> None:
    """An optimiser is also what brings in the kernels that overflow, and those have their finding."""
    sums, cost_db = suspects.measurement.optimiser, optimiser_cost_db(suspects.measurement)
    if not (sums and cost_db) or any(
        each.cause in ("saturation", "bias-overflow") for each in suspects.found
    ):
        return
    if sqnr_db(sums.signal, sums.on) > SOUND_DB and not is_asked:
        return
    on_db, off_db = (f"{sqnr_db(sums.signal, error):.1f} dB" for error in (sums.on, sums.off))
    evidence = f"On one batch the file is at {on_db}, and at {off_db} with the runtime's optimiser off."
    count = len(suspects.found)
    suspects.accuse([Hit("runtime-differs", layer, part_of(layer, "other"), evidence) for layer in suspects])
    # Watching a layer can keep the optimiser from rewriting it, and then no layer shows the error.
    layers = suspects.found.pop().layers if len(suspects.found) > count else []
    explains = round(1 - sums.off / sums.on, 4)
    suspects.found.append(
        Finding(cause="runtime-differs", layers=layers, evidence=evidence, explains=explains)
    )

"""What one backend's figures cover, and what they leave out."""

from nsreport.rendering.sections.outputs.readings import reading_line
from nsreport.rendering.sections.runtime_gap import gap_line
from nsreport.rendering.sections.section import Section, listing, table
from nsreport.report import notation
from nsreport.report.schema import Measurement, Run
from nsreport.wording import counted, listed, name

_NAMED_BATCHES = 4


def coverage(run: Run) -> str:
    if run.current is None:
        return ""
    covered = run.current.coverage
    compared = f"{covered.compared_layers:,} of {counted(covered.layers, 'layer')}"
    quantized = counted(covered.quantized_layers, "layer")
    sizes = ""
    if covered.weights:
        compared += f" and {notation.portion(covered.compared_weights, covered.weights)} of the weights"
        quantized += f" and {notation.portion(covered.quantized_weights, covered.weights)} of the weights"
        sizes = (
            f", from {notation.size(covered.reference_weight_bytes)} to {notation.size(covered.weight_bytes)}"
        )
        if held := notation.held_size(covered):
            sizes += f" when packed; the model holds {held}"
    where = f"on {counted(run.current.samples, 'sample')} with {name(run.backend)}"
    covering = f"Compared {compared} {where}. Quantized: {quantized}{sizes}."
    if run.current.why_no_layers:
        covering = f"Compared only the outputs, {where}."
    bounds = run.change.interval if run.change else None
    chance = f"The SQNR's change has a 95% interval of {notation.gain_interval(bounds)}." if bounds else ""
    rest = [chance, _sampling_line(run.current), reading_line(run.current), gap_line(run.current)]
    return " ".join(filter(None, [covering, *rest]))


def gaps(run: Run) -> list[Section]:
    """What was not compared, not fused, or changed in order to measure."""
    if run.current is None:
        return []
    unmatched = [[name(entry.name), entry.side, entry.reason] for entry in run.current.unmatched]
    return [
        *table("Not compared", ["Name", "In the", "Reason"], unmatched),
        *listing("Missed fusions", [listed(layers, 8) for layers in run.current.missed_fusions]),
        *listing("Notes on the measurement", run.current.notes),
    ]


def _sampling_line(measurement: Measurement) -> str:
    """Empty where they cover every batch."""
    sampling = measurement.sampling
    if not measurement.is_explained:
        return "The layers' errors were not measured; `--explain` measures them."
    if sampling is None or len(sampling.batches) >= measurement.batches:
        return ""
    if not sampling.batches:
        return "None of this shard's batches was sampled for the local figures; the merged report has them."
    if sampling.is_by_error:
        return (
            f"The layers' figures are from the worst {len(sampling.batches):,} "
            f"of {counted(measurement.batches, 'batch')}."
        )
    line = f"Local figures are from {len(sampling.batches):,} of {counted(measurement.batches, 'batch')}"
    if not sampling.added:
        return f"{line}, spread evenly."
    added = ", ".join(map(str, sampling.added[:_NAMED_BATCHES]))
    more = " and others" if len(sampling.added) > _NAMED_BATCHES else ""
    which = (
        f"batches {added}{more}, which stand" if len(sampling.added) > 1 else f"batch {added}, which stands"
    )
    return f"{line}: an even spread, and {which} out."

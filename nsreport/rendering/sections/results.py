"""Sections of one backend's figures, and of what they leave out."""

from nsreport.rendering.sections.outputs import reading_line, sample_name
from nsreport.rendering.sections.runtime_gap import gap_line
from nsreport.rendering.sections.sampling import sampling_line
from nsreport.rendering.sections.section import Section, figure, listing, table
from nsreport.report import notation
from nsreport.report.schema import Accuracy, Measurement, Run
from nsreport.wording import counted, listed, name


def _flipped(accuracy: Accuracy) -> str:
    flipped = f"{counted(accuracy.flipped, 'prediction')} flipped"
    if not accuracy.flipped or accuracy.mcnemar_p is None:
        return flipped
    counts = f"{accuracy.right_to_wrong:,} right to wrong, {accuracy.wrong_to_right:,} wrong to right"
    return f"{flipped} ({counts}; McNemar's p = {notation.significant(accuracy.mcnemar_p, 2)})"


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
    rest = [chance, sampling_line(run.current), reading_line(run.current), gap_line(run.current)]
    return " ".join(filter(None, [covering, *rest]))


def samples(measurement: Measurement) -> list[Section]:
    """The samples that suffer most, and the predictions that flipped."""
    worst = [
        [
            str(sample.batch),
            str(sample.index),
            name(sample.output),
            notation.decibels(notation.NOT_FINITE if sample.sqnr_db is None else sample.sqnr_db),
            sample_name(measurement, sample.batch, sample.index),
        ]
        for sample in measurement.worst_samples
    ]
    columns = ("Batch", "Index", "Output", figure("SQNR"), "Sample")
    sections = table("Worst samples", columns, worst, "Batches and indices count from 0.")
    if accuracy := measurement.accuracy:
        flips = [
            [
                *map(_label, (flip.batch, flip.index, flip.label, flip.reference, flip.candidate)),
                sample_name(measurement, flip.batch, flip.index),
            ]
            for flip in accuracy.flips
        ]
        footnote = f"Of {accuracy.labelled:,} labelled, {_flipped(accuracy)}."
        titles = ["Batch", "Index", "Label", "Reference", "Candidate", "Sample"]
        sections += table("Flipped predictions", titles, flips, footnote)
    return sections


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


def layers(measurement: Measurement) -> list[Section]:
    rows = [
        [
            name(layer.name),
            layer.kind,
            notation.storage(layer),
            notation.weight_sqnr(layer),
            *notation.layer_sqnrs(layer),
            *("" if part is None else notation.percent(part, 1) for part in (layer.harm, layer.share)),
        ]
        for layer in measurement.layers
    ]
    titles = ("Weights, dB", "Local, dB", "Cumulative, dB", "Harm", "Share")
    return table("Layers", ["Layer", "Kind", "Stored as", *map(figure, titles)], rows)


def _label(value: int | str) -> str:
    return name(value) if isinstance(value, str) else str(value)

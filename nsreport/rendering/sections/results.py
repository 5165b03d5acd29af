"""Sections of one backend's figures, and of what they leave out."""

from nsreport.rendering.sections import costs, language, notation
from nsreport.rendering.sections.leading import Lead, lead
from nsreport.rendering.sections.outputs import reading_line, sample_name
from nsreport.rendering.sections.runtime_gap import gap_line
from nsreport.rendering.sections.sampling import sampling_line
from nsreport.rendering.sections.section import Section, figure, listing, table
from nsreport.report.schema import Accuracy, Measurement, Run
from nsreport.wording import counted, listed, name

_METRICS_IN_A_LINE = 4


def key_figures(run: Run) -> str:
    """What a reviewer wants beside the headline's figure, on one line."""
    if run.current is None:
        return ""
    shown = lead(run)
    parts = _output_figures(shown) if shown else []
    parts += language.key_figures(run)
    if accuracy := run.current.accuracy:
        was = candidate_accuracy(run.previous.accuracy) if run.previous and run.previous.accuracy else ""
        parts.append(
            f"Accuracy: {_now_and_was(candidate_accuracy(accuracy), was)}, reference "
            f"{reference_accuracy(accuracy)}, {_flipped(accuracy)}"
        )
    earlier = (
        {s.name: notation.significant(s.candidate, 4) for s in run.previous.metrics} if run.previous else {}
    )
    for score in run.current.metrics[:_METRICS_IN_A_LINE]:
        now, reference = (notation.significant(value, 4) for value in (score.candidate, score.reference))
        parts.append(
            f"{name(score.name)}: {_now_and_was(now, earlier.get(score.name, ''))}, reference {reference}"
        )
    return " · ".join(filter(None, [*parts, *costs.key_figures(run), gap_line(run.current)]))


def _output_figures(shown: Lead) -> list[str]:
    output, before = shown.output, shown.before
    parts = []
    if shown.drop_interval:
        parts.append(f"95% interval of the change: {notation.gain_interval(shown.drop_interval)}")
    elif output.interval and not shown.drop:
        parts.append(f"95% interval: {notation.interval(output.interval)}")
    if output.top1_agreement is not None:
        was = notation.percent(before.top1_agreement, 1) if before else ""
        parts.append(f"Top-1 agreement: {_now_and_was(notation.percent(output.top1_agreement, 1), was)}")
    if output.disagreement is not None and not output.is_labels:
        was = notation.percent(before.disagreement, 1) if before else ""
        parts.append(f"Decisions flipped: {_now_and_was(notation.percent(output.disagreement, 1), was)}")
    return parts


def _flipped(accuracy: Accuracy) -> str:
    flipped = f"{counted(accuracy.flipped, 'prediction')} flipped"
    if not accuracy.flipped or accuracy.mcnemar_p is None:
        return flipped
    counts = f"{accuracy.right_to_wrong:,} right to wrong, {accuracy.wrong_to_right:,} wrong to right"
    return f"{flipped} ({counts}; McNemar's p = {notation.significant(accuracy.mcnemar_p, 2)})"


def candidate_accuracy(accuracy: Accuracy) -> str:
    return notation.portion(accuracy.candidate_correct, accuracy.labelled, 1)


def reference_accuracy(accuracy: Accuracy) -> str:
    return notation.portion(accuracy.reference_correct, accuracy.labelled, 1)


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
    return " ".join(filter(None, [covering, sampling_line(run.current), reading_line(run.current)]))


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
        footnote = f"{accuracy.flipped:,} of {counted(accuracy.labelled, 'labelled prediction')} flipped."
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


def _now_and_was(now: str, was: str) -> str:
    return f"{now} (was {was})" if was and was != now else now

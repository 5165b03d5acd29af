"""Sections of one backend's figures, and of what they leave out."""

from nsreport.rendering import figures
from nsreport.rendering.leading import is_centred, lead, previous_output
from nsreport.rendering.section import Column, Section, figure, listing, table
from nsreport.rendering.text import name, names
from nsreport.schema import Accuracy, Measurement, Output, Run
from nsreport.wording import counted


def key_figures(run: Run) -> str:
    """What a reviewer wants beside the headline's figure, on one line."""
    shown = lead(run)
    if not (shown and run.current):
        return ""
    output, before = shown.output, shown.before
    parts = []
    if shown.drop_interval:
        parts.append(f"95% interval of the change: {figures.gain_interval(shown.drop_interval)}")
    elif output.interval:
        parts.append(f"95% interval: {figures.interval(output.interval)}")
    if output.top1_agreement is not None:
        was = figures.percent(before.top1_agreement, 1) if before else ""
        parts.append(f"Top-1 agreement: {_now_and_was(figures.percent(output.top1_agreement, 1), was)}")
    if accuracy := run.current.accuracy:
        was = candidate_accuracy(run.previous.accuracy) if run.previous and run.previous.accuracy else ""
        parts.append(
            f"Accuracy: {_now_and_was(candidate_accuracy(accuracy), was)}, reference "
            f"{reference_accuracy(accuracy)}, {counted(accuracy.flipped, 'prediction')} flipped"
        )
    if metric := run.current.metric:
        earlier = run.previous.metric if run.previous else None
        was = figures.significant(earlier.candidate, 4) if earlier else ""
        parts.append(
            f"{name(metric.name)}: {_now_and_was(figures.significant(metric.candidate, 4), was)}, "
            f"reference {figures.significant(metric.reference, 4)}"
        )
    return " · ".join(parts)


def candidate_accuracy(accuracy: Accuracy) -> str:
    return figures.portion(accuracy.candidate_correct, accuracy.labelled, 1)


def reference_accuracy(accuracy: Accuracy) -> str:
    return figures.portion(accuracy.reference_correct, accuracy.labelled, 1)


def coverage(run: Run) -> str:
    if run.current is None:
        return ""
    covered = run.current.coverage
    compared = f"{covered.compared_layers:,} of {counted(covered.layers, 'layer')}"
    quantized = counted(covered.quantized_layers, "layer")
    sizes = ""
    if covered.weights:
        compared += f" and {figures.portion(covered.compared_weights, covered.weights)} of the weights"
        quantized += f" and {figures.portion(covered.quantized_weights, covered.weights)} of the weights"
        sizes = (
            f", from {figures.size(covered.reference_weight_bytes)} to {figures.size(covered.weight_bytes)}"
        )
    samples = counted(run.current.samples, "sample")
    return f"Compared {compared} on {samples} with {name(run.backend)}. Quantized: {quantized}{sizes}."


def outputs(run: Run) -> list[Section]:
    current = run.current.outputs if run.current else []
    titles = ("SQNR", "Centred SQNR", "95% interval", "Previous", "Top-1 agreement", "KL", "Cosine")
    columns: list[Column | str] = ["Output", *map(figure, titles), figure("Largest error")]
    rows = [_output_row(output, previous_output(run, output)) for output in current]
    footnote = "For logits, the gate, the interval and the previous figure use the centred SQNR."
    return table("Outputs", columns, rows, footnote if any(map(is_centred, current)) else "")


def samples(measurement: Measurement) -> list[Section]:
    """The samples that suffer most, and the predictions that flipped."""
    worst = [
        [str(sample.batch), str(sample.index), name(sample.output), figures.decibels(sample.sqnr_db)]
        for sample in measurement.worst_samples
    ]
    columns = ("Batch", "Index", "Output", figure("SQNR"))
    sections = table("Worst samples", columns, worst, "Batches and indices count from 0.")
    if accuracy := measurement.accuracy:
        flips = [
            [str(value) for value in (flip.batch, flip.index, flip.label, flip.reference, flip.candidate)]
            for flip in accuracy.flips
        ]
        footnote = f"{accuracy.flipped:,} of {counted(accuracy.labelled, 'labelled prediction')} flipped."
        titles = ["Batch", "Index", "Label", "Reference", "Candidate"]
        sections += table("Flipped predictions", titles, flips, footnote)
    return sections


def gaps(run: Run) -> list[Section]:
    """What was not compared, not fused, or changed in order to measure."""
    if run.current is None:
        return []
    unmatched = [[name(entry.name), entry.side, entry.reason] for entry in run.current.unmatched]
    return [
        *table("Not compared", ["Name", "In the", "Reason"], unmatched),
        *listing("Missed fusions", [names(layers, 8) for layers in run.current.missed_fusions]),
        *listing("Notes on the measurement", run.current.notes),
    ]


def layers(measurement: Measurement) -> list[Section]:
    rows = [
        [
            name(layer.name),
            layer.kind,
            figures.storage(layer),
            figures.weight_sqnr(layer),
            *figures.layer_sqnrs(layer),
            "" if layer.share is None else figures.percent(layer.share, 1),
        ]
        for layer in measurement.layers
    ]
    titles = ("Weights, dB", "Local, dB", "Cumulative, dB", "Share")
    return table("Layers", ["Layer", "Kind", "Stored as", *map(figure, titles)], rows)


def _now_and_was(now: str, was: str) -> str:
    return f"{now} (was {was})" if was and was != now else now


def _output_row(output: Output, before: Output | None) -> list[str]:
    return [
        name(output.name),
        figures.decibels(output.sqnr_db),
        "" if output.centred_sqnr_db is None else figures.decibels(output.centred_sqnr_db),
        figures.interval(output.interval) if output.interval else "",
        figures.decibels(before.gated_db) if before else "",
        "" if output.top1_agreement is None else figures.percent(output.top1_agreement, 1),
        "" if output.kl is None else figures.significant(output.kl),
        "" if output.cosine is None else figures.number(output.cosine, 5),
        "" if output.max_error is None else figures.significant(output.max_error),
    ]

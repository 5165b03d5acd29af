"""The samples that suffer most, the predictions that flipped and the labels that differ."""

from collections.abc import Sequence

from nsreport.rendering.sections.section import Column, Section, figure, table
from nsreport.report import notation
from nsreport.report.schema import Accuracy, Measurement
from nsreport.wording import counted, name


def samples(measurement: Measurement) -> list[Section]:
    def listed(
        title: str,
        columns: Sequence[Column | str],
        rows: Sequence[tuple[int, int | None, list[str]]],
        note: str,
    ) -> list[Section]:
        cells = []
        for batch, index, own in rows:
            text = measurement.sample_names.get(f"{batch}:{index}")
            cells.append([str(batch), "" if index is None else str(index), *own, name(text) if text else ""])
        return table(title, ["Batch", "Index", *columns, "Sample"], cells, note)

    worst = [
        (
            k.batch,
            k.index,
            [name(k.output), notation.decibels(notation.NOT_FINITE if k.sqnr_db is None else k.sqnr_db)],
        )
        for k in measurement.worst_samples
    ]
    sections = listed("Worst samples", ["Output", figure("SQNR")], worst, "Batches and indices count from 0.")
    if accuracy := measurement.accuracy:
        flips = [
            (k.batch, k.index, [*map(_label, (k.label, k.reference, k.candidate))]) for k in accuracy.flips
        ]
        sections += listed(
            "Flipped predictions", ["Label", "Reference", "Candidate"], flips, _flipped(accuracy)
        )
    differences = [
        (
            k.batch,
            k.index,
            [name(output.name), ", ".join(map(str, k.position)), name(k.reference), name(k.candidate)],
        )
        for output in measurement.outputs
        for k in (output.sums.answers.differences if output.sums.answers else [])
    ]
    columns = ["Output", "Position", "Reference", "Candidate"]
    return sections + listed("The first labels that differ", columns, differences, "")


def _flipped(accuracy: Accuracy) -> str:
    flipped = f"Of {accuracy.labelled:,} labelled, {counted(accuracy.flipped, 'prediction')} flipped"
    if not accuracy.flipped or accuracy.mcnemar_p is None:
        return f"{flipped}."
    counts = f"{accuracy.right_to_wrong:,} right to wrong, {accuracy.wrong_to_right:,} wrong to right"
    return f"{flipped} ({counts}; McNemar's p = {notation.significant(accuracy.mcnemar_p, 2)})."


def _label(value: int | str) -> str:
    return name(value) if isinstance(value, str) else str(value)

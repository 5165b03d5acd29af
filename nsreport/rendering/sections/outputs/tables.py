"""The tables of the outputs' figures, their parts and the metrics."""

from nsreport.judging.figures.line import Line
from nsreport.rendering.sections.leading import previous_output
from nsreport.rendering.sections.outputs import language
from nsreport.rendering.sections.outputs.readings import readings
from nsreport.rendering.sections.section import Column, Section, figure, table
from nsreport.report import notation
from nsreport.report.schema import Measurement, Output, Run
from nsreport.wording import name


def outputs(run: Run) -> list[Section]:
    if run.current is None:
        return []
    current = run.current.outputs
    titles = (
        *("SQNR", "Centred SQNR", "95% interval", "Previous", "Agreement", "Differ", "KL"),
        *("Cosine", "Worst sample's cosine", "Largest error"),
    )
    columns: list[Column | str] = ["Output", *map(figure, titles)]
    rows = [_output_row(output, previous_output(run, output)) for output in current]
    footnote = "For logits, the gate, the interval and the previous figure use the centred SQNR."
    return [
        *table("Outputs", columns, rows, footnote if any(each.is_centred for each in current) else ""),
        *language.distributions(run),
        *language.worst_positions(run.current),
        *_parts(run),
        *readings(run),
        *_metrics(run.current, run.previous),
    ]


def _output_row(output: Output, before: Output | None) -> list[str]:
    was = notation.decibels(before.gated_db) if before and before.has_sqnr else ""
    if before is not None and before.is_labels:
        was = f"{notation.percent(before.disagreement, 1)} differ"
    return [
        name(output.name),
        notation.decibels(output.sqnr_db) if output.has_sqnr else "",
        "" if output.centred_sqnr_db is None else notation.decibels(output.centred_sqnr_db),
        notation.interval(output.interval) if output.interval else "",
        was,
        "" if output.agreement is None else notation.percent(output.agreement, 1),
        "" if output.disagreement is None else notation.percent(output.disagreement, 1),
        "" if output.kl is None else notation.significant(output.kl),
        "" if output.cosine is None else notation.number(output.cosine, 5),
        "" if output.worst_cosine is None or output.is_centred else notation.number(output.worst_cosine, 5),
        "" if output.max_error is None else notation.significant(output.max_error),
    ]


def _parts(run: Run) -> list[Section]:
    assert run.current
    drops = {(drop.output, drop.part): drop for drop in run.change.drops} if run.change else {}
    rows = [
        [
            name(output.name),
            part.name,
            notation.decibels(part.sqnr_db),
            notation.gain(drop.drop_db) if (drop := drops.get((output.name, part.name))) else "",
        ]
        for output in run.current.outputs
        for part in output.parts
    ]
    footnote = "These differ so much in size that the larger would hide the smaller's error."
    return table("Parts judged apart", ["Output", "Part", figure("SQNR"), figure("Change")], rows, footnote)


def _metrics(current: Measurement, previous: Measurement | None) -> list[Section]:
    earlier = {score.name: score.candidate for score in previous.metrics} if previous else {}
    rows = [
        [
            name(k.name),
            *map(Line(k.kind, "", None).written, (k.reference, earlier.get(k.name), k.candidate)),
            {True: "higher", False: "lower", None: "not known"}[k.higher_is_better],
            "the mean of the batches" if k.totals else "all samples at once",
        ]
        for k in current.metrics
    ]
    figures = map(figure, ("Reference", "Previous", "Candidate"))
    return table("Metrics", ["Metric", *figures, "Better", "Over"], rows)

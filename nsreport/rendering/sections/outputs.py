"""Sections about the outputs: their figures, how each was read, and what was left out."""

from nsreport.rendering.sections import language
from nsreport.rendering.sections.leading import previous_output
from nsreport.rendering.sections.section import Column, Section, figure, table
from nsreport.report import notation
from nsreport.report.schema import LeftOut, Measurement, Output, Reading, Run, SkippedOutput
from nsreport.wording import counted, listed, name

_SOURCES = {
    "declared": "declared",
    "model": "from the model's class",
    "values": "from the reference's values",
    "name": "guessed from its name",
    "default": "by default",
}
_LEFT_OUT = {
    "offset": "each row's mean",
    "padding": "padded positions",
    "masked": "masked values",
    "fraction": "fractions",
    "numbers": "the size of the differences",
}
_SKIPPED = {
    "cache": "a cache",
    "loss": "a loss beside other outputs",
    "ignored": "as the options ask",
    "unreadable": "it cannot be read",
    "missing": "the candidate lacks it",
    "inner": "an inner state that the candidate does not return",
    "dropped": "the candidate does not return it",
    "extra": "only the candidate returns it",
}
_NAMED_IN_A_LINE = 3


def reading_line(measurement: Measurement) -> str:
    """In one sentence, how the outputs were read."""
    groups: dict[str, list[str]] = {}
    for output in measurement.outputs:
        padding = ", without padding" if output.sums.padding else ""
        groups.setdefault(f"{_role(output.reading)}{padding}", []).append(output.name)
    parts = [f"{listed(outputs, _NAMED_IN_A_LINE)} as {role}" for role, outputs in groups.items()]
    unjudged = [each.name for each in measurement.skipped_outputs if each.why != "cache"]
    unjudged += [output.name for output in measurement.outputs if output.sums.unlike_batches]
    left_out = f" Not compared: {listed(unjudged, _NAMED_IN_A_LINE)}." if unjudged else ""
    return (f"Read {'; '.join(parts[:5])}." if parts else "") + left_out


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
        *_readings(run),
        *_differences(run.current),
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


def _readings(run: Run) -> list[Section]:
    assert run.current
    earlier = run.change.previous_outputs if run.change else {}
    rows = []
    for output in run.current.outputs:
        was = earlier.get(output.name, output.name)
        shown = name(output.name) + (f", was {name(was)}" if was != output.name else "")
        rows.append([shown, _role(output.reading), "; ".join(_left_out_of(output)) or "nothing"])
    rows += [
        [name(each.name), "not read", f"all: {_why_skipped(each)}"] for each in run.current.skipped_outputs
    ]
    guesses = any(each.guessed for output in run.current.outputs for each in output.left_out)
    footnote = "What a guess leaves out is still summed, and is an error if it alone would fail the gate."
    return table("How the outputs were read", ["Output", "Read as", "Left out"], rows, footnote * guesses)


def _role(reading: Reading) -> str:
    axis = f" on axis {reading.axis}" if reading.axis != -1 else ""
    return f"{reading.role}{axis} ({_SOURCES[reading.source]}{', not gated' * (not reading.is_gated)})"


def _left_out_of(output: Output) -> list[str]:
    if output.sums.unlike_batches:
        return [f"all: the shapes differ in {counted(output.sums.unlike_batches, 'batch')}"]
    return [_left_out(output, each) for each in output.left_out]


def _left_out(output: Output, left_out: LeftOut) -> str:
    what, mask, padding = (
        _LEFT_OUT[left_out.kind],
        output.reading.mask,
        output.sums.padding,
    )
    level = f"at {notation.decibels(left_out.sqnr_db)}"
    if left_out.kind == "padding" and mask and padding:
        value = "negative" if mask.argument == "labels" else f"{'not ' * mask.zero_keeps}0"
        what = f"positions where {name(mask.argument)} is {value}"
        if output.is_labels:
            level = f"of which {notation.portion(round(padding.error), padding.count)} differ"
    return f"{what}, {level}" + " (a guess)" * left_out.guessed


def _why_skipped(skipped: SkippedOutput) -> str:
    return _SKIPPED[skipped.why] + (f" ({name(skipped.detail)})" if skipped.detail else "")


def _differences(measurement: Measurement) -> list[Section]:
    rows = [
        [
            name(output.name),
            str(each.batch),
            "" if each.index is None else str(each.index),
            ", ".join(map(str, each.position)),
            name(each.reference),
            name(each.candidate),
            sample_name(measurement, each.batch, each.index),
        ]
        for output in measurement.outputs
        for each in (output.sums.answers.differences if output.sums.answers else [])
    ]
    columns = ["Output", "Batch", "Index", "Position", "Reference", "Candidate", "Sample"]
    return table("The first labels that differ", columns, rows)


def _metrics(current: Measurement, previous: Measurement | None) -> list[Section]:
    earlier = (
        {score.name: notation.significant(score.candidate, 4) for score in previous.metrics}
        if previous
        else {}
    )
    rows = [
        [
            name(score.name),
            notation.significant(score.reference, 4),
            earlier.get(score.name, ""),
            notation.significant(score.candidate, 4),
            {True: "higher", False: "lower", None: "not known"}[score.higher_is_better],
            "the mean of the batches" if score.totals else "all samples at once",
        ]
        for score in current.metrics
    ]
    columns: list[Column | str] = [
        "Metric",
        *map(figure, ("Reference", "Previous", "Candidate")),
        "Better",
        "Over",
    ]
    return table("Metrics", columns, rows)


def sample_name(measurement: Measurement, batch: int, index: int | None) -> str:
    text = measurement.sample_names.get(f"{batch}:{index}")
    return name(text) if text else ""

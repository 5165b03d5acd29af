"""How each output was read, and what that leaves out."""

from nsreport.rendering.sections.section import Section, table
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


def readings(run: Run) -> list[Section]:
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

"""What a guess about an output leaves out.

If the run would fail by that alone, the guess decides: an error.
"""

from collections.abc import Iterator

from nsreport.judging.figures.parts import chance_db
from nsreport.judging.gates.floors import floor_db
from nsreport.judging.gates.limits import Limits
from nsreport.report.schema import Change, LeftOutKind, Measurement, Reason
from nsreport.wording import name

# What is left out, and what to declare about it.
_LEFT_OUT: dict[LeftOutKind, tuple[str, str]] = {
    "offset": (
        "the mean of each row, which centring removes",
        "`--read {}=logits:AXIS` if a softmax follows, or else `multilabel` or `values`",
    ),
    "padding": ("the positions taken for padding", "`--mask 1-keeps`, `0-keeps` or `none`"),
    "masked": ("the values taken for a mask", "`--read {}=logits` if they are one"),
    "fraction": ("the fractions that rounding to labels hides", "`--read {}=values` or `labels`"),
    "numbers": ("the size of the differences", "`--read {}=values` if they are quantities, or else `labels`"),
}


def guessed_levels(current: Measurement, limits: Limits) -> Iterator[Reason]:
    floor = floor_db(limits)
    for output in current.gated_outputs:
        for each in (each for each in output.left_out if each.guessed and each.kind != "numbers"):
            is_count = output.is_labels and each.kind == "padding"
            least = floor if is_count or limits.min_sqnr is None else limits.min_sqnr
            if each.sqnr_db is None or each.sqnr_db + chance_db(each.count) * (not is_count) < least:
                level = "is not finite" if each.sqnr_db is None else f"is at {each.sqnr_db:.2f} dB"
                yield _left_out(output.name, each.kind, level)
        as_values = output.sqnr_db if output.varying_sqnr_db is None else output.varying_sqnr_db
        if output.answers and output.sums.variation and as_values is not None and as_values < floor:
            role = output.reading.role
            text = (
                f"{name(output.name)} is guessed to hold {role}, and as values it is at {as_values:.2f} dB."
            )
            yield Reason.of("left-out", "error", text, f"Declare `--read {output.name}={role}` or `values`.")


def guessed_drops(change: Change, limits: Limits) -> Iterator[Reason]:
    for drop in change.drops:
        is_sure = drop.drop_db > limits.max_drop and (drop.beyond_chance or drop.is_unclear)
        if drop.kind not in ("whole", "part", "labels") and is_sure:
            yield _left_out(drop.output, drop.kind, f"dropped by {drop.drop_db:.2f} dB")


def _left_out(output: str, kind: LeftOutKind, what_it_did: str) -> Reason:
    what, declaration = _LEFT_OUT[kind]
    text = f"A guess about {name(output)} leaves out {what}, and that {what_it_did}."
    return Reason.of("left-out", "error", text, f"Declare {declaration.format(output)}.")

"""How far each output fell from the previous model's: whole, in parts, and in what is left out of it."""

import math
from collections.abc import Hashable, Iterator, Sequence
from typing import Literal

from nsreport.judging.chance import SIGNIFICANT, fisher_test, paired_test
from nsreport.judging.figures import parts
from nsreport.judging.figures.outputs import left_out_sums
from nsreport.report.renaming import renamed
from nsreport.report.schema import Drop, LeftOutKind, Output, Sums
from nsreport.report.sums import IDENTICAL_DB, drop_db, figure_db

# So many more of the labels differ that it is worth a warning, however few they are.
_LARGE_RISE = 0.25


def previous_outputs(previous: Sequence[Output], current: Sequence[Output]) -> dict[str, str]:
    """Each output's earlier name. The reference's values tell most: removing one renumbers a tuple."""

    def marks(output: Output) -> list[Hashable]:
        content = (output.sums.raw.signal, output.sums.raw.count) if output.sums.raw.signal else id(output)
        found: list[Hashable] = [
            (output.name, content),
            content,
            output.name,
            (output.is_labels, tuple(output.shape[1:])),
        ]
        return [*found, output.is_labels] if len(previous) == len(current) else found

    return renamed(*({output.name: marks(output) for output in side} for side in (previous, current)))


def drops_of(before: Output, after: Output) -> Iterator[Drop]:
    """Nothing, if the two cannot be compared."""
    if not after.reading.is_gated:
        return
    if before.is_labels and after.is_labels:
        yield from _label_drops(before, after)
    elif before.has_sqnr and after.has_sqnr and before.gated_db is not None and after.gated_db is not None:
        yield from _value_drops(before, after)


def _value_drops(before: Output, after: Output) -> Iterator[Drop]:
    is_alike = before.is_centred == after.is_centred and before.reading.axis == after.reading.axis
    old, new = (output.gated_db if is_alike else output.sqnr_db for output in (before, after))
    assert old is not None and new is not None
    whole = Drop(output=after.name, kind="whole", before=old, after=new, drop_db=drop_db(old, new))
    # One number a batch within a larger result, such as a tuple's loss, moves by many dB by chance.
    is_nested_scalar = not after.shape and after.name != "output"
    is_unclear = is_nested_scalar and 0 < whole.drop_db <= parts.chance_db(after.sums.raw.count)
    yield whole.replace(beyond_chance=not is_unclear, is_unclear=is_unclear)
    for part in parts.find_parts(after) if is_alike else ():
        sums = [parts.sums_of(output, part, after) for output in (before, after)]
        if sums[0] and sums[1]:
            yield _drop(after, "part", sums[0], sums[1], part.chance_db, part.name)
    yield from _left_out_drops(before, after)


def _left_out_drops(before: Output, after: Output) -> Iterator[Drop]:
    earlier = left_out_sums(before)
    for kind, new in left_out_sums(after).items():
        if not any(each.kind == kind and each.guessed for each in after.left_out):
            continue
        old = earlier.get(kind, Sums(signal=new.signal, count=new.count))
        if kind == "padding" and after.is_labels:
            wrong = round(old.error), round(new.error)
            yield _label_drop(after, new.count, wrong, fisher_test(new.count, *wrong)).replace(kind=kind)
        elif kind == "offset":
            # The offset's own error is one value a row, and so unstable. What counts is what it adds.
            scale = old.signal / new.signal if new.signal else 1
            was, now = (
                Sums(signal=old.signal, error=before.sums.gated.error + error, count=1)
                for error in (old.error, new.error * scale)
            )
            yield _drop(after, kind, was, now)
        else:
            yield _drop(after, kind, old, new, parts.chance_db(new.count))


def _drop(
    output: Output,
    kind: LeftOutKind | Literal["part"],
    old: Sums,
    new: Sums,
    chance_db: float = 0,
    part: str = "",
) -> Drop:
    before, after = (-IDENTICAL_DB if (db := figure_db(sums)) is None else db for sums in (old, new))
    drop = drop_db(before, after)
    return Drop(
        output=output.name,
        kind=kind,
        part=part,
        before=before,
        after=after,
        drop_db=drop,
        beyond_chance=drop > chance_db,
    )


def _label_drops(before: Output, after: Output) -> Iterator[Drop]:
    if (old := before.sums.answers) and (new := after.sums.answers):
        total, wrong = max(old.total, new.total), (old.wrong, new.wrong)
        drop = _label_drop(after, total, wrong, paired_test(total, wrong, (old.batches, new.batches)))
        yield drop.replace(before=before.disagreement or 0, after=after.disagreement or 0)
        yield from _left_out_drops(before, after)


def _label_drop(output: Output, total: int, wrong: tuple[int, int], p_value: float) -> Drop:
    before, after = (count / max(total, 1) for count in wrong)
    return Drop(
        output=output.name,
        kind="labels",
        before=round(before, 6),
        after=round(after, 6),
        # No difference at all counts as half of one.
        drop_db=round(10 * math.log10(max(wrong[1], 0.5) / max(wrong[0], 0.5)), 4),
        beyond_chance=p_value < SIGNIFICANT,
        p_value=p_value,
        is_unclear=after - before >= _LARGE_RISE and p_value >= SIGNIFICANT,
    )

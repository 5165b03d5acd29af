"""The rules that need no option and no earlier model. They catch ruin, not poor quality."""

from collections.abc import Iterator

from nsreport.judging.chance import SIGNIFICANT, binomial_tail
from nsreport.judging.gates.breaches import breach
from nsreport.judging.gates.limits import Limits
from nsreport.report.schema import AnswerSums, Figure, Measurement, Output, Reason
from nsreport.report.sums import figure_db
from nsreport.wording import counted, name

# The error is half of the signal.
FLOOR_DB = 3.0
_HIGHEST_AGREEMENT_FLOOR = 0.9
KEPT_ACCURACY = 0.9
_DEAD_CLASS = 0.1
# Rows of labels with so few values are tags or decisions, not a vocabulary's tokens.
_MOST_TAGS = 16
# A class's pixels in one image go wrong together, so they count as no more answers than this.
_ANSWERS_IN_A_SAMPLE = 4
# A part this far under the whole is a dead channel, which nobody reads.
_NEGLIGIBLE_DB = -120
# Integers that are this near as numbers may well be quantities.
_NEAR_DB = 20


def floor_db(limits: Limits) -> float:
    return FLOOR_DB if limits.min_sqnr is None else min(limits.min_sqnr, FLOOR_DB)


def constant_agreement(output: Output) -> float:
    return output.answers.constant_agreement if output.answers else 0


def agreement_floor(output: Output) -> float:
    """Halfway from the best constant answer to all."""
    return min((1 + constant_agreement(output)) / 2, _HIGHEST_AGREEMENT_FLOOR)


def independent_answers(sums: AnswerSums, count: int, samples: int) -> int:
    """Of one class, which has `count` answers in so many samples."""
    return count if sums.kind == "token" else min(count, _ANSWERS_IN_A_SAMPLE * samples)


def agreement(current: Measurement, limits: Limits) -> Iterator[Reason]:
    for output in current.gated_outputs:
        if (found := output.agreement) is None:
            continue
        least = agreement_floor(output) if limits.min_agreement is None else limits.min_agreement
        figure = Figure(kind="agreement", name=output.name, value=found, limit=least)
        if limits.min_agreement is not None:
            yield from [breach("below-minimum", figure)] if found < least else []
        elif _is_surely_under_the_floor(output, found) or (output.reading.role == "text" and found < least):
            remedy = "A model under this floor counts as ruined. To allow it, set `--min-agreement` lower."
            is_guess = output.is_labels and output.reading.guessed
            if is_guess and (figure_db(output.sums.raw) or 0) > _NEAR_DB:
                remedy = f"If they are quantities, declare `--read {output.name}=values`, and else `labels`."
                yield breach("left-out", figure, remedy, verdict="error")
            else:
                yield breach("below-floor", figure, remedy)
        elif not output.has_sqnr and (found < 0.5 or found <= constant_agreement(output) < least):
            text = f"Only {found:.0%} of {name(output.name)} agrees, and its answers are too few to judge."
            yield Reason.of("not-judged", "error", text, "Give more inputs.")


def dead_class(current: Measurement, limits: Limits) -> Iterator[Reason]:
    """A rare class hardly moves the agreement. Tokens are left out, since a poor model does lose some."""
    least = _DEAD_CLASS if limits.min_agreement is None else min(limits.min_agreement, _DEAD_CLASS)
    for output in current.gated_outputs:
        sums = output.sums.answers
        if (
            sums is None
            or (sums.kind == "token" and (not output.is_labels or len(sums.classes) > _MOST_TAGS))
            or (output.agreement or 0) < (limits.min_agreement or agreement_floor(output))
        ):
            continue
        tallies = [
            (1 - wrong / count, min(count, _ANSWERS_IN_A_SAMPLE * samples), label)
            for label, (count, wrong, samples) in sums.classes.items()
            if count
        ]
        tested = [tally for tally in tallies if binomial_tail(0, tally[1], 0.5) < SIGNIFICANT]
        dead = [
            (binomial_tail(round(kept * count), count, 0.5) * len(tested), kept, label)
            for kept, count, label in tested
            if kept < least
        ]
        for _, kept, label in sorted(each for each in dead if each[0] < SIGNIFICANT)[:1]:
            figure = Figure(
                kind="agreement", name=output.name, part=f"class {name(label)}", value=kept, limit=least
            )
            yield breach("below-floor", figure, "If that class is not needed, set `--min-agreement 0`.")


def accuracy(current: Measurement, limits: Limits) -> Iterator[Reason]:
    found = current.accuracy
    if found is None or not found.labelled or found.mcnemar_p is None or found.mcnemar_p >= SIGNIFICANT:
        return
    allowed = max((1 - KEPT_ACCURACY) * found.reference, limits.max_metric_loss or 0)
    if found.reference - found.candidate > allowed:
        figure = Figure.fall("accuracy", found.reference, found.candidate, allowed, p_value=found.mcnemar_p)
        yield breach("below-floor", figure, "To allow that, set `--max-metric-loss`.", against="reference")


def values(current: Measurement, limits: Limits) -> Iterator[Reason]:
    """Also for an output whose answers could not show that it is ruined."""
    least = floor_db(limits)
    remedy = "If that is as good as this model gets, set `--min-sqnr` lower."
    # A detector's answers are on its first output, and stand for all of them.
    has_boxes = any(
        o.answers and o.answers.kind == "detections" and _is_judged_by_answers(o, limits)
        for o in current.outputs
    )
    for output in current.gated_outputs:
        if output.gated_db is None or not output.sums.gated.signal or _is_judged_by_answers(output, limits):
            continue
        if has_boxes and output.reading.role == "detections":
            continue
        is_values = output.answers is None or _is_kept_as_values(output)
        if is_values and output.varying_sqnr_db is not None and output.gated_db >= least:
            figure = Figure(kind="varying-sqnr", name=output.name, value=output.varying_sqnr_db, limit=least)
        else:
            figure = Figure(kind="sqnr", name=output.name, value=output.gated_db, limit=least)
        low = [
            Figure(kind="sqnr", name=output.name, part=part.name, value=part.sqnr_db, limit=least)
            for part in sorted(output.parts, key=lambda part: part.sqnr_db)
            if part.sqnr_db + part.chance_db < least
            and part.level_db > _NEGLIGIBLE_DB
            and not part.is_of_samples
        ]
        hint = f" If it holds class scores, declare `--read {output.name}=logits`." * (
            is_values and output.reading.role == "values"
        )
        # `--min-sqnr` gives its own reason for what is under it.
        for each in ([figure] if figure.value < least else low)[:1]:
            if limits.min_sqnr is None or each.kind != "sqnr":
                yield breach("below-floor", each, remedy + hint)


def finite(current: Measurement, limits: Limits) -> Iterator[Reason]:
    for output in (output for output in current.outputs if output.sums.raw.non_finite):
        found = counted(output.sums.raw.non_finite, "inf or NaN value")
        yield Reason.of(
            "non-finite", "fail", f"{name(output.name)} has {found} where the reference is finite."
        )


def _is_kept_as_values(output: Output) -> bool:
    """Rows find their pairs, and embeddings their neighbours, even if all are scaled or turned."""
    return output.reading.role in ("values", "embedding") and not output.sums.tokens


def _is_judged_by_answers(output: Output, limits: Limits) -> bool:
    if output.answers is None or output.agreement is None or _is_kept_as_values(output):
        return False
    if output.reading.role == "probabilities" and (output.gated_db or 0) < -FLOOR_DB:
        return False  # such as their logarithms, which give the same answers
    would_see_a_constant = _is_surely_under_the_floor(output, output.answers.constant_agreement)
    is_clear = output.agreement >= agreement_floor(output) or _is_surely_under_the_floor(
        output, output.agreement
    )
    return would_see_a_constant and (is_clear or limits.min_agreement is not None)


def _is_surely_under_the_floor(output: Output, share: float) -> bool:
    assert output.sums.answers
    sums = output.sums.answers
    count = sums.total // 2 if sums.kind in ("decisions", "detections") else sums.total
    return binomial_tail(round(share * count), count, agreement_floor(output)) < SIGNIFICANT


RULES = (finite, agreement, dead_class, accuracy, values)

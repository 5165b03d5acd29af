"""The reasons that the outputs give. What was not judged, or left out on a guess, is never a plain pass."""

import math
from collections.abc import Iterator, Sequence

from nsreport.config.options import Options
from nsreport.judging.chance import SIGNIFICANT
from nsreport.judging.parts import chance_db
from nsreport.report.schema import Change, Drop, LeftOutKind, Measurement, Output, Reason
from nsreport.report.sums import EXACT_DB
from nsreport.wording import counted, listed

# What is left out, and what to declare about it.
_LEFT_OUT: dict[LeftOutKind, tuple[str, str]] = {
    "offset": (
        "the mean of each row, which centring removes",
        "`--read {name}=logits:AXIS` if a softmax follows, or else `multilabel` or `values`",
    ),
    "padding": ("the positions taken for padding", "`--mask 1-keeps`, `0-keeps` or `none`"),
    "masked": ("the values taken for a mask", "`--read {name}=logits` if they are one"),
    "fraction": ("the fractions that rounding to labels hides", "`--read {name}=values` or `labels`"),
    "numbers": (
        "the size of the differences",
        "`--read {name}=values` if they are quantities, or else `labels`",
    ),
}
_HALF = 0.5


def on_their_own(
    current: Measurement, options: Options, has_previous: bool, has_metric: bool
) -> Iterator[Reason]:
    """`has_metric` if a limit on a metric is applied, which then stands for what has no SQNR."""
    outputs = current.outputs
    for output in outputs:
        yield from _one_output(output, options, has_metric)
        if output.sums.labels and options.min_sqnr is not None and not has_previous and not has_metric:
            yield from _labels_under_a_minimum(output, options.min_sqnr)
    for skipped in current.skipped_outputs:
        whys = {"unreadable": f"a `{skipped.detail}` cannot be read", "missing": "the candidate lacks it"}
        if skipped.why in whys:
            advice = f"Return tensors from both models, or declare `--read {skipped.name}=ignore`."
            yield Reason.of(
                "not-judged", "warn", f"`{skipped.name}` is not judged: {whys[skipped.why]}. {advice}"
            )
    has_sqnr = any(output.has_sqnr for output in outputs)
    if not has_sqnr and not has_metric and all(output.disagreement is None for output in outputs):
        text = "No output could be measured: each is empty, left out, or of another shape in the candidate."
        yield Reason.of("not-measured", "error", f"{text} Give --metric with a limit.")
    elif not has_sqnr and options.min_sqnr is not None:
        text = "--min-sqnr was not applied: no output has an SQNR. Gate by a previous model or by --metric."
        yield Reason.of("limit-not-applied", "warn", text)
    if why := _why_nothing_is_shown(current):
        yield Reason.of("shows-nothing", "warn", f"This comparison shows nothing: {why}.")


def against_previous(
    change: Change, previous: Measurement, current: Measurement, options: Options, has_metric: bool
) -> Iterator[Reason]:
    old = {output.name: output for output in previous.outputs}
    drops: dict[str, list[Drop]] = {output.name: [] for output in current.outputs}
    for drop in sorted(change.drops, key=lambda drop: -drop.drop_db):
        drops[drop.output].append(drop)
    reasons: list[tuple[float, Reason]] = []
    lowest_db = min(
        (o.gated_db for o in current.outputs if o.shape and o.gated_db is not None), default=math.inf
    )
    for output in current.outputs:
        before = old.get(change.previous_outputs.get(output.name, ""))
        own = drops[output.name]
        # A scalar's unclear drop is no news while it is more exact than an output of many values.
        news = [d for d in own if not (d.kind == "whole" and d.is_unclear and d.after >= lowest_db)]
        reasons += [(own[0].drop_db, reason) for reason in _dropped(news, options.max_drop, has_metric)]
        if why := _why_no_drop(before, output, own, options, has_metric):
            reasons.append(
                (0, Reason.of("not-judged", "warn", f"`{output.name}` has no drop to judge: {why}."))
            )
    yield from (reason for _, reason in sorted(reasons, key=lambda each: -each[0]))
    kept = {
        *change.previous_outputs.values(),
        *(s.name for s in current.skipped_outputs if s.why == "ignored"),
    }
    if removed := [name for name in old if name not in kept]:
        yield Reason.of("outputs-changed", "warn", f"The model no longer returns {listed(removed)}.")


def _one_output(output: Output, options: Options, has_metric: bool) -> Iterator[Reason]:
    name, sums, figure, least = output.name, output.sums, output.gated_db, options.min_sqnr
    if sums.raw.non_finite:
        values = counted(sums.raw.non_finite, "inf or NaN value")
        yield Reason.of("non-finite", "fail", f"`{name}` has {values} where the reference is finite.")
    elif sums.unlike_batches and not has_metric:
        why = f"its shape differs between the models in {counted(sums.unlike_batches, 'batch')}"
        advice = f"Gate it by --metric with a limit, or declare `--read {name}=ignore`."
        yield Reason.of("not-judged", "warn", f"`{name}` is not judged: {why}. {advice}")
    elif not output.has_sqnr:
        return
    elif figure is None:
        yield Reason.of(
            "not-measured", "error", f"`{name}` could not be measured: the reference's is not finite."
        )
    elif least is not None and figure < least:
        text = f"`{name}` is at {figure:.2f} dB, under the minimum of {least:g} dB."
        yield Reason.of("below-minimum", "fail", text)
    elif not sums.gated.signal and sums.gated.error:
        text = f"`{name}` is not judged: the reference gives it no signal, and the candidate differs."
        yield Reason.of("not-judged", "warn", f"{text} Use other inputs, or declare `--read {name}=ignore`.")
    elif least is not None:
        low = [part for part in output.parts if part.sqnr_db + part.chance_db < least]
        for part in sorted(low, key=lambda part: part.sqnr_db)[:1]:
            text = f"A part of `{name}`, {part.name}, is at {part.sqnr_db:.2f} dB"
            text += f", under the minimum of {least:g} dB."
            yield Reason.of("below-minimum", "warn", f"{text} Its larger values hide that in the whole.")
        for each in output.left_out:
            if each.guessed and (each.sqnr_db is None or each.sqnr_db + chance_db(each.count) < least):
                level = "is not finite" if each.sqnr_db is None else f"is at {each.sqnr_db:.2f} dB"
                yield _left_out(name, each.kind, level)


def _labels_under_a_minimum(output: Output, least_db: float) -> Iterator[Reason]:
    """Labels flip in proportion to the error's amplitude, so a minimum SQNR bounds them only loosely."""
    labels, padding = output.sums.labels, output.sums.padding
    assert labels
    allowed = min(3 * 10 ** (-least_db / 20), _HALF / 2) * (labels.uncommon or labels.count)
    share = output.disagreement or 0
    if share >= _HALF or labels.differing > allowed + 3 * math.sqrt(max(allowed, 1)):
        text = (
            f"{share:.1%} of the labels in `{output.name}` differ: more than {least_db:g} dB would explain."
        )
        advice = f"If they are quantities, declare `--read {output.name}=values`."
        yield Reason.of("below-minimum", "warn", f"{text} {advice}" if output.sums.raw.count else text)
    for each in output.left_out:
        if each.guessed and each.kind == "padding" and padding and padding.error >= _HALF * padding.count:
            yield _left_out(
                output.name, each.kind, f"differs in {padding.error / padding.count:.0%} of its labels"
            )
        elif (
            each.guessed and each.kind == "fraction" and each.sqnr_db is not None and each.sqnr_db < least_db
        ):
            yield _left_out(output.name, each.kind, f"is at {each.sqnr_db:.2f} dB")


def _dropped(drops: Sequence[Drop], limit: float, has_metric: bool) -> Iterator[Reason]:
    """`drops` are one output's, largest first."""
    judged = [drop for drop in drops if drop.kind in ("whole", "part", "labels") and drop.beyond_chance]
    whole = next((drop for drop in judged if drop.kind != "part"), None)
    part = next((drop for drop in judged if drop.kind == "part"), None)
    if part and whole and whole.drop_db > limit / 2:
        # Beside the whole's own reason, a part is news only if it fell further, or alone fails.
        is_news = part.drop_db >= whole.drop_db + 1 or whole.drop_db <= limit < part.drop_db
        part = part if is_news else None
    for drop in filter(None, (part, whole)):
        if drop.drop_db > limit:
            yield Reason.of("dropped", "fail", f"{_fall(drop)}, more than the {limit:g} dB allowed.")
        elif drop.drop_db > limit / 2:
            yield Reason.of("dropped", "warn", f"{_fall(drop)}, more than half of the {limit:g} dB allowed.")
    if any(drop.drop_db > limit for drop in judged):
        return
    for drop in (drop for drop in drops if drop.drop_db > limit):
        if drop.kind == "whole":
            text = f"{_fall(drop)}, but one number a batch is too few to put that beyond chance."
            advice = f"Give more batches, or declare `--read {drop.output}=ignore`."
            yield Reason.of("dropped", "warn", f"{text} {advice}")
        elif drop.kind == "labels" and drop.is_unclear and not has_metric:
            text = (
                f"{_fall(drop)}, but too few samples changed to put that beyond chance (p < {SIGNIFICANT})."
            )
            yield Reason.of("dropped", "warn", f"{text} Give more inputs.")
        elif drop.kind not in ("part", "labels") and (drop.beyond_chance or drop.is_unclear):
            yield _left_out(drop.output, drop.kind, f"dropped by {drop.drop_db:.2f} dB")


def _fall(drop: Drop) -> str:
    if drop.kind == "labels":
        shares = f"from {drop.before:.1%} to {drop.after:.1%} (p = {drop.p_value:.2g})"
        return f"The labels in `{drop.output}` that differ grew {shares}, by {drop.drop_db:.2f} dB"
    subject = f"A part of `{drop.output}`, {drop.part}," if drop.part else f"`{drop.output}`"
    return f"{subject} dropped by {drop.drop_db:.2f} dB"


def _left_out(name: str, kind: LeftOutKind, what_it_did: str) -> Reason:
    what, declaration = _LEFT_OUT[kind]
    text = f"A guess about `{name}` leaves out {what}, and that {what_it_did}."
    return Reason.of("left-out", "warn", f"{text} Declare {declaration.replace('{name}', name)}.")


def _why_no_drop(
    before: Output | None, output: Output, drops: Sequence[Drop], options: Options, has_metric: bool
) -> str | None:
    if output.gated_db is None and output.disagreement is None:
        return None  # it has a reason of its own, or nothing to judge
    if drops and output.sums.labels and before:
        ceiling = 10 ** (-options.max_drop / 10)
        is_saturated = (before.disagreement or 0) > ceiling and before.sums != output.sums and not has_metric
        return f"{before.disagreement:.0%} of its labels differed already" if is_saturated else None
    if drops or (options.min_sqnr is not None and output.has_sqnr):
        return None
    if before is None:
        return "the previous model did not return it"
    return (
        "the previous model's was not finite"
        if before.sums.raw.non_finite
        else "the previous model's does not compare"
    )


def _why_nothing_is_shown(current: Measurement) -> str | None:
    outputs = current.outputs
    if current.is_own_reference:
        return "the reference and the candidate are one object. `quantize_` works in place: quantize a copy"
    gated = [output.sums.gated for output in outputs if output.has_sqnr]
    has_labels = any(output.sums.labels for output in outputs)
    if (
        gated
        and not has_labels
        and not any(s.signal or s.error or s.incomparable or s.non_finite for s in gated)
    ):
        return "the reference's outputs are all zero, or all equal. Use other inputs"
    is_exact = all(
        (output.gated_db or 0) >= EXACT_DB
        if output.has_sqnr
        else not (output.disagreement or output.sums.unlike_batches)
        for output in outputs
    )
    if not (outputs and is_exact):
        return None
    if current.layers and not current.coverage.quantized_layers:
        return "the candidate has no quantized layer, and its outputs are the reference's"
    if (
        gated
        and current.twin
        and any(o.has_sqnr and (o.gated_db or 0) < EXACT_DB for o in current.twin.outputs)
    ):
        return "what ships gives the reference's outputs, so it was not made from the quantized candidate"
    if gated and not current.layers:
        return "the candidate's outputs are the reference's, so it is not quantized"
    return None

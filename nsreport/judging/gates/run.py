"""Every reason of one backend's run: each rule, under the head's limits and then under the base's."""

from collections.abc import Iterable, Iterator

from nsreport.judging.gates import floors, losses, minimums
from nsreport.judging.gates.caveats import caveats
from nsreport.judging.gates.guesses import guessed_drops, guessed_levels
from nsreport.judging.gates.limits import Limits
from nsreport.judging.gates.unjudged import unjudged_reasons
from nsreport.report.schema import EarlierRole, Reason, Run

_MOST_ALIKE = 10


def run_reasons(run: Run, limits: Limits, of_base: Limits, is_accepted: bool) -> list[Reason]:
    reasons = _under(run, limits, is_accepted)
    is_red = any(reason.verdict in ("fail", "error") for reason in reasons)
    if of_base != limits and not is_red:
        held = (
            "That is the base's limit, which holds until the drop is "
            "accepted with `--accept-drop` or its label."
        )
        stricter = [
            waived(
                each.replace(text=f"{each.text} {held}", remedy=held) if not is_accepted else each,
                is_accepted,
            )
            for each in _under(run, of_base, is_accepted=False)
            if each.verdict in ("fail", "error")
        ]
        reasons = stricter + [each for each in reasons if not any(_same_figure(each, k) for k in stricter)]
    return list(_few(reasons))


def waived(reason: Reason, is_accepted: bool) -> Reason:
    if not is_accepted or reason.verdict == "warn":
        return reason
    return reason.replace(code="accepted", verdict="warn", text=f"Accepted: {reason.text}")


def about(role: EarlierRole, reason: Reason, is_accepted: bool) -> Reason:
    """Only what is judged against the previous model can be accepted."""
    reason = reason.replace(against=role)
    if role == "previous":
        return waived(reason, is_accepted)
    is_drift = reason.verdict == "fail"
    return reason.replace(
        code="drifted" if is_drift else reason.code, text=f"Since the anchor: {reason.text}"
    )


def _under(run: Run, limits: Limits, is_accepted: bool) -> list[Reason]:
    assert run.current
    current, has_metric = run.current, limits.judge_a_metric(run.current, run.previous)
    reasons = list(unjudged_reasons(current, has_metric))
    guesses = list(guessed_levels(current, limits))
    for role, earlier in run.earlier.items():
        if earlier.measurement and earlier.drift:
            own = limits.against(role)
            # A limit on a metric's drop is for one change, so it cannot stand in against the anchor.
            stands_in = has_metric if role == "previous" else limits.judge_a_metric(current, None)
            since = losses.Since(role, earlier.measurement, current, earlier.drift, own, stands_in)
            found = [*(each for rule in losses.RULES for each in rule(since)), *caveats(since, earlier, run)]
            reasons += [
                each if each.code == "limit-not-applied" else about(role, each, is_accepted) for each in found
            ]
            guesses += [about(role, each, is_accepted) for each in guessed_drops(earlier.drift, own)]
    reasons += [each for rule in (*minimums.RULES, *floors.RULES) for each in rule(current, limits)]
    for flag, limit in (("--max-metric-drop", limits.max_metric_drop), ("--max-growth", limits.max_growth)):
        if limit is not None and run.previous is None:
            reasons.append(
                Reason.of("no-previous", "warn", f"{flag} was not applied: there is no previous model.")
            )
    # A guess decides nothing in a run that fails anyway.
    return reasons if any(reason.verdict == "fail" for reason in reasons) else reasons + guesses


def _same_figure(left: Reason, right: Reason) -> bool:
    keys = [
        each.figure and (each.figure.kind, each.figure.name, each.figure.part, each.against)
        for each in (left, right)
    ]
    return left == right or (keys[0] is not None and keys[0] == keys[1])


def _few(reasons: Iterable[Reason]) -> Iterator[Reason]:
    """A model may have thousands of outputs, all with the same news."""
    groups: dict[tuple[object, ...], list[Reason]] = {}
    for reason in reasons:
        groups.setdefault((reason.code, reason.verdict, reason.against), []).append(reason)
    for alike in groups.values():
        yield from alike[:_MOST_ALIKE]
        if rest := alike[_MOST_ALIKE:]:
            yield Reason.of(rest[0].code, rest[0].verdict, f"There are {len(rest):,} more of this kind.")

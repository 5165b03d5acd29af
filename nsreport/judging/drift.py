"""The drift: how far the model has dropped since the anchor."""

from collections.abc import Iterator

from nsreport.config.options import Options
from nsreport.judging import stored
from nsreport.judging.change import describe_change
from nsreport.judging.counterparts import previous_names
from nsreport.judging.figures import judge_measurement
from nsreport.report.schema import Anchor, Base, MeasuredAnchor, Measurement, Reason, Run


def judge_anchor(anchor: MeasuredAnchor, current: Measurement | None, options: Options) -> Anchor:
    model = judge_measurement(anchor.measurement, options.seed) if anchor.measurement else None
    # A shard is not to be compared with a whole run.
    if model is None or current is None or (options.is_partial and anchor.machine):
        return Anchor.extending(anchor, measurement=model)
    names = previous_names(model, current)
    drift = describe_change(model, current, names, options.drift_limit_db / 2, options.seed)
    return Anchor.extending(anchor, measurement=model, drift=drift)


def anchor_warnings(anchor: Base | None, options: Options) -> Iterator[Reason]:
    if anchor is None and options.max_drift is not None:
        yield Reason.of("limit-not-applied", "warn", "--max-drift was not applied: there is no --anchor.")
    elif anchor and anchor.missing:
        text = f"--max-drift was not applied: the anchor `{anchor.ref}` has no model. {anchor.missing}"
        yield Reason.of("limit-not-applied", "warn", text)
    for change in anchor.gate_changes if anchor else ():
        text = f"`{change.what}` was `{change.before}` for the anchor, and is `{change.after}` for this run."
        yield Reason.of("gate-changed", "warn", text)


def limits_of(options: Options) -> Options:
    """The other limits on a change are for one change at a time."""
    return options.replace(max_drop=options.drift_limit_db, max_metric_drop=None)


def since_the_anchor(run: Run, reasons: list[Reason]) -> Iterator[Reason]:
    """`reasons` are those that the anchor would give as the previous model.

    A drift stays from one change to the next, so one that is only near its limit does not warn.
    """
    assert run.anchor
    for reason in reasons:
        text = f"Since the anchor: {reason.text}"
        if reason.verdict == "fail" and reason.code in ("dropped", "less-quantized"):
            yield Reason.of("drifted", "fail", text.replace("the previous model", "the anchor"))
        elif reason.code == "not-judged":
            yield reason.replace(text=text.replace("the previous model", "the anchor"))
    yield from stored.other_cpu(run.anchor.machine, run.machine, run.backend, "The anchor")

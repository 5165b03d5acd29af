"""Every reason for a verdict other than `pass`."""

from collections.abc import Iterator, Sequence

from nsreport.config import Options
from nsreport.schema import Measurement, Reason, ReasonCode, Report, Run, Verdict
from nsreport.sums import figure_db
from nsreport.wording import counted

# A refactoring that only reorders float32 arithmetic stays above this.
_SAME_REFERENCE_DB = 80


def _reason(code: ReasonCode, verdict: Verdict, text: str) -> Reason:
    return Reason(code=code, verdict=verdict, text=text)


def report_reasons(report: Report, runs: Sequence[Run], options: Options) -> Iterator[Reason]:
    if report.error is not None or not runs:
        yield _reason("not-measured", "error", _first_line(report.error or "No backend was measured."))
        return
    if report.base and report.base.gate_changes:
        changes = "; ".join(f"`{c.what}` from `{c.before}` to `{c.after}`" for c in report.base.gate_changes)
        yield _reason("gate-changed", "warn", f"This change alters its own gate: {changes}.")
    if _is_partial(options):
        shard = "{} of {}".format(*options.shard or ())
        yield _reason(
            "partial", "warn", f"This is shard {shard}. `nsreport merge` joins the shards and judges."
        )
    elif (
        options.min_sqnr is None
        and options.min_metric is None
        and any(
            run.current and not run.previous and (not run.base_error or options.accept_drop) for run in runs
        )
    ):
        why = "there is no previous model and no --min-sqnr"
        yield _reason("no-gate", "warn", f"Nothing gates this run: {why}.")


def run_reasons(run: Run, options: Options) -> Iterator[Reason]:
    if run.error is not None or run.current is None:
        yield _reason("not-measured", "error", _first_line(run.error or "The candidate was not measured."))
    if run.base_error is not None:
        text = f"The base could not be built: {_first_line(run.base_error)}"
        yield _waivable(_reason("base-failed", "error", text), options)
    if run.current is None or _is_partial(options):
        return
    yield from _on_its_own(run.current, options)
    if run.previous is not None:
        yield from (
            _waivable(reason, options)
            for reason in _against_previous(run, run.previous, run.current, options)
        )
    if run.reference_drift is not None:
        drift_db = figure_db(run.reference_drift)
        if drift_db is None or drift_db < _SAME_REFERENCE_DB:
            distance = "they no longer compare" if drift_db is None else f"{drift_db:.1f} dB from the base's"
            text = f"The reference's own outputs changed ({distance}), so the figures are of two models."
            yield _reason("reference-changed", "warn", text)


def _is_partial(options: Options) -> bool:
    return options.shard is not None and options.shard[1] > 1


def _first_line(text: str) -> str:
    """An error's sentence, with the exception that it introduces."""
    first, *rest = text.strip().splitlines() or [""]
    cause = next((line for line in rest if not line.startswith(" ")), "")
    return f"{first} {cause}".strip()[:400] if first.endswith(":") else first


def _waivable(reason: Reason, options: Options) -> Reason:
    return _reason("accepted", "warn", f"Accepted: {reason.text}") if options.accept_drop else reason


def _on_its_own(current: Measurement, options: Options) -> Iterator[Reason]:
    for output in current.outputs:
        raw, figure = output.sums.raw, output.gated_db
        if raw.non_finite:
            values = counted(raw.non_finite, "inf or NaN value")
            yield _reason(
                "non-finite", "fail", f"`{output.name}` has {values} where the reference is finite."
            )
        elif figure is None:
            why = "the reference's is not finite, or the shapes differ" if raw.incomparable else "it is empty"
            yield _reason("not-measured", "error", f"`{output.name}` could not be measured: {why}.")
        elif options.min_sqnr is not None and figure < options.min_sqnr:
            text = f"`{output.name}` is at {figure:.2f} dB, under the minimum of {options.min_sqnr:g} dB."
            yield _reason("below-minimum", "fail", text)
    metric = current.metric
    if metric is None:
        if options.min_metric is not None or options.max_metric_drop is not None:
            yield _reason(
                "not-measured", "error", "The gate has a limit on the metric, and there is no --metric."
            )
    elif options.min_metric is not None and metric.candidate < options.min_metric:
        text = f"`{metric.name}` is {metric.candidate:.4g}, under the minimum of {options.min_metric:g}."
        yield _reason("metric", "fail", text)


def _against_previous(
    run: Run, previous: Measurement, current: Measurement, options: Options
) -> Iterator[Reason]:
    change, limit = run.change, options.max_drop
    if change is not None and change.drop_db is not None:
        text = f"`{change.output}` dropped by {change.drop_db:.2f} dB"
        if change.drop_db > limit:
            yield _reason("dropped", "fail", f"{text}, more than the {limit:g} dB allowed.")
        elif change.drop_db > limit / 2:
            yield _reason("dropped", "warn", f"{text}, more than half of the {limit:g} dB allowed.")
    elif all(output.gated_db is not None for output in current.outputs):
        if any(output.sums.raw.non_finite for output in previous.outputs):
            # Repairing a model that gave NaN is no regression, but nothing was compared either.
            if options.min_sqnr is None:
                yield _reason(
                    "no-gate",
                    "warn",
                    "The previous model's outputs were not finite, so there is no drop to judge.",
                )
        else:
            yield _reason(
                "not-measured", "error", "No output of the previous model compares with the current ones."
            )
    for field in ("quantized_weights", "narrow_weights"):
        before, after = (getattr(m.coverage, field) / max(m.coverage.weights, 1) for m in (previous, current))
        if after < before / 2:
            text = f"The candidate quantizes {after:.0%} of the weights, and the previous model {before:.0%}."
            yield _reason("less-quantized", "fail", text)
            break
    if previous.metric and current.metric and options.max_metric_drop is not None:
        drop = previous.metric.candidate - current.metric.candidate
        if drop > options.max_metric_drop:
            text = f"`{current.metric.name}` dropped by {drop:.4g}; {options.max_metric_drop:g} is allowed."
            yield _reason("metric", "fail", text)

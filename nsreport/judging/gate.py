"""Every reason for a verdict other than `pass`."""

from collections.abc import Iterable, Iterator, Sequence

from nsreport.config.options import Options
from nsreport.judging import drift, metric_gate, output_gate, stored
from nsreport.judging.kl_gate import kl_reasons
from nsreport.judging.size_gate import growth_reasons
from nsreport.report.schema import Base, Change, Measurement, Reason, ReasonCode, Report, Run, Verdict
from nsreport.report.sums import figure_db, is_same_reference
from nsreport.wording import listed

_MOST_ALIKE = 10


def report_reasons(report: Report, runs: Sequence[Run], options: Options) -> Iterator[Reason]:
    if report.error is not None or not runs:
        yield Reason.of("not-measured", "error", _first_line(report.error or "No backend was measured."))
        return
    if report.base and report.base.gate_changes:
        changes = "; ".join(f"`{c.what}` from `{c.before}` to `{c.after}`" for c in report.base.gate_changes)
        yield Reason.of("gate-changed", "warn", f"This change alters its own gate: {changes}.")
    if report.base and report.base.shared_models:
        yield _shared_models(report.base, "--max-drop", options)
    if report.anchor and report.anchor.shared_models:
        yield _shared_models(report.anchor, "--max-drift", options)
    yield from drift.anchor_warnings(report.anchor, options)
    if options.is_partial:
        shard = "{} of {}".format(*options.shard or ())
        yield Reason.of(
            "partial", "warn", f"This is shard {shard}. `nsreport merge` joins the shards and judges."
        )
    elif (
        options.min_sqnr is None
        and options.max_kl is None
        and options.min_metric is None
        and options.max_metric_loss is None
        and any(
            run.current and not _has_earlier_model(run) and (not run.base_error or options.accept_drop)
            for run in runs
        )
    ):
        why = "there is no previous model and no --min-sqnr"
        yield Reason.of("no-gate", "warn", f"Nothing gates this run: {why}.")


def run_reasons(run: Run, options: Options) -> Iterator[Reason]:
    if run.error is not None or run.current is None:
        yield Reason.of("not-measured", "error", _first_line(run.error or "The candidate was not measured."))
    if run.base_error is not None:
        text = f"{'' if options.previous else 'The base could not be built: '}{_first_line(run.base_error)}"
        yield _waivable(Reason.of("base-failed", "error", text), options)
    if run.anchor and run.anchor.error is not None:
        text = f"The anchor could not be measured: {_first_line(run.anchor.error)}"
        yield Reason.of("anchor-failed", "error", text)
    for failure in run.current.failures if run.current else ():
        yield Reason.of("not-measured", "error", " ".join(failure.split())[:800])
    if run.current is None or options.is_partial:
        return
    current, previous = run.current, run.previous
    has_metric = metric_gate.is_applied(previous, current, options)
    yield from _few(output_gate.on_their_own(current, options, previous is not None, has_metric))
    yield from metric_gate.on_their_own(current, options, previous is not None)
    yield from _few(kl_reasons(current, options.max_kl))
    for reason in growth_reasons(previous, current, options.max_growth):
        yield _waivable(reason, options) if reason.verdict == "fail" else reason
    if previous is not None and run.change is not None:
        reasons = _against(previous, current, run.change, options, has_metric)
        yield from (_waivable(reason, options) for reason in reasons)
        yield from stored.other_cpu(run.previous_machine, run.machine, run.backend, "The previous model")
        if run.previous_machine and stored.has_other_reference(previous, current, run.change):
            text = (
                "The reference's own outputs are not the stored report's, so the figures are of two models."
            )
            yield Reason.of("reference-changed", "warn", text)
    if (anchor := run.anchor) and anchor.measurement and anchor.drift:
        limits = drift.limits_of(options)
        yield from drift.since_the_anchor(
            run, _against(anchor.measurement, current, anchor.drift, limits, has_metric)
        )
    if run.reference_drift is not None and not is_same_reference(run.reference_drift):
        drift_db = figure_db(run.reference_drift)
        distance = "they no longer compare" if drift_db is None else f"{drift_db:.1f} dB from the base's"
        text = f"The reference's own outputs changed ({distance}), so the figures are of two models."
        yield Reason.of("reference-changed", "warn", text)


def _against(
    previous: Measurement, current: Measurement, change: Change, options: Options, has_metric: bool
) -> list[Reason]:
    return [
        *_few(output_gate.against_previous(change, previous, current, options, has_metric)),
        *_less_quantized(previous, current),
        *metric_gate.against_previous(previous, current, options),
    ]


def _has_earlier_model(run: Run) -> bool:
    return bool(run.previous or (run.anchor and (run.anchor.measurement or run.anchor.error)))


def _shared_models(base: Base, limit: str, options: Options) -> Reason:
    remedy = "Give --prepare the command that builds it, or commit the file."
    if options.prepare:
        remedy = "--prepare has to write it anew each time, at a path inside the repository."
    text = (
        f"{limit} cannot see a change to {listed(base.shared_models)}, since both commits have that one file."
    )
    return Reason.of("limit-not-applied", "warn", f"{text} {remedy}")


def _first_line(text: str) -> str:
    """An error's sentence, with the exception that it introduces."""
    first, *rest = text.strip().splitlines() or [""]
    cause = next((line for line in rest if not line.startswith(" ")), "")
    return f"{first} {cause}".strip()[:400] if first.endswith(":") else first


def _waivable(reason: Reason, options: Options) -> Reason:
    return Reason.of("accepted", "warn", f"Accepted: {reason.text}") if options.accept_drop else reason


def _few(reasons: Iterable[Reason]) -> Iterator[Reason]:
    """A model may have thousands of outputs, all with the same news."""
    groups: dict[tuple[ReasonCode, Verdict], list[Reason]] = {}
    for reason in reasons:
        groups.setdefault((reason.code, reason.verdict), []).append(reason)
    for (code, verdict), alike in groups.items():
        yield from alike[:_MOST_ALIKE]
        if alike[_MOST_ALIKE:]:
            yield Reason.of(code, verdict, f"There are {len(alike) - _MOST_ALIKE:,} more of this kind.")


def _less_quantized(previous: Measurement, current: Measurement) -> Iterator[Reason]:
    if previous.why_no_layers or current.why_no_layers:
        return
    for field in ("quantized_weights", "narrow_weights"):
        before, after = (getattr(m.coverage, field) / max(m.coverage.weights, 1) for m in (previous, current))
        if after < before / 2:
            text = f"The candidate quantizes {after:.0%} of the weights, and the previous model {before:.0%}."
            yield Reason.of("less-quantized", "fail", text)
            break

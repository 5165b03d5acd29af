"""Finishes a report: figures, findings, the change, and the verdict with its reasons."""

from collections.abc import Collection, Iterable, Sequence

from nsreport.config.options import Options
from nsreport.judging.change.description import describe_change
from nsreport.judging.change.findings import with_causes
from nsreport.judging.figures.measurement import judge_measurement
from nsreport.judging.gates.limits import Limits
from nsreport.judging.gates.run import run_reasons
from nsreport.judging.gates.setup import failures, report_reasons
from nsreport.report.schema import (
    WORST_FIRST,
    Earlier,
    EarlierRole,
    MeasuredRun,
    Reason,
    Report,
    Run,
    Verdict,
)
from nsreport.report.schema.report import as_fields


def judge(report: Report, runs: Sequence[MeasuredRun], options: Options) -> Report:
    """`report` with these runs. All is made from their sums, so judging a judged run changes nothing."""
    shared = list(report_reasons(report, bool(runs), options))
    # A base without the model had no gate on it.
    of_base = Limits.of(options if report.base and report.base.missing else options.at_base())
    judged, reasons = [], list(shared)
    for measured in runs:
        run, own = _judge_run(measured, options, of_base)
        judged.append(run.replace(verdict=_worst([*own, *shared])))
        reasons += [reason.replace(backend=run.backend) for reason in own]
    reasons.sort(key=lambda reason: WORST_FIRST.index(reason.verdict))
    return report.replace(runs=judged, reasons=reasons, verdict=_worst(reasons))


def _worst(reasons: Iterable[Reason]) -> Verdict:
    return min((reason.verdict for reason in reasons), key=WORST_FIRST.index, default="pass")


def _judge_run(measured: MeasuredRun, options: Options, of_base: Limits) -> tuple[Run, list[Reason]]:
    limits = Limits.of(options)
    current = judge_measurement(measured.current, options.seed) if measured.current else None
    earlier = {
        role: Earlier.extending(
            each, measurement=each.measurement and judge_measurement(each.measurement, options.seed)
        )
        for role, each in measured.earlier.items()
    }

    def compared(failing: Collection[EarlierRole]) -> Run:
        changed = {}
        for role, each in earlier.items():
            # A shard is not to be compared with a stored, whole run.
            if current and each.measurement and not (options.is_partial and each.machine):
                warn_db = min(limits.against(role).max_drop, of_base.against(role).max_drop) / 2
                drift = describe_change(each.measurement, current, warn_db, options.seed, role in failing)
                changed[role] = each.replace(drift=drift)
        fields = {"previous": None, "anchor": None} | as_fields(earlier | changed)
        return Run.extending(measured, current=current, **fields)

    run = compared(())
    reasons = list(failures(run, options.is_accepted))
    if current and not options.is_partial:
        reasons += run_reasons(run, limits, of_base, options.is_accepted)
    failing = {role for role, each in run.earlier.items() if _lacks_culprits(role, each, reasons)}
    run = compared(failing) if failing else run
    if current:
        changes = [each.drift for each in run.earlier.values() if each.drift]
        is_failing = any(reason.verdict == "fail" and _is_about_quality(reason) for reason in reasons)
        run = run.replace(current=with_causes(current, run.previous, changes, is_failing))
    return run, reasons


def _lacks_culprits(role: EarlierRole, earlier: Earlier, reasons: Sequence[Reason]) -> bool:
    """Whether the candidate's quality fails the run, although the SQNR hardly dropped."""
    return bool(earlier.drift and not earlier.drift.ranked_by) and any(
        _is_about_quality(reason)
        and (reason.verdict == "fail" or reason.code == "accepted")
        and (reason.against == "anchor") == (role == "anchor")
        for reason in reasons
    )


def _is_about_quality(reason: Reason) -> bool:
    is_size = reason.figure is None or reason.figure.kind in ("size", "quantized")
    return not is_size and reason.code != "reference-changed"

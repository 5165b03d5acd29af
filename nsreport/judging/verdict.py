"""Finishes a report: figures, findings, the change, and the verdict with its reasons."""

from collections.abc import Iterable, Sequence

from nsreport.config.options import Options
from nsreport.judging import gate
from nsreport.judging.change import describe_change
from nsreport.judging.counterparts import previous_names
from nsreport.judging.drift import judge_anchor
from nsreport.judging.figures import judge_measurement
from nsreport.report.schema import Finding, MeasuredRun, Measurement, Reason, Report, Run, Verdict

_WORST_FIRST: tuple[Verdict, ...] = ("error", "fail", "warn", "pass")


def judge(report: Report, runs: Sequence[MeasuredRun], options: Options) -> Report:
    """`report` with these runs. All is made from their sums, so judging a judged run changes nothing."""
    explained = [_explain(run, options) for run in runs]
    shared = list(gate.report_reasons(report, explained, options))
    judged, reasons = [], list(shared)
    for run in explained:
        own = [reason.replace(backend=run.backend) for reason in gate.run_reasons(run, options)]
        judged.append(run.replace(verdict=_worst([*own, *shared])))
        reasons += own
    reasons.sort(key=lambda reason: _WORST_FIRST.index(reason.verdict))
    return report.replace(runs=judged, reasons=reasons, verdict=_worst(reasons))


def _worst(reasons: Iterable[Reason]) -> Verdict:
    return min((reason.verdict for reason in reasons), key=_WORST_FIRST.index, default="pass")


def _explain(run: MeasuredRun, options: Options) -> Run:
    current, previous = (
        None if measured is None else judge_measurement(measured, options.seed)
        for measured in (run.current, run.previous)
    )
    anchor = run.anchor and judge_anchor(run.anchor, current, options)
    # A shard is not to be compared with a stored, whole run.
    if current is None or previous is None or (options.is_partial and run.previous_machine):
        return Run.extending(run, current=current, previous=previous, anchor=anchor)
    names = previous_names(previous, current)
    change = describe_change(previous, current, names, options.max_drop / 2, options.seed)
    findings = [
        each.replace(new=bool(previous.layers) and _is_new(each, previous, names))
        for each in current.findings
    ]
    return Run.extending(
        run, current=current.replace(findings=findings), previous=previous, change=change, anchor=anchor
    )


def _is_new(finding: Finding, previous: Measurement, names: dict[str, str]) -> bool:
    """New unless the previous model had this cause at the finding's first layer."""
    known = {name for each in previous.findings if each.cause == finding.cause for name in each.layers}
    return not known or any(names.get(name) not in known for name in finding.layers[:1])

"""Finishes a report: figures, findings, the change, and the verdict with its reasons."""

from collections.abc import Iterable

from nsreport.config.options import Options
from nsreport.judging import gate
from nsreport.judging.causes import find_causes
from nsreport.judging.change import describe_change
from nsreport.judging.counterparts import previous_names
from nsreport.judging.figures import with_figures
from nsreport.report.schema import Finding, Measurement, Reason, Report, Run, Verdict

_WORST_FIRST: tuple[Verdict, ...] = ("error", "fail", "warn", "pass")


def judge(report: Report, options: Options) -> Report:
    """Everything here is made from the raw sums, so judging again changes nothing."""
    runs = [_explain(run, options) for run in report.runs]
    shared = list(gate.report_reasons(report, runs, options))
    reasons = list(shared)
    for position, run in enumerate(runs):
        own = [
            reason.model_copy(update={"backend": run.backend}) for reason in gate.run_reasons(run, options)
        ]
        runs[position] = run.model_copy(update={"verdict": _worst([*own, *shared])})
        reasons += own
    reasons.sort(key=lambda reason: _WORST_FIRST.index(reason.verdict))
    return report.model_copy(update={"runs": runs, "reasons": reasons, "verdict": _worst(reasons)})


def finish(measurement: Measurement, seed: int) -> Measurement:
    measurement = with_figures(measurement, seed)
    return measurement.model_copy(update={"findings": find_causes(measurement)})


def _worst(reasons: Iterable[Reason]) -> Verdict:
    return min((reason.verdict for reason in reasons), key=_WORST_FIRST.index, default="pass")


def _explain(run: Run, options: Options) -> Run:
    if run.current is None:
        return run
    current = finish(run.current, options.seed)
    if run.previous is None:
        return run.model_copy(update={"current": current, "change": None})
    previous = finish(run.previous, options.seed)
    names = previous_names(previous, current)
    change = describe_change(previous, current, names, options.max_drop / 2, options.seed)
    findings = [each.model_copy(update={"new": _is_new(each, previous, names)}) for each in current.findings]
    current = current.model_copy(update={"findings": findings})
    return run.model_copy(update={"current": current, "previous": previous, "change": change})


def _is_new(finding: Finding, previous: Measurement, names: dict[str, str]) -> bool:
    """New unless the previous model had this cause at the finding's first layer."""
    known = {name for each in previous.findings if each.cause == finding.cause for name in each.layers}
    return not known or any(names.get(name) not in known for name in finding.layers[:1])

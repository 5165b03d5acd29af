"""Which source lines a report marks: the culprits, then the findings, then the verdict."""

import posixpath
from collections.abc import Iterator
from dataclasses import replace
from typing import get_args

from nsreport.github.commands import Annotation, Level
from nsreport.rendering.sections.models import models_worst_first
from nsreport.report.report_set import ReportSet
from nsreport.report.schema import LayerChange, Report, Run

# A composite's steps share ten of a type. The verdict, a failed comment and the failed step need three.
MAX_LAYER_ANNOTATIONS = 7


def annotations_of_all(reports: ReportSet, folder: str = ".") -> list[Annotation]:
    """Several models share the step's allowance, and one annotation gives all their verdicts."""
    if reports.single:
        return choose_annotations(reports.single, folder)
    marks: list[tuple[int, Annotation]] = []
    verdicts: list[Annotation] = []
    for model, report in models_worst_first(reports).items():
        verdicts += _verdict(report)
        own = [found for found in choose_annotations(report, folder) if found not in verdicts]
        marks += enumerate(replace(found, title=f"{model}: {found.title}") for found in own)
    # Each model's first culprit comes before any model's second.
    marks.sort(key=lambda mark: (get_args(Level).index(mark[1].level), mark[0]))
    chosen = [found for _, found in marks[:MAX_LAYER_ANNOTATIONS]]
    if verdicts:
        reasons = "\n".join(f"{found.title}. {found.message}" for found in verdicts)
        chosen.append(Annotation(verdicts[0].level, reasons, f"{reports.name}: {reports.verdict}"))
    return chosen


def choose_annotations(report: Report, folder: str = ".") -> list[Annotation]:
    """`folder` is the working directory, relative to the repository's root."""
    if not report.has_news:
        return []
    culprits = [found for run in report.runs for found in _culprits(run, folder)]
    findings = [found for run in report.runs for found in _findings(run, folder)]
    culprits.sort(key=lambda found: found.level != "error")
    findings.sort(key=lambda found: found.level != "warning")
    # Backends often agree, and one mark on a line is enough.
    distinct: dict[str, Annotation] = {}
    for found in culprits + findings:
        distinct.setdefault(found.title, found)
    return [*list(distinct.values())[:MAX_LAYER_ANNOTATIONS], *_verdict(report)]


def _culprits(run: Run, folder: str) -> Iterator[Annotation]:
    if run.change is None:
        return
    level: Level = "error" if run.verdict == "fail" else "warning"
    changes = {change.name: change for change in run.change.layers}
    for name in run.change.culprits:
        drop = "the drop" if run.change.drop_db is None else f"the {run.change.drop_db:.1f} dB drop"
        message = f"`{name}` is a culprit of {drop} on {run.backend}.{_what_changed(changes.get(name))}"
        yield Annotation(level, message, f"Culprit: {name}", *_place(run, [name], folder))


def _what_changed(change: LayerChange | None) -> str:
    if change is None:
        return ""
    parts = [f"{setting.what}: {setting.before} to {setting.after}" for setting in change.settings]
    if change.status == "added":
        parts.insert(0, "the layer is new")
    if parts:
        return f" What changed: {'; '.join(parts)}."
    if change.local_drop_db is not None and change.local_drop_db > 0:
        return f" Its own SQNR fell by {change.local_drop_db:.1f} dB."
    return ""


def _findings(run: Run, folder: str) -> Iterator[Annotation]:
    for finding in run.current.findings if run.current else []:
        title = f"{finding.cause}: {finding.layers[0]}" if finding.layers else finding.cause
        message = f"{'New on' if finding.new else 'On'} {run.backend}: {finding.evidence or finding.cause}"
        level: Level = "warning" if finding.new else "notice"
        yield Annotation(level, message, title, *_place(run, finding.layers[:1], folder))


def _place(run: Run, names: list[str], folder: str) -> tuple[str | None, int | None]:
    for layer in run.current.layers if run.current else []:
        if layer.name in names and layer.source and layer.source.in_project:
            return posixpath.normpath(posixpath.join(folder, layer.source.file)), layer.source.line
    return None, None


def _verdict(report: Report) -> Iterator[Annotation]:
    if report.verdict != "pass":
        reasons = "\n".join(reason.text for reason in report.reasons) or report.error or report.verdict
        level: Level = "warning" if report.verdict == "warn" else "error"
        yield Annotation(level, reasons, f"{report.name}: {report.verdict}")

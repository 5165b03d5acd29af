"""The step that shows the report: the job's summary, annotations, outputs and the comment's text."""

from pathlib import Path

from nsreport.errors import NsreportError, ReportError
from nsreport.github.commands import Annotation, annotate, commands_stopped, set_outputs, write_summary
from nsreport.github.job_plan import JobPlan
from nsreport.github.produce import not_measured
from nsreport.github.showing.annotations import annotations_of_all
from nsreport.rendering import render_comment_of_all, render_markdown_of_all
from nsreport.report.file import write_atomically
from nsreport.report.masked import masked
from nsreport.report.report_set import ReportSet, has_reports, read_reports
from nsreport.report.schema import EXIT_CODES

MAX_SUMMARY_BYTES = 1024 * 1024
_SHARD_NOTICE = (
    "This job measured one shard and judged nothing. "
    "The job with `mode: merge` gives the verdict, so make that one the required check."
)


def summarize(plan: JobPlan, artifact_url: str | None) -> None:
    reports = _read(plan).map(masked)
    with commands_stopped():
        try:
            summary, comment = _render(reports, artifact_url, plan.templates)
        except NsreportError as error:
            reports = ReportSet.of(not_measured(plan, str(error)))
            summary, comment = _render(reports, artifact_url, None)
    write_atomically(plan.comment_file, comment)
    outputs = {**figures(reports), "exit-code": str(EXIT_CODES[reports.verdict])}
    if plan.shard and reports.verdict != "error":
        write_summary(f"{_SHARD_NOTICE}\n")
        annotate(Annotation("notice", _SHARD_NOTICE, f"{plan.name}: shard {plan.shard}"))
        set_outputs({**outputs, "exit-code": "0"})
        return
    write_summary(summary)
    if plan.mode == "comment":
        # The run that measured has given the verdict and marked the lines.
        outputs["exit-code"] = "2" if plan.error else "0"
    else:
        for annotation in annotations_of_all(reports, plan.subproject):
            annotate(annotation)
    if plan.when != "never" and not plan.shard:
        is_news = reports.has_news
        outputs["comment"] = "create" if plan.when == "always" or is_news else "update"
    set_outputs(outputs)


def figures(reports: ReportSet) -> dict[str, str]:
    """The worst of all models, backends and outputs. A figure is empty unless every one has it."""
    runs = [run for report in reports.reports.values() for run in report.runs]
    count = sum(len(report.runs) or 1 for report in reports.reports.values())
    worst = [run.current.worst_output if run.current else None for run in runs]
    sqnrs = [output.gated_db for output in worst if output and output.gated_db is not None]
    drops = [run.change.drop_db for run in runs if run.change and run.change.drop_db is not None]
    return {
        "verdict": reports.verdict,
        "sqnr": f"{min(sqnrs):.2f}" if len(sqnrs) == count else "",
        "drop": f"{round(max(drops), 2) + 0:.2f}" if len(drops) == count else "",
    }


def _read(plan: JobPlan) -> ReportSet:
    problem = "The job was cancelled, timed out or was killed before it had a report."
    try:
        if has_reports(plan.out):
            return read_reports(plan.out)
    except ReportError as error:
        problem = str(error)
    return ReportSet.of(not_measured(plan, problem))


def _render(reports: ReportSet, artifact_url: str | None, templates: Path | None) -> tuple[str, str]:
    """The job's summary and the comment."""
    link = f"\n\n[Download the HTML report]({artifact_url})\n" if artifact_url else ""
    summary = render_markdown_of_all(reports, templates, MAX_SUMMARY_BYTES - len(link.encode())) + link
    return summary, render_comment_of_all(reports, artifact_url, templates)

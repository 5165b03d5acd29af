"""The step that shows the report: the job's summary, annotations, outputs and the comment's text."""

from pathlib import Path

from nsreport.errors import NsreportError, ReportError
from nsreport.github.annotations import choose_annotations
from nsreport.github.commands import Annotation, annotate, commands_stopped, set_outputs, write_summary
from nsreport.github.job_plan import JobPlan
from nsreport.github.produce import not_measured
from nsreport.github.sticky import has_news
from nsreport.rendering import render_comment, render_markdown
from nsreport.report.file import read_report, write_atomically
from nsreport.report.schema import EXIT_CODES, Report

MAX_SUMMARY_BYTES = 1024 * 1024
_SHARD_NOTICE = (
    "This job measured one shard and judged nothing. "
    "The job with `mode: merge` gives the verdict, so make that one the required check."
)


def summarize(plan: JobPlan, artifact_url: str | None) -> None:
    report = _read(plan)
    with commands_stopped():
        try:
            summary, comment = _render(report, artifact_url, plan.templates)
        except NsreportError as error:
            report = not_measured(plan, str(error))
            summary, comment = _render(report, artifact_url, None)
    write_atomically(plan.comment_file, comment)
    outputs = {**figures(report), "exit-code": str(EXIT_CODES[report.verdict])}
    if plan.shard and report.verdict != "error":
        write_summary(f"{_SHARD_NOTICE}\n")
        annotate(Annotation("notice", _SHARD_NOTICE, f"{plan.name}: shard {plan.shard}"))
        set_outputs({**outputs, "exit-code": "0"})
        return
    write_summary(summary)
    if plan.mode == "comment":
        # The run that measured has given the verdict and marked the lines.
        outputs["exit-code"] = "2" if plan.error else "0"
    else:
        for annotation in choose_annotations(report, plan.subproject):
            annotate(annotation)
    if plan.when != "never" and not plan.shard:
        outputs["comment"] = "create" if plan.when == "always" or has_news(report) else "update"
    set_outputs(outputs)


def figures(report: Report) -> dict[str, str]:
    """The worst of all backends and outputs. A figure is empty unless every backend has it."""
    worst = [run.current.worst_output if run.current else None for run in report.runs]
    sqnrs = [output.gated_db for output in worst if output and output.gated_db is not None]
    drops = [run.change.drop_db for run in report.runs if run.change and run.change.drop_db is not None]
    return {
        "verdict": report.verdict,
        "sqnr": f"{min(sqnrs):.2f}" if sqnrs and len(sqnrs) == len(report.runs) else "",
        "drop": f"{round(max(drops), 2) + 0:.2f}" if drops and len(drops) == len(report.runs) else "",
    }


def render_summary(report: Report, artifact_url: str | None, templates: Path | None) -> str:
    link = f"\n\n[Download the HTML report]({artifact_url})\n" if artifact_url else ""
    return render_markdown(report, templates, MAX_SUMMARY_BYTES - len(link.encode())) + link


def _read(plan: JobPlan) -> Report:
    path = plan.out / "report.json"
    if not path.exists():
        return not_measured(plan, "The job was cancelled, timed out or was killed before it had a report.")
    try:
        return read_report(path)
    except ReportError as error:
        return not_measured(plan, str(error))


def _render(report: Report, artifact_url: str | None, templates: Path | None) -> tuple[str, str]:
    comment = render_comment(report, artifact_url=artifact_url, templates=templates)
    return render_summary(report, artifact_url, templates), comment

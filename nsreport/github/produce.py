"""The step that makes the report: by building, by merging shards, or from a fork's artifact."""

import os
import shutil
import subprocess
import sys

from nsreport.config.options import Options
from nsreport.errors import NsreportError, ReportError, describe_failure
from nsreport.github.commands import commands_stopped
from nsreport.github.cpu_torch import provide_torch
from nsreport.github.job_plan import JobPlan
from nsreport.github.sticky import distrust
from nsreport.judging.verdict import judge
from nsreport.publishing import error_report, publish
from nsreport.report.file import read_report
from nsreport.report.schema import EXIT_CODES, Report
from nsreport.workers.tokens import without_tokens


def produce_report(plan: JobPlan) -> None:
    """Leaves the four files in `plan.out`, whatever goes wrong."""
    with commands_stopped():
        try:
            if plan.error:
                raise NsreportError(plan.error)
            {"build": _build, "merge": _merge, "comment": _adopt}[plan.mode](plan)
        except Exception as error:
            print(describe_failure(error))
            publish(not_measured(plan, describe_failure(error)), plan.out)


def not_measured(plan: JobPlan, message: str) -> Report:
    return error_report(message).replace(name=plan.name)


def _build(plan: JobPlan) -> None:
    provide_torch()
    report = _run_nsreport(plan, "build", *plan.flags)
    if (amended := _with_what_the_job_knows(plan, report)) is not report:
        publish(amended, plan.out, plan.templates)


def _with_what_the_job_knows(plan: JobPlan, report: Report) -> Report:
    if plan.gate_changes and report.base and report.verdict != "error":
        base = report.base.replace(gate_changes=report.base.gate_changes + plan.gate_changes)
        report = judge(report.replace(base=base), report.runs, Options.model_validate(report.options))
    if plan.subproject != "." and report.command:
        note = f"Paths, and the command that reproduces this report, start from `{plan.subproject}`."
        report = report.replace(notes=[*report.notes, note])
    return report


def _merge(plan: JobPlan) -> None:
    parts = sorted(map(str, plan.downloads.rglob("report.json")))
    if not parts:
        raise ReportError(
            f"No job uploaded a shard of `{plan.name}`. The jobs that measure need the input `shard` and "
            "the same `name`, and this job must list them under `needs`."
        )
    templates = [f"--templates={plan.templates}"] if plan.templates else []
    report = _run_nsreport(plan, "merge", *parts, *templates, f"--out={plan.out}")
    # A backend whose jobs all died has left nothing that `merge` could miss.
    missing = [backend for backend in plan.backends if backend not in {run.backend for run in report.runs}]
    if missing and report.verdict != "error":
        message = f"No job uploaded a shard for `{missing[0]}`. See the logs of the matrix's jobs."
        publish(error_report(message, report), plan.out, plan.templates)


def _adopt(plan: JobPlan) -> None:
    found = list(plan.downloads.rglob("report.json"))
    if len(found) != 1:
        raise ReportError(
            f"The run has no artifact `{plan.artifact}` with one report.json. See its log, "
            "and check that both workflows give the Action the same `name`."
        )
    publish(distrust(read_report(found[0])).replace(name=plan.name), plan.out)


def _run_nsreport(plan: JobPlan, *arguments: str) -> Report:
    # Unlike `-m`, the script keeps a folder called nsreport in the checkout from being imported.
    command = [shutil.which("nsreport", path=os.path.dirname(sys.executable)) or "nsreport", *arguments]
    # One stream, or the runner could read a command from stderr after the end of `commands_stopped`.
    with subprocess.Popen(
        command,
        cwd=plan.folder,
        env=without_tokens(os.environ) | {"PYTHONIOENCODING": "utf-8"},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        errors="replace",
    ) as process:
        tail = ""
        try:
            for line in process.stdout or []:
                print(line, end="", flush=True)
                tail = (tail + line)[-2000:]
        except KeyboardInterrupt:
            # A cancelled job signals only this process, and the build has workers and a checkout to clean up.
            process.terminate()
            process.communicate()
            raise
    path = plan.out / "report.json"
    report = read_report(path) if path.exists() else None
    if report is None or EXIT_CODES[report.verdict] != process.returncode:
        raise ReportError(
            f"`nsreport {arguments[0]}` ended with status {process.returncode}.\n{tail.strip()}"
        )
    return report

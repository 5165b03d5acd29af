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
from nsreport.github.repository.history import BaseGate
from nsreport.github.showing.sticky import distrust
from nsreport.judging.verdict import judge
from nsreport.masking import Secrets, mask, possible_in_command
from nsreport.publishing import clear, error_report, publish, publish_all, publish_rest
from nsreport.report.report_set import (
    INDEX_FILE,
    ReportSet,
    failed_model,
    has_reports,
    model_of,
    read_reports,
)
from nsreport.report.schema import EXIT_CODES, Report
from nsreport.workers.tokens import without_tokens

_SEE_LOGS = "See the logs of the matrix's jobs."


def produce_report(plan: JobPlan) -> None:
    """Leaves the four files in `plan.out`, whatever goes wrong."""
    with commands_stopped():
        try:
            if plan.error:
                raise NsreportError(plan.error)
            {"build": _build, "merge": _merge, "comment": _adopt}[plan.mode](plan)
        except Exception as error:
            print(mask(describe_failure(error)))
            clear(plan.out)
            publish(not_measured(plan, describe_failure(error)), plan.out)


def not_measured(plan: JobPlan, message: str) -> Report:
    """The message may quote the build's last lines, and with them what `prepare` printed."""
    commands = [flag.partition("=")[2] for flag in plan.flags if flag.startswith("--prepare=")]
    return error_report(Secrets(possible_in_command("".join(commands))).mask(message)).replace(name=plan.name)


def _build(plan: JobPlan) -> None:
    provide_torch()
    reports = _run_nsreport(plan, "build", *plan.flags)
    if (amended := reports.map(lambda report: _with_what_the_job_knows(plan, report))) != reports:
        publish_all(amended, plan.out, plan.templates)


def _with_what_the_job_knows(plan: JobPlan, report: Report) -> Report:
    gate = plan.base_gates.get(model_of(report), BaseGate())
    changes = gate.changes + plan.gate_changes
    if (changes or gate.options) and report.verdict != "error":
        options = Options.model_validate(report.options)
        options = options.replace(base_options=gate.options | options.base_options)
        base = report.base and report.base.replace(gate_changes=report.base.gate_changes + changes)
        report = judge(report.replace(base=base, options=options.recorded()), report.runs, options)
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
    reports = _run_nsreport(plan, "merge", *parts, *templates, *plan.merge_flags, f"--out={plan.out}")
    # A model whose jobs all died has left nothing that `merge` could miss.
    found = dict(reports.reports)
    for model in () if reports.single else plan.models:
        found.setdefault(model, failed_model(model, f"No job uploaded a shard of this model. {_SEE_LOGS}"))
    if found != reports.reports:
        publish_all(ReportSet(reports.name, found), plan.out, plan.templates)


def _adopt(plan: JobPlan) -> None:
    found = list(plan.downloads.rglob(INDEX_FILE)) or list(plan.downloads.rglob("report.json"))
    if len(found) != 1:
        raise ReportError(
            f"The run has no artifact `{plan.artifact}` with one report.json. See its log, "
            "and check that both workflows give the Action the same `name`."
        )
    reports = read_reports(found[0]).map(distrust)
    named = {model: report.replace(name=model or plan.name) for model, report in reports.reports.items()}
    publish_all(ReportSet(plan.name, named), plan.out)


def _run_nsreport(plan: JobPlan, *arguments: str) -> ReportSet:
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
    reports = read_reports(plan.out) if has_reports(plan.out) else None
    lacks_overview = reports and not reports.single and not (plan.out / "index.html").exists()
    if reports and lacks_overview and reports.verdict == "error":
        # The build was killed, and the models that it had finished are kept.
        return publish_rest(reports, plan.out, plan.templates)
    if reports is None or EXIT_CODES[reports.verdict] != process.returncode:
        raise ReportError(
            f"`nsreport {arguments[0]}` ended with status {process.returncode}.\n{tail.strip()}"
        )
    return reports

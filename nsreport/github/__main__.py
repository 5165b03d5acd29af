"""The steps of action.yml: `python -m nsreport.github STEP`. Not a public interface."""

import io
import os
import sys
from pathlib import Path

from nsreport.errors import NsreportError
from nsreport.github.commands import Annotation, annotate, as_inert_line, set_outputs, warn
from nsreport.github.event import read_event
from nsreport.github.job_plan import JobPlan, make_plan, read_inputs
from nsreport.github.produce import produce_report
from nsreport.github.repository.ownership import any_owner_trusted
from nsreport.github.showing.sticky import publish_comment
from nsreport.github.showing.summarize import summarize


def _prepare() -> None:
    workspace, temporary = Path(os.environ["GITHUB_WORKSPACE"]), Path(os.environ["RUNNER_TEMP"])
    with any_owner_trusted():
        plan = make_plan(read_inputs(os.environ), read_event(os.environ), workspace, temporary)
    set_outputs(
        {
            "plan": plan.model_dump_json(),
            "report-folder": str(plan.out),
            "artifact": plan.artifact,
            "download": plan.artifacts_to_download,
            "download-folder": str(plan.downloads),
        }
    )


def _report() -> None:
    with any_owner_trusted():
        produce_report(_plan())


def _summarize() -> None:
    plan = _plan()
    url = read_event(os.environ).artifacts_url if plan.mode == "comment" else None
    summarize(plan, os.environ.get("NSREPORT_ARTIFACT_URL") or url)


def _comment() -> None:
    plan = _plan()
    text = plan.comment_file.read_text("utf-8")
    create = os.environ["NSREPORT_COMMENT"] == "create"
    try:
        outcome = publish_comment(read_event(os.environ), plan.name, text, create=create, author=plan.author)
    except NsreportError as error:
        if plan.mode == "comment":
            raise
        # An outage at GitHub does not change the verdict.
        warn(f"The comment was not written, so an older one may still show. {error}")
        return
    print(as_inert_line(outcome.message))
    set_outputs({"url": outcome.url})


def _plan() -> JobPlan:
    return JobPlan.model_validate_json(os.environ["NSREPORT_PLAN"])


def main(step: str) -> int:
    try:
        {"prepare": _prepare, "report": _report, "summarize": _summarize, "comment": _comment}[step]()
    except NsreportError as error:
        annotate(Annotation("error", str(error)))
        return error.exit_code
    return 0


if __name__ == "__main__":
    # The runner reads UTF-8. On Windows a pipe gets a code page, and `python -I` ignores PYTHONUTF8.
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="replace")
    sys.exit(main(sys.argv[1]))

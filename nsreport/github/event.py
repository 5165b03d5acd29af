"""What started this workflow run, from the standard GITHUB_* variables."""

import posixpath
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from pydantic import BaseModel, ValidationError

from nsreport.github.api import Api, GitHubError


class Account(BaseModel):
    login: str


class Repository(BaseModel):
    id: int | None = None
    owner: Account | None = None


class Branch(BaseModel):
    sha: str = ""
    ref: str = ""
    repo: Repository | None = None
    """Null once a fork has been deleted."""


class Label(BaseModel):
    name: str


class PullRequest(BaseModel):
    number: int
    head: Branch = Branch()
    base: Branch = Branch()
    user: Account | None = None
    labels: list[Label] = []

    @property
    def is_from_fork(self) -> bool:
        head, base = self.head.repo, self.base.repo
        return head is None or base is None or head.id != base.id

    @property
    def is_from_dependabot(self) -> bool:
        return self.user is not None and self.user.login == "dependabot[bot]"


class WorkflowRun(BaseModel):
    id: int
    event: str
    head_sha: str
    head_branch: str | None = None
    head_repository: Repository | None = None


class MergeGroup(BaseModel):
    base_sha: str
    head_ref: str


class Payload(BaseModel):
    pull_request: PullRequest | None = None
    workflow_run: WorkflowRun | None = None
    merge_group: MergeGroup | None = None
    before: str = ""
    after: str = ""
    forced: bool = False


@dataclass(frozen=True)
class Event:
    name: str
    payload: Payload
    repository: str
    api_url: str
    server_url: str
    run_id: int
    """Of the run that measured, which under `workflow_run` is not this one."""
    workflow_file: str
    action: str
    """This Action as a step names it, `owner/repo` or `./path`, in lower case. Empty if unknown."""
    token: str = field(repr=False)

    @property
    def repository_path(self) -> str:
        return f"/repos/{self.repository}"

    @property
    def artifacts_url(self) -> str | None:
        if not (self.server_url and self.run_id):
            return None
        return f"{self.server_url}/{self.repository}/actions/runs/{self.run_id}#artifacts"

    def connect(self) -> Api:
        return Api(self.api_url, self.token)


def read_event(environment: Mapping[str, str]) -> Event:
    required = ("GITHUB_EVENT_NAME", "GITHUB_EVENT_PATH", "GITHUB_REPOSITORY", "GITHUB_API_URL")
    if missing := [name for name in required if not environment.get(name)]:
        raise GitHubError(
            f"Not set: {', '.join(missing)}. Run this in a GitHub Actions job, which sets them."
        )
    try:
        payload = Payload.model_validate_json(Path(environment["GITHUB_EVENT_PATH"]).read_bytes())
    except (OSError, ValidationError) as error:
        raise GitHubError("GITHUB_EVENT_PATH does not name a readable GitHub event.") from error
    run_id = environment.get("GITHUB_RUN_ID", "")
    workflow = re.search(r"\.github/workflows/[^@]+", environment.get("GITHUB_WORKFLOW_REF", ""))
    return Event(
        name=environment["GITHUB_EVENT_NAME"],
        payload=payload,
        repository=environment["GITHUB_REPOSITORY"],
        api_url=environment["GITHUB_API_URL"],
        server_url=environment.get("GITHUB_SERVER_URL", "").rstrip("/"),
        run_id=payload.workflow_run.id if payload.workflow_run else int(run_id) if run_id.isdecimal() else 0,
        workflow_file=workflow[0] if workflow else "",
        action=_running_action(environment),
        token=environment.get("GITHUB_TOKEN", ""),
    )


def _running_action(environment: Mapping[str, str]) -> str:
    # Inside a composite action, GITHUB_ACTION_REPOSITORY may be empty or name another action.
    path, workspace = (
        posixpath.normpath(environment.get(name, "").replace("\\", "/")).casefold()
        for name in ("GITHUB_ACTION_PATH", "GITHUB_WORKSPACE")
    )
    if workspace != "." and f"{path}/".startswith(f"{workspace}/"):
        return f".{path.removeprefix(workspace)}"
    downloaded = re.search(r"/_actions/([^/]+/[^/]+)/", path)
    return downloaded[1] if downloaded else ""


def find_pull_request(api: Api, event: Event) -> PullRequest | None:
    """The pull request that was measured. An artifact is never asked: a fork writes its own."""
    run = event.payload.workflow_run
    if run is None:
        return event.payload.pull_request
    source = run.head_repository
    if run.event != "pull_request" or source is None or source.owner is None:
        return None
    head = f"{source.owner.login}:{run.head_branch}"
    for item in api.items(f"{event.repository_path}/pulls", state="open", head=head):
        pull = PullRequest.model_validate(item)
        if pull.head.repo and pull.head.repo.id == source.id and pull.head.sha == run.head_sha:
            return pull
    return None


def has_label(event: Event, label: str) -> bool:
    """A drop that was accepted on the pull request must also pass the merge queue and the push."""
    pulls = [event.payload.pull_request] if event.payload.pull_request else _merged_pull_requests(event)
    return any(found.name.casefold() == label.casefold() for pull in pulls for found in pull.labels)


def _merged_pull_requests(event: Event) -> list[PullRequest]:
    group = event.payload.merge_group
    queued = re.search(r"/pr-(\d+)-[0-9a-f]+$", group.head_ref) if group else None
    if not queued and event.name != "push":
        return []
    with event.connect() as api:
        if queued:
            items = [api.request("GET", f"{event.repository_path}/pulls/{queued[1]}")]
        else:
            items = list(api.items(f"{event.repository_path}/commits/{event.payload.after}/pulls"))
    return [PullRequest.model_validate(item) for item in items]

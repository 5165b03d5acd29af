"""One comment per report name on a pull request, updated in place."""

import hashlib
import re
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal

from pydantic import BaseModel

from nsreport.github.api import ATTEMPTS, Api, Forbidden, GitHubError, NotFound, Unavailable
from nsreport.github.event import Account, Event, PullRequest, find_pull_request
from nsreport.report.schema import Report

When = Literal["always", "on-change", "never"]

MAX_CHARACTERS = 65_536
WORKFLOW_AUTHOR = "github-actions[bot]"
_MARKER = re.compile(r"<!-- nsreport:(?P<key>[0-9a-f]+) run:(?P<run>\d{1,20}) -->")


@dataclass(frozen=True)
class Outcome:
    message: str
    url: str = ""


class Comment(BaseModel):
    id: int
    body: str | None = None
    user: Account | None = None
    html_url: str = ""


def distrust(report: Report) -> Report:
    """A fork's report, marked as such and without its author's own text."""
    note = "The pull request's own workflow made these figures, and its author could have changed them."
    notes = [note, *(other for other in report.notes if other != note)]
    return report.replace(team_notes=None, notes=notes)


def publish_comment(event: Event, name: str, text: str, *, create: bool = True, author: str = "") -> Outcome:
    """Without `create`, only an existing comment is brought up to date."""
    if not (event.payload.pull_request or event.payload.workflow_run):
        return Outcome(f"No comment: a {event.name} event has no pull request.")
    with event.connect() as api:
        pull = find_pull_request(api, event)
        if pull is None:
            return Outcome("No comment: the run that measured is not for the head of an open pull request.")
        try:
            return Thread(api, event, pull, name, author).write(text, create=create)
        except Forbidden as error:
            if event.name == "pull_request" and pull.is_from_fork:
                return Outcome(
                    "No comment: forks get a read-only token. "
                    "A workflow on `workflow_run` can post it: see docs/forks.md in nsreport."
                )
            if event.name == "pull_request" and pull.is_from_dependabot:
                return Outcome(
                    "No comment: Dependabot gets a read-only token "
                    "unless the job has `permissions: pull-requests: write`."
                )
            raise Forbidden(f"{error} Give the job `permissions: pull-requests: write`.") from None


class _StartAgain(GitHubError):
    """The comment was deleted meanwhile, or a failed POST may have made one: list them again."""


class Thread:
    """Our comments under one report name on one pull request."""

    def __init__(self, api: Api, event: Event, pull: PullRequest, name: str, author: str = "") -> None:
        self._api = api
        self._pull = pull
        self._run_id = event.run_id
        self._repository = event.repository_path
        self._comments = f"{event.repository_path}/issues/{pull.number}/comments"
        self._key = hashlib.sha256(name.encode(errors="replace")).hexdigest()[:16]
        self._author = author or _token_owner(api)

    def write(self, text: str, *, create: bool = True) -> Outcome:
        body = f"<!-- nsreport:{self._key} run:{self._run_id} -->\n\n{text}"
        if len(body) > MAX_CHARACTERS:
            raise GitHubError(f"The comment has {len(body):,} characters; GitHub takes {MAX_CHARACTERS:,}.")
        for attempt in range(ATTEMPTS - 1):
            with suppress(_StartAgain):
                return self._write_once(body, create)
            self._api.back_off(attempt)
        return self._write_once(body, create)

    def _write_once(self, body: str, create: bool) -> Outcome:
        existing = self._find()
        url = existing[0][0].html_url if existing else ""
        if not existing and not create:
            return Outcome("No comment: nothing changed.")
        if any(run_id > self._run_id > 0 for _, run_id in existing):
            return Outcome("Comment left as it is: a later run wrote it.", url)
        if self._head_has_moved():
            return Outcome("Comment not written: the pull request has a newer head.", url)
        # Two runs that raced may each have posted one. Neither may stay stale.
        stale = [comment for comment, _ in existing if comment.body != body]
        try:
            for comment in stale:
                self._api.request("PATCH", f"{self._repository}/issues/comments/{comment.id}", {"body": body})
        except NotFound as error:
            raise _StartAgain(str(error)) from None
        if existing:
            return Outcome("Comment updated." if stale else "Comment is up to date.", url)
        try:
            posted = Comment.model_validate(self._api.request("POST", self._comments, {"body": body}))
        except Unavailable as error:
            raise _StartAgain(str(error)) from None
        if posted.user and posted.user.login.casefold() != self._author.casefold():
            advice = f"Name `{posted.user.login}` as the comment's author, or every run will post a new one."
            return Outcome(f"Comment posted. {advice}", posted.html_url)
        return Outcome("Comment posted.", posted.html_url)

    def _find(self) -> list[tuple[Comment, int]]:
        """Each with the run that wrote it. Anyone can paste a marker, so the author must match too."""
        found = []
        for comment in map(Comment.model_validate, self._api.items(self._comments)):
            marker = _MARKER.match(comment.body or "")
            is_own = comment.user is not None and comment.user.login.casefold() == self._author.casefold()
            if is_own and marker and marker["key"] == self._key:
                found.append((comment, int(marker["run"])))
        return found

    def _head_has_moved(self) -> bool:
        try:
            answer = self._api.request("GET", f"{self._repository}/pulls/{self._pull.number}")
        except (Forbidden, NotFound):
            return False  # A token for issues only: the order of the runs decides alone.
        return PullRequest.model_validate(answer).head.sha != self._pull.head.sha


def _token_owner(api: Api) -> str:
    try:
        return Account.model_validate(api.request("GET", "/user")).login
    except Forbidden:
        return WORKFLOW_AUTHOR

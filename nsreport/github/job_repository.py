"""The commit that a change is judged against, found and fetched in a shallow checkout."""

import base64
import os
import re
from pathlib import Path
from urllib.parse import quote

from nsreport import git
from nsreport.github.api import GitHubError
from nsreport.github.event import Event, PullRequest


class JobRepository:
    """The job's repository. git gets the token in its environment, never on disk or a command line."""

    def __init__(self, folder: Path, event: Event) -> None:
        self._folder = folder
        self._event = event

    def git(self, *arguments: str, with_token: bool = False) -> str:
        try:
            output = git.output(
                self._folder, *arguments, variables=self._credentials() if with_token else None
            )
        except git.GitError as error:
            raise GitHubError(f"`git {arguments[0]}` failed: {error}") from None
        return os.fsdecode(output).strip()

    def ask(self, *arguments: str) -> str:
        """Empty where git fails."""
        try:
            return self.git(*arguments)
        except GitHubError:
            return ""

    def fetch(self, ref: str) -> str:
        """The commit of `ref`, fetched from origin if it is not here."""
        if commit := self.ask("rev-parse", "--verify", "--quiet", "--end-of-options", f"{ref}^{{commit}}"):
            return commit
        # A depth would cut the history of a full clone.
        depth = ["--depth=1"] if self.git("rev-parse", "--is-shallow-repository") == "true" else []
        options = ["--quiet", "--no-tags", "--no-filter", "--no-recurse-submodules", *depth]
        self.git("fetch", *options, "--", "origin", ref.removeprefix("origin/"), with_token=True)
        return self.git("rev-parse", "FETCH_HEAD^{commit}")

    def fetch_contents(self, commit: str) -> None:
        """The commit's LFS files and submodules, where the job checked out the head's."""
        root = git.find_root(self._folder)
        if any(git.own_path(root, "lfs/objects").glob("*/*/*")):
            self.git("lfs", "fetch", "origin", commit, with_token=True)
        for entry in self.git("ls-tree", "-r", "-z", "--full-tree", commit).split("\0"):
            link = re.fullmatch(r"160000 commit (\w+)\t(.+)", entry)
            if link and (root / link[2] / ".git").exists():
                submodule = JobRepository(root / link[2], self._event)
                submodule.fetch_contents(submodule.fetch(link[1]))

    def keeps_token_on_disk(self) -> bool:
        return bool(self.ask("config", "--get-regexp", r"^http\..*\.extraheader$"))

    def _credentials(self) -> dict[str, str]:
        if not (self._event.token and self._event.server_url):
            return {}
        secret = base64.b64encode(f"x-access-token:{self._event.token}".encode()).decode()
        first = int(os.environ.get("GIT_CONFIG_COUNT") or 0)
        variables = {"GIT_CONFIG_COUNT": str(first + 2)}
        # The empty value drops a header that actions/checkout kept: GitHub refuses two.
        for index, value in enumerate(["", f"AUTHORIZATION: basic {secret}"], first):
            variables[f"GIT_CONFIG_KEY_{index}"] = f"http.{self._event.server_url}/.extraheader"
            variables[f"GIT_CONFIG_VALUE_{index}"] = value
        return variables


def find_base(repository: JobRepository, event: Event, ref: str = "") -> str | None:
    """The base's commit, now in the repository. None if the event has no base and `ref` names none."""
    ref = ref or _base_of_event(repository, event)
    if not ref:
        return None
    try:
        commit = repository.fetch(ref)
    except GitHubError as error:
        raise GitHubError(
            f"The base `{ref}` could not be fetched; the job needs `contents: read`. {error}"
        ) from None
    if event.payload.pull_request and commit == repository.git("rev-parse", "HEAD"):
        raise GitHubError(f"The base `{ref}` is also the head, so there is nothing to compare.")
    return commit


def _base_of_event(repository: JobRepository, event: Event) -> str:
    payload = event.payload
    if payload.pull_request:
        return _base_of_pull_request(repository, event, payload.pull_request)
    if payload.merge_group:
        return payload.merge_group.base_sha
    # A new branch has only zeros before it, and a forced push has replaced what was.
    return payload.before if event.name == "push" and payload.before.strip("0") and not payload.forced else ""


def _base_of_pull_request(repository: JobRepository, event: Event, pull: PullRequest) -> str:
    """Neither `base.sha`, which can be stale, nor GITHUB_SHA, which the job may not have checked out."""
    try:
        head = repository.git("rev-parse", "HEAD")
    except GitHubError as error:
        raise GitHubError(f"The Action needs a git repository, from actions/checkout. {error}") from None
    if head == pull.head.sha:
        # A shallow history cannot tell the merge base, and GitHub can.
        path = f"{event.repository_path}/compare/{quote(pull.base.ref)}...{head}?per_page=1"
        with event.connect() as api:
            return str(api.request("GET", path)["merge_base_commit"]["sha"])
    # At depth 1 only the commit's own text names its parents.
    header = repository.git("cat-file", "-p", "HEAD").partition("\n\n")[0]
    parents: list[str] = re.findall(r"^parent (\w+)$", header, re.MULTILINE)
    if parents[1:] == [pull.head.sha]:
        return parents[0]
    raise GitHubError(
        f"The checkout is at {head[:7]}, which is neither the pull request's head ({pull.head.sha[:7]}) "
        "nor its merge commit. Check out one of them, or set `base-ref`."
    )

"""The commit that a change is judged against, found and fetched in a shallow checkout."""

import base64
import os
import re
import tempfile
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import TypeVar
from urllib.parse import quote, urlsplit

from nsreport import git
from nsreport.github.api import GitHubError
from nsreport.github.event import Event, PullRequest
from nsreport.history.checkout.tree import write_files

Result = TypeVar("Result")


class JobRepository:
    """The job's repository. git gets the token in its environment, never on disk or a command line."""

    def __init__(self, folder: Path, event: Event) -> None:
        self._folder = folder
        self._event = event

    def git(self, *arguments: str, with_token: bool = False) -> str:
        def run(variables: Mapping[str, str]) -> bytes:
            return git.output(self._folder, *arguments, variables=variables)

        try:
            output = self._signed_in(run) if with_token else run({})
        except git.GitError as error:
            raise GitHubError(f"`git {arguments[0]}` failed: {error}") from None
        return os.fsdecode(output).strip()

    def ask(self, *arguments: str, with_token: bool = False) -> str:
        """Empty where git fails."""
        try:
            return self.git(*arguments, with_token=with_token)
        except GitHubError:
            return ""

    def read(self, commit: str, file: str) -> str:
        """Empty if the commit has no such file. A partial clone may have to fetch it."""
        return self.ask("show", f"{commit}:{file}", with_token=True)

    def fetch(self, ref: str) -> str:
        """The commit of `ref`. It and its files are fetched from origin if they are not here."""
        commit = self.ask("rev-parse", "--verify", "--quiet", "--end-of-options", f"{ref}^{{commit}}")
        if not commit:
            # A depth would cut the history of a full clone.
            depth = ["--depth=1"] if self.git("rev-parse", "--is-shallow-repository") == "true" else []
            options = ["--quiet", "--no-tags", "--no-recurse-submodules", *depth]
            self.git("fetch", *options, "--", "origin", ref.removeprefix("origin/"), with_token=True)
            commit = self.git("rev-parse", "FETCH_HEAD^{commit}")
        if self.ask("config", "--get-regexp", r"^(remote\..*\.promisor|extensions\.partialclone)$"):
            self._fetch_files(commit)
        return commit

    def fetch_contents(self, commit: str) -> None:
        """The commit's LFS files and submodules, where the job checked out the head's."""
        root = git.find_root(self._folder)
        if any(git.own_path(root, "lfs/objects").glob("*/*/*")):
            self.git("lfs", "fetch", "origin", commit, with_token=True)
        for entry in self.git("ls-tree", "-r", "-z", "--full-tree", commit, with_token=True).split("\0"):
            link = re.fullmatch(r"160000 commit (\w+)\t(.+)", entry)
            if link and (root / link[2] / ".git").exists():
                submodule = JobRepository(root / link[2], self._event)
                submodule.fetch_contents(submodule.fetch(link[1]))

    def keeps_token_on_disk(self) -> bool:
        return bool(self.ask("config", "--get-regexp", r"^http\..*\.extraheader$"))

    def _fetch_files(self, commit: str) -> None:
        """A partial clone fetches files as it checks them out, and the later checkout has no token."""
        root = git.find_root(self._folder)
        with tempfile.TemporaryDirectory(prefix="nsreport-") as folder:
            try:
                self._signed_in(lambda variables: write_files(root, Path(folder), commit, variables))
            except git.GitError as error:
                raise GitHubError(f"The files of {commit[:7]} could not be fetched: {error}") from None

    def _signed_in(self, run: Callable[[Mapping[str, str]], Result]) -> Result:
        """With the token, also for an SSH address of the server, as actions/checkout does."""
        server = self._event.server_url
        if not (self._event.token and server):
            return run({})
        secret = base64.b64encode(f"x-access-token:{self._event.token}".encode()).decode()
        # The empty value drops a header that actions/checkout kept: GitHub refuses two.
        token = [(f"http.{server}/.extraheader", value) for value in ("", f"AUTHORIZATION: basic {secret}")]
        address = self.ask("config", "--get", "remote.origin.url")
        ssh = re.match(rf"(ssh://)?[\w-]+@{re.escape(urlsplit(server).hostname or '')}[:/]", address)
        if not ssh:
            return run(_as_variables(token))
        try:
            return run(_as_variables([*token, (f"url.{server}/.insteadOf", ssh[0])]))
        except git.GitError as refusal:
            # The job may have a key for a repository that the token cannot read.
            with suppress(git.GitError):
                return run(_as_variables(token))
            raise refusal


def _as_variables(settings: list[tuple[str, str]]) -> dict[str, str]:
    first = int(os.environ.get("GIT_CONFIG_COUNT") or 0)
    variables = {"GIT_CONFIG_COUNT": str(first + len(settings))}
    for index, (key, value) in enumerate(settings, first):
        variables |= {f"GIT_CONFIG_KEY_{index}": key, f"GIT_CONFIG_VALUE_{index}": value}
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

import base64
import time

import pytest

from nsreport.github.api import GitHubError
from nsreport.github.repository.commits import JobRepository, find_base
from nsreport.history.checkout.tree import check_out as check_out_base
from tests.github import world
from tests.github.mock_github import REPOSITORY, TOKEN
from tests.github.world import git

SECRET = base64.b64encode(f"x-access-token:{TOKEN}".encode()).decode()


@pytest.fixture
def history(origin):
    """main has moved on since the topic left it."""
    origin.commit({"model": "0"})
    commits = {"fork": origin.commit({"model": "1"}), "head": origin.commit({"topic": "1"}, "topic")}
    return commits | {"main": origin.commit({"model": "2"}), "merge": origin.make_merge_commit()}


@pytest.fixture
def check_out(origin, github, tmp_path):
    return lambda ref, **options: origin.check_out(
        tmp_path / "job", ref, f"{github.url}/{REPOSITORY}", **options
    )


@pytest.fixture
def opened(event, history):
    return lambda head=history["head"], **more: event(
        payload={"pull_request": world.pull_request(head)}, **more
    )


def base_of(folder, event, ref=""):
    return find_base(JobRepository(folder, event), event, ref)


def test_the_first_parent_is_fetched_from_a_private_repository_and_no_token_stays(history, check_out, opened):
    job = check_out(history["merge"])
    assert base_of(job, opened()) == history["main"]
    assert git(job, "show", f"{history['main']}:model") == "2"
    on_disk = b"".join(path.read_bytes() for path in job.rglob("*") if path.is_file())
    assert TOKEN.encode() not in on_disk and SECRET.encode() not in on_disk


def test_a_checked_out_head_gets_the_merge_base_while_github_sha_is_the_merge_commit(
    history, check_out, opened
):
    assert base_of(check_out(history["head"]), opened(GITHUB_SHA=history["merge"])) == history["fork"]


def test_a_head_that_merged_main_is_not_taken_for_githubs_merge_commit(origin, history, check_out, opened):
    git(origin.folder, "switch", "-q", "topic")
    git(origin.folder, "merge", "-q", "--no-edit", "main")
    head = git(origin.folder, "rev-parse", "HEAD")
    assert base_of(check_out(head), opened(head, GITHUB_SHA=head)) == history["main"]


def test_a_checkout_of_something_else_is_refused(history, check_out, opened):
    with pytest.raises(GitHubError, match="neither the pull request's head"):
        base_of(check_out("main"), opened())


def test_the_head_is_never_its_own_base(history, check_out, opened):
    with pytest.raises(GitHubError, match="also the head"):
        base_of(check_out(history["head"]), opened(), "topic")


@pytest.mark.parametrize("ref", ["main", "origin/main"])
def test_a_named_base_is_fetched_without_making_a_full_clone_shallow(history, check_out, opened, ref):
    job = check_out(history["head"], depth=())
    assert base_of(job, opened(), ref) == history["main"]
    assert git(job, "rev-parse", "--is-shallow-repository") == "false"


def test_a_token_that_the_checkout_kept_is_noticed_and_not_sent_twice(github, history, check_out, opened):
    job = check_out(history["merge"])
    assert not JobRepository(job, opened()).keeps_token_on_disk()
    git(job, "config", f"http.{github.url}/.extraheader", f"AUTHORIZATION: basic {SECRET}")
    assert JobRepository(job, opened()).keeps_token_on_disk()
    assert base_of(job, opened()) == history["main"]


def test_a_base_that_cannot_be_fetched_names_the_permission(history, check_out, opened):
    with pytest.raises(GitHubError, match="contents: read") as raised:
        base_of(check_out(history["merge"]), opened(GITHUB_TOKEN="ghs_expired"))
    assert "ghs_" not in str(raised.value)


def test_pushes_and_the_merge_queue_have_the_commit_before(history, check_out, event):
    job = check_out("main")
    queued = {"merge_group": {"base_sha": history["fork"], "head_ref": "refs/heads/gh-readonly-queue/main/x"}}
    assert base_of(job, event("merge_group", queued)) == history["fork"]
    assert base_of(job, event("push", {"before": history["fork"]})) == history["fork"]
    assert base_of(job, event("push", {"before": history["fork"], "forced": True})) is None
    assert base_of(job, event("push", {"before": "0" * 40})) is None
    assert base_of(job, event("schedule", {})) is None


def test_the_bases_submodule_commit_is_fetched(origin, check_out, event, tmp_path):
    library = world.Origin(tmp_path / "library")
    old = library.commit({"layers": "old"})
    git(origin.folder, "submodule", "add", "-q", library.folder.as_uri(), "library")
    base = origin.commit({})
    library.commit({"layers": "new"})
    git(origin.folder / "library", "pull", "-q")
    job = check_out(origin.commit({}))
    git(job, "submodule", "update", "-q", "--init", "--depth=1")

    checkout = JobRepository(job, event("push", {}))
    checkout.fetch_contents(checkout.fetch(base))
    assert git(job / "library", "show", f"{old}:layers") == "old"


def test_the_bases_lfs_files_are_fetched_where_the_job_has_the_heads(origin, event, tmp_path, monkeypatch):
    world.program("git-lfs")
    monkeypatch.setenv("GIT_LFS_SKIP_SMUDGE", "1")
    git(origin.folder, "lfs", "install", "--local")
    git(origin.folder, "lfs", "track", "*.pt")
    base = origin.commit({"weights.pt": "old"})
    job = origin.check_out(tmp_path / "job", origin.commit({"weights.pt": "new"}), origin.folder.as_uri())
    checkout = JobRepository(job, event("push", {}))

    def stored():
        return sorted(path.read_text() for path in job.glob(".git/lfs/objects/*/*/*"))

    checkout.fetch_contents(checkout.fetch(base))
    assert stored() == []
    git(job, "lfs", "fetch", "origin", "HEAD")
    checkout.fetch_contents(base)
    assert stored() == ["new", "old"]


@pytest.mark.parametrize("address", ["git@127.0.0.1:", "org-12@127.0.0.1:", "ssh://git@127.0.0.1/"])
def test_a_submodule_with_an_ssh_address_is_fetched_with_the_token(
    origin, event, tmp_path, monkeypatch, address
):
    monkeypatch.setenv("GIT_SSH_COMMAND", "false")
    old, new = (origin.commit({"layers": version}) for version in ("old", "new"))
    top = world.Origin(tmp_path / "top")
    origin.check_out(top.folder / "library", new, f"{address}{REPOSITORY}")
    git(top.folder, "update-index", "--add", "--cacheinfo", f"160000,{old},library")
    git(top.folder, "commit", "-q", "-m", "The base")

    JobRepository(top.folder, event("push", {})).fetch_contents("HEAD")
    assert git(top.folder / "library", "show", f"{old}:layers") == "old"


def test_an_ssh_address_that_the_token_cannot_read_is_fetched_with_the_jobs_key(
    origin, event, tmp_path, monkeypatch
):
    (tmp_path / "ssh").write_text(f"git upload-pack '{origin.folder}'")
    monkeypatch.setenv("GIT_SSH_COMMAND", f"sh '{tmp_path / 'ssh'}'")
    monkeypatch.setenv("GIT_SSH_VARIANT", "simple")
    old, new = (origin.commit({"layers": version}) for version in ("old", "new"))
    job = origin.check_out(tmp_path / "job", new, "git@127.0.0.1:another/repository")
    assert JobRepository(job, event("push", {})).fetch(old) == old


@pytest.mark.parametrize("depth", [[], ["--depth=1"]])
@pytest.mark.parametrize(
    ("left_out", "is_sparse"), [("blob:none", False), ("blob:none", True), ("tree:0", False)]
)
def test_the_base_of_a_private_partial_clone_needs_no_token_once_it_is_fetched(
    github, origin, event, tmp_path, monkeypatch, depth, left_out, is_sparse
):
    git(origin.folder, "config", "uploadpack.allowFilter", "true")
    base, _ = (origin.commit({"ours/model": each, "others/gate": f"gate {each}"}) for each in "01")
    job, signed_in = tmp_path / "job", ["-c", f"http.extraheader=AUTHORIZATION: basic {SECRET}"]
    git(
        tmp_path,
        *signed_in,
        "clone",
        "-qn",
        f"--filter={left_out}",
        *depth,
        f"{github.url}/{REPOSITORY}",
        job,
    )
    if is_sparse:
        git(job, *signed_in, "sparse-checkout", "set", "ours")
    git(job, *signed_in, "checkout", "-q", "main")
    repository = JobRepository(job / "ours", event("push", {}))

    repository.fetch(base)
    monkeypatch.chdir(job / "ours")
    checkout = check_out_base(base, tmp_path / "base", time.time())
    assert (checkout.working_folder / "model").read_text() == "0"
    assert "ours/model" in checkout.changed
    assert (checkout.folder / "others").exists() != is_sparse
    assert [repository.read(commit, "others/gate") for commit in (base, "HEAD")] == ["gate 0", "gate 1"]
    assert git(job, "status", "--porcelain") == ""

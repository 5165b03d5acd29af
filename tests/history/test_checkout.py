import hashlib
import os
import shutil
import time

import pytest

from nsreport.errors import ConfigError
from nsreport.history.checkout.tree import check_out, resolve_commit
from tests.projects import Project


@pytest.fixture
def project(tmp_path, monkeypatch):
    project = Project.create(
        tmp_path, {"a.py": "old", "sub/b.py": "old", ".gitignore": "cache/\n*.bin\n.venv\n"}
    )
    project.commit()
    monkeypatch.chdir(project.root)
    return project


def checkout_of(project, ref="HEAD~1", started=None):
    checkout = check_out(resolve_commit(ref), project.temporary, started or time.time() + 1)
    checkout.ignored_files.link()
    return checkout


def tree(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_checkout_has_the_commits_files_and_leaves_the_repository_untouched(project):
    base = project.git("rev-parse", "HEAD")
    project.commit({"a.py": "new", "added.py": "new"})
    project.write({"sub/b.py": "uncommitted"})
    before = tree(project.root)

    checkout = checkout_of(project)

    assert (checkout.folder / "a.py").read_text() == (checkout.folder / "sub/b.py").read_text() == "old"
    assert not (checkout.folder / "added.py").exists()
    assert checkout.changed == ["a.py", "added.py", "sub/b.py"]
    assert tree(project.root) == before
    assert project.git("rev-parse", "HEAD", folder=checkout.folder) == base
    assert project.git("status", "--porcelain", folder=checkout.folder) == ""


def test_base_works_in_the_same_folder_below_the_root_even_if_it_is_new(project, monkeypatch):
    project.commit({"new/c.py": ""})
    monkeypatch.chdir("new")
    checkout = checkout_of(project)
    assert checkout.working_folder == checkout.folder / "new"
    assert checkout.working_folder.is_dir()


def test_specs_inside_the_repository_move_and_those_outside_stay(project, monkeypatch):
    monkeypatch.chdir("sub")
    checkout = checkout_of(project, "HEAD")
    outside = project.root.parent / "x.py"
    assert checkout.relocate(f"{project.root}/a.py:m+{project.root}/sub/w.pt") == "../a.py:m+w.pt"
    assert checkout.relocate("../../x.py:m") == f"{outside}:m"
    assert checkout.relocate("package.module:m") == "package.module:m"


def test_shallow_clone_and_linked_work_tree_can_be_checked_out(project, tmp_path, monkeypatch):
    project.commit({"a.py": "new"})
    project.git("clone", "--quiet", "--depth=2", project.root.as_uri(), str(tmp_path / "shallow"))
    project.git("worktree", "add", "--quiet", "--detach", str(tmp_path / "linked"))
    for name in ("shallow", "linked"):
        monkeypatch.chdir(tmp_path / name)
        assert (checkout_of(project).folder / "a.py").read_text() == "old"


def test_sparse_work_tree_gives_an_equally_sparse_base(project):
    project.commit({"other/c.py": "", "sub/b.py": "middle"})
    project.commit({"sub/b.py": "new"})
    project.git("sparse-checkout", "set", "--cone", "sub")
    folder = checkout_of(project).folder
    assert ((folder / "sub/b.py").read_text(), (folder / "other").exists()) == ("middle", False)


def test_unknown_ref_and_missing_repository_say_what_to_do(project, monkeypatch):
    with pytest.raises(ConfigError, match=r"names no commit.*fetch it"):
        resolve_commit("no-such-branch")
    monkeypatch.chdir(project.temporary)
    monkeypatch.setenv("GIT_CEILING_DIRECTORIES", str(project.temporary.parent))
    with pytest.raises(ConfigError, match="in a git repository"):
        resolve_commit("HEAD")


def test_ignored_files_are_shared_but_the_base_cannot_add_to_the_heads_folders(project):
    project.write({"cache/weights.pt": "downloaded", ".venv/pyvenv.cfg": "", "loose.txt": ""})
    checkout = checkout_of(project, "HEAD")
    (checkout.folder / "cache/made-by-base").write_text("")

    assert (checkout.folder / "cache/weights.pt").read_text() == "downloaded"
    assert os.listdir(project.root / "cache") == ["weights.pt"]
    assert not (checkout.folder / ".venv").exists()
    assert not (checkout.folder / "loose.txt").exists()


def test_ignored_files_that_the_heads_run_wrote_are_withheld(project):
    project.write({"cache/int8.pt": "the head's"})
    started = (project.root / "cache/int8.pt").stat().st_ctime - 1
    assert not (checkout_of(project, "HEAD", started).folder / "cache/int8.pt").exists()


def test_tracked_links_stay_in_the_base_or_reach_outside_as_the_heads_do(project):
    (project.root.parent / "data").write_text("outside")
    (project.root / "out").symlink_to("../data")
    (project.root / "in").symlink_to(project.root / "a.py")
    project.commit()
    project.commit({"a.py": "new"})
    folder = checkout_of(project).folder
    assert ((folder / "out").read_text(), (folder / "in").read_text()) == ("outside", "old")


@pytest.mark.skipif(not shutil.which("git-lfs") and not os.environ.get("CI"), reason="needs git-lfs")
def test_lfs_files_come_from_the_local_store_and_absent_ones_are_listed(project):
    project.git("lfs", "install", "--local")
    project.git("lfs", "track", "*.pt")
    project.commit({"kept.pt": "old weights", "pruned.pt": "gone"})
    project.commit({"kept.pt": "new weights", "pruned.pt": "other"})
    next((project.root / ".git/lfs/objects").rglob(hashlib.sha256(b"gone").hexdigest())).unlink()

    checkout = checkout_of(project)

    assert (checkout.folder / "kept.pt").read_text() == "old weights"
    assert checkout.lfs_pointers == ["pruned.pt"]


def test_submodule_is_at_the_bases_commit_or_listed_as_missing(project, tmp_path):
    library = Project.create(tmp_path / "library", {"ops.py": "old"})
    library.commit()
    project.git("-c", "protocol.file.allow=always", "submodule", "add", str(library.root), "lib")
    project.commit()
    project.write({"lib/ops.py": "new"})
    project.git("commit", "--all", "--message=change", folder="lib")
    project.commit()

    checkout = checkout_of(project)
    assert (checkout.folder / "lib/ops.py").read_text() == "old"
    assert "lib/ops.py" in checkout.changed
    assert (project.root / "lib/ops.py").read_text() == "new"

    shutil.rmtree(checkout.folder)
    project.git("submodule", "deinit", "--force", "lib")
    assert checkout_of(project).missing_submodules == ["lib"]

"""How other runners differ from x86 Linux, as far as Linux can imitate it."""

import ntpath
import os
import shutil
import ssl
import subprocess
import sys
import time
from pathlib import Path

import pytest

from nsreport import git
from nsreport.github.api import Api, Unavailable
from nsreport.github.repository.ownership import any_owner_trusted
from nsreport.history.checkout.audit import Audit
from nsreport.history.checkout.tree import check_out
from tests.github import world
from tests.github.job import obeyed, put
from tests.github.mock_github import REPOSITORY, TOKEN, GitHub, serving
from tests.projects import Project


def test_a_container_job_finds_its_base_and_leaves_git_as_strict_as_it_was(start, tmp_path):
    job = start()
    job.set({"GIT_TEST_ASSUME_DIFFERENT_OWNER": 1, "GIT_CONFIG_NOSYSTEM": 1, "HOME": tmp_path})
    plan = job.prepare()
    assert plan.error is None and any(flag.startswith("--base-ref=") for flag in plan.flags)
    with pytest.raises(git.GitError, match="dubious ownership"):
        git.find_root(plan.folder)


@pytest.mark.parametrize(
    ("variable", "value", "file"),
    [
        ("HOME", ".", ".gitconfig"),
        ("XDG_CONFIG_HOME", ".", "git/config"),
        ("GIT_CONFIG_GLOBAL", "é #", "é #"),
    ],
)
def test_the_jobs_own_git_settings_still_apply(tmp_path, monkeypatch, variable, value, file):
    monkeypatch.setenv(variable, str(tmp_path / value))
    (tmp_path / file).parent.mkdir(exist_ok=True)
    (tmp_path / file).write_text("[team]\nname = vision\n")
    with any_owner_trusted():
        assert git.text(tmp_path, "config", "team.name") == "vision"
    assert os.environ[variable] == str(tmp_path / value)


def test_annotations_are_utf_8_where_a_pipe_is_windows_1252(start):
    job = start()
    run = world.run("fail", drop_db=9, layers=[world.layer("编码器", 3)], culprits=["编码器"])
    put(world.report(run), job.prepare().out)
    step = [sys.executable, "-m", "nsreport.github", "summarize"]
    printed = subprocess.check_output(step, env=os.environ | {"PYTHONIOENCODING": "cp1252"}, cwd=world.ROOT)
    assert "Culprit%3A 编码器" in obeyed(printed.decode())[0]


@pytest.fixture
def project(tmp_path, monkeypatch):
    project = Project.create(tmp_path, {".gitignore": "*.bin\nmany/\n", "data/tracked.txt": ""})
    project.commit()
    project.write({"weights.bin": "downloaded"} | {f"many/{index}": str(index) for index in range(1001)})
    monkeypatch.chdir(project.root)
    # An audit hook cannot be removed from this process again.
    monkeypatch.setattr(sys, "addaudithook", lambda hook: None)
    return project


def audit_of_reading(project, *paths):
    audit = Audit(check_out(project.git("rev-parse", "HEAD"), project.temporary, time.time() + 1))
    audit.checkout.ignored_files.link()
    for path in paths:
        audit._record("open", (audit.checkout.folder / path, "r", os.O_RDONLY))
    return audit


def test_without_the_right_to_link_ignored_files_arrive_and_are_still_known_as_shared(project, monkeypatch):
    def refuse(*arguments):
        raise OSError(22, "A required privilege is not held by the client")

    monkeypatch.setattr(Path, "symlink_to", refuse)
    audit = audit_of_reading(project, "weights.bin", "many/7")
    assert [(audit.checkout.folder / name).read_text() for name in ("weights.bin", "many/7")] == [
        "downloaded",
        "7",
    ]
    assert audit.shared_files() == ["many/7", "weights.bin"]
    assert not audit.has_read_the_commit()


def test_the_base_may_read_files_on_another_drive(project, monkeypatch):
    audit = audit_of_reading(project, "data/tracked.txt", sys.executable)

    def on_two_drives(path, start):
        return ntpath.relpath(
            f"{'C' if Path(path).is_relative_to(project.temporary) else 'D'}:{path}", f"C:{start}"
        )

    with monkeypatch.context() as windows:
        windows.setattr(os.path, "relpath", on_two_drives)
        assert audit.wanted(["data/tracked.txt", "data", "weights.bin"]) == ["data/tracked.txt", "data"]


def test_a_server_is_trusted_once_the_system_has_its_certificate(tmp_path, monkeypatch):
    openssl, store = world.program("openssl"), tmp_path / "store"
    for name in ("server", "unrelated"):
        request = f"req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN={name}"
        files = f"-addext subjectAltName=IP:127.0.0.1 -keyout {name}.key -out {name}.pem"
        subprocess.run(
            [openssl, *request.split(), *files.split()], cwd=tmp_path, check=True, capture_output=True
        )
    store.mkdir()
    # Given the file, httpx looks nowhere else. To OpenSSL, the folder is the system's store.
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "unrelated.pem"))
    monkeypatch.setenv("SSL_CERT_DIR", str(store))
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(tmp_path / "server.pem", tmp_path / "server.key")

    def comments(url):
        with Api(url, TOKEN, sleep=lambda seconds: None) as api:
            return list(api.items(f"/repos/{REPOSITORY}/issues/7/comments"))

    with serving(GitHub(pulls={7: world.pull_request()}), tls=tls) as github:
        with pytest.raises(Unavailable, match="CERTIFICATE_VERIFY_FAILED"):
            comments(github.url)
        shutil.copy(tmp_path / "server.pem", store)
        subprocess.run([openssl, "rehash", store], check=True)
        assert comments(github.url) == []

import os
import subprocess

import pytest

from nsreport.errors import ConfigError
from nsreport.github.cpu_torch import provide_torch
from tests.github.act import copy_action, python_without


def job_python(folder, torch_version=None):
    python = python_without(folder, "torch", "nsreport")
    (packages,) = folder.glob("lib/*/site-packages")
    if torch_version:
        (packages / f"torch-{torch_version}.dist-info").mkdir()
        metadata = f"Metadata-Version: 2.1\nName: torch\nVersion: {torch_version}\n"
        (packages / f"torch-{torch_version}.dist-info/METADATA").write_text(metadata)
    return python, packages


def test_installing_leaves_the_jobs_packages_alone_and_sees_its_editable_project(tmp_path):
    python, packages = job_python(tmp_path / "job", "1.13.1")
    (tmp_path / "src").mkdir()
    (tmp_path / "src/project.py").touch()
    (packages / "project.pth").write_text(str(tmp_path / "src"))
    before = sorted(packages.iterdir())
    environment = {"PATH": os.environ["PATH"], "RUNNER_TEMP": tmp_path, "GITHUB_OUTPUT": tmp_path / "outputs"}
    offline = {"PIP_NO_INDEX": "1", "PIP_NO_BUILD_ISOLATION": "0"}
    script = copy_action(tmp_path / "action") / "nsreport/github/install.py"
    subprocess.run([python, script], env=environment | offline, check=True)

    ours = (tmp_path / "outputs").read_text().strip().removeprefix("python=")
    question = "import nsreport.github.job_plan, project, importlib.metadata as m; print(m.version('torch'))"
    assert subprocess.check_output([ours, "-I", "-c", question], text=True) == "1.13.1\n"
    assert sorted(packages.iterdir()) == before


def test_a_job_that_has_torch_installs_nothing(tmp_path):
    commands = []
    provide_torch(str(job_python(tmp_path, "2.10.0+cu128")[0]), commands.append)
    assert commands == []


def test_a_torch_that_is_too_old_is_an_error_and_is_not_upgraded(tmp_path):
    commands = []
    with pytest.raises(ConfigError, match=r"torch 1\.13\.1"):
        provide_torch(str(job_python(tmp_path, "1.13.1")[0]), commands.append)
    assert commands == []


def test_a_job_without_torch_asks_for_the_cpu_build_and_reports_a_failure(tmp_path):
    python, commands = str(job_python(tmp_path)[0]), []
    provide_torch(python, commands.append)
    assert "--torch-backend=cpu" in commands[-1] and commands[-1][-1].startswith("torch>=")
    with pytest.raises(ConfigError, match="Install torch in a step"):
        provide_torch(python, lambda command: 1)

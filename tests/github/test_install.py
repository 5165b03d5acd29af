import os
import subprocess
import zipfile

import pytest
import yaml
from packaging.requirements import Requirement

from nsreport.config.file import tomllib
from nsreport.errors import ConfigError
from nsreport.github.cpu_torch import TESTED_TORCH, UV, provide_torch
from nsreport.github.install import UNTESTED_MAJORS
from tests.github.act import copy_action, python_without
from tests.github.world import ROOT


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
    (packages / "__pycache__").mkdir(exist_ok=True)  # any import may write it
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


def wheel(folder, name, version):
    with zipfile.ZipFile(folder / f"{name}-{version}-py3-none-any.whl", "w") as archive:
        info = f"{name}-{version}.dist-info"
        archive.writestr(f"{info}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n")
        archive.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        archive.writestr(f"{info}/RECORD", "")


def installed(python, name):
    question = f"import importlib.metadata as m; print(m.version({name!r}))"
    return subprocess.check_output([python, "-I", "-c", question], text=True).strip()


def test_the_real_pip_and_uv_take_the_commands_for_a_job_without_torch(tmp_path, monkeypatch, capfd):
    for name, value in {"PIP_NO_INDEX": 1, "UV_OFFLINE": 1, "UV_CACHE_DIR": tmp_path / "cache"}.items():
        monkeypatch.setenv(name, str(value))
    with pytest.raises(ConfigError, match="Install torch in a step"):
        provide_torch(str(job_python(tmp_path / "job")[0]))
    assert "torch was not found in the cache" in " ".join(capfd.readouterr().err.split())


@pytest.mark.parametrize(("jobs", "expected"), [(None, "13.9"), ("2.0", "13.9"), ("99.0", "99.0")])
def test_an_untested_major_release_is_not_installed_but_the_jobs_own_stays(tmp_path, jobs, expected):
    python = python_without(tmp_path / "job", "torch", "nsreport", "rich")
    for version in ("2.0", "13.9", "99.0"):
        wheel(tmp_path, "rich", version)
    if jobs:
        (packages,) = tmp_path.glob("job/lib/*/site-packages")
        zipfile.ZipFile(tmp_path / f"rich-{jobs}-py3-none-any.whl").extractall(packages)
    environment = {"PATH": os.environ["PATH"], "RUNNER_TEMP": tmp_path, "GITHUB_OUTPUT": tmp_path / "outputs"}
    offline = {"PIP_NO_INDEX": "1", "PIP_NO_BUILD_ISOLATION": "0", "PIP_FIND_LINKS": tmp_path}
    script = copy_action(tmp_path / "action") / "nsreport/github/install.py"
    subprocess.run([python, script], env=environment | offline | {"PIP_CONFIG_FILE": os.devnull}, check=True)
    assert installed((tmp_path / "outputs").read_text().strip().removeprefix("python="), "rich") == expected


def test_all_that_the_action_installs_has_an_upper_bound():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    names = {Requirement(line).name for line in project["project"]["dependencies"]}
    assert names == {"torch", *UNTESTED_MAJORS}
    for line in (*project["build-system"]["requires"], UV, TESTED_TORCH):
        assert not Requirement(line).specifier.contains("999")
    assert UV in project["project"]["optional-dependencies"]["test"]
    workflow = yaml.safe_load((ROOT / ".github/workflows/test.yml").read_text())
    tested = workflow["jobs"]["test"]["strategy"]["matrix"]["torch"]
    assert all(map(Requirement(TESTED_TORCH).specifier.contains, tested))

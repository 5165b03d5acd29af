"""Each way to install nsreport, in an environment that borrows only the dependencies."""

import os
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

from tests.projects import FILES, Project

ROOT = Path(__file__).parents[1]
STORED = ROOT / "tests/fixtures/549f8ab/reports/whole.json"


def run(*command, cwd):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    done = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout.strip()


def relative_files(folder):
    return {path.relative_to(folder) for path in folder.rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    project = Project.create(tmp_path_factory.mktemp("source"), {})
    for name in ("nsreport", "templates"):
        shutil.copytree(ROOT / name, project.root / name)
    project.commit(
        {name: (ROOT / name).read_bytes() for name in ("pyproject.toml", "README.md", ".gitignore")}
    )
    return project.root


def requirement(way, source, folder):
    if way == "git":
        return [f"git+{source.as_uri()}"]
    if way == "editable":
        return ["--editable", source]
    run(sys.executable, "-m", "build", f"--{way}", "--no-isolation", "--outdir", folder, cwd=source)
    return list(folder.iterdir())


@pytest.mark.parametrize("way", ["wheel", "sdist", "git", "editable"])
def test_an_installation_carries_the_templates_and_writes_the_four_files(way, source, tmp_path):
    home = tmp_path.resolve() / "environment"
    venv.create(home, symlinks=True)
    python, (packages,) = home / "bin/python", home.glob("lib/*/site-packages")
    (packages / "zz_dependencies.pth").write_text(sysconfig.get_path("purelib"))
    offline = ("--no-index", "--no-deps", "--no-build-isolation", "--ignore-installed")
    run(python, "-m", "pip", "install", *offline, *requirement(way, source, tmp_path / "dist"), cwd=tmp_path)

    where = "from nsreport.rendering.templating import templates_folder as f; print(f())"
    templates = Path(run(python, "-c", where, cwd=tmp_path))
    assert templates == (source if way == "editable" else packages / "nsreport") / "templates"
    assert relative_files(templates) == relative_files(ROOT / "templates")
    assert ((source if way == "editable" else packages) / "nsreport/py.typed").exists()

    if way == "wheel":
        assert "The gate failed, as it should" in run(home / "bin/nsreport", "demo", cwd=tmp_path)
    else:
        run(home / "bin/nsreport", "render", STORED, "--out", "nsreport-demo", cwd=tmp_path)
    assert sorted(path.name for path in (tmp_path / "nsreport-demo").iterdir()) == FILES

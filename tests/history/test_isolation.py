"""The base's imports under real installs. Neither side needs torch, so each probe is a plain process."""

import json
import os
import pickle
import shutil
import subprocess
import sys
import time
import zipfile

import pytest

from nsreport.history.checkout.tree import check_out
from tests.projects import Project

PROBE = """
import json, pickle, site, sys
from nsreport.history.checkout.audit import Audit
from nsreport.history.checkout.isolation import isolate

del sys.path[0]
site.addsitedir(sys.argv[2])
exec(sys.argv[4])
audit = Audit(pickle.loads(bytes.fromhex(sys.argv[1])))
isolate(audit.checkout)
exec(sys.argv[3])
print(json.dumps({"value": value, "leaked": audit.head_files(), "shared": audit.shared_files()}))
"""
IMPORT = "import shop.recipe, shop.removed; value = shop.recipe.VALUE"
PYPROJECT = """
[project]
name = "shop"
version = "1"
"""


def make_project(tmp_path, monkeypatch, home=""):
    files = {"pyproject.toml": PYPROJECT, ".gitignore": "build/\n*.egg-info\n*.bin\n*.so\n_version.py\n"}
    files |= {f"{home}shop/{name}.py": "VALUE = 'base'" for name in ("__init__", "recipe", "removed")}
    project = Project.create(tmp_path, files | {"data.txt": "base", "same.txt": "same"})
    project.commit()
    (project.root / f"{home}shop/removed.py").unlink()
    project.commit(
        {f"{home}shop/recipe.py": "VALUE = 'head'", f"{home}shop/added.py": "", "data.txt": "head"}
    )
    monkeypatch.chdir(project.root)
    return project


@pytest.fixture
def project(tmp_path, monkeypatch):
    return make_project(tmp_path, monkeypatch)


def install(project, site, call):
    """What pip does: has the backend build a wheel, and unpacks it."""
    wheels = project.root.parent / "wheels"
    code = f"from setuptools import build_meta as backend; wheels = {str(wheels)!r}; backend.{call}"
    subprocess.run([sys.executable, "-c", code], cwd=project.root, check=True, capture_output=True)
    with zipfile.ZipFile(next(wheels.glob("*.whl"))) as wheel:
        wheel.extractall(site)


def probe(project, code, site="", before="", **variables):
    shutil.rmtree(project.temporary)
    checkout = check_out(project.git("rev-parse", "HEAD~1"), project.temporary, time.time() + 1)
    checkout.ignored_files.link()
    done = subprocess.run(
        [
            sys.executable,
            "-c",
            PROBE,
            pickle.dumps(checkout).hex(),
            str(site or project.temporary),
            code,
            before,
        ],
        cwd=checkout.working_folder,
        env=checkout.environment({**os.environ, **variables}),
        capture_output=True,
        text=True,
    )
    return json.loads(done.stdout) if done.returncode == 0 else done.stderr


@pytest.mark.parametrize(
    ("home", "call"),
    [
        pytest.param("src/", "build_editable(wheels)", id="path file"),
        pytest.param("", "build_editable(wheels)", id="finder"),
        pytest.param("src/", "build_editable(wheels, {'editable_mode': 'strict'})", id="link tree"),
    ],
)
def test_editable_install_gives_the_bases_package(tmp_path, monkeypatch, home, call):
    project = make_project(tmp_path, monkeypatch, home)
    site = project.root / ".venv/lib/site-packages"
    install(project, site, call)
    project.write({".venv/pyvenv.cfg": "", ".venv/lib/site-packages/third_party.py": ""})

    assert probe(project, f"import third_party; {IMPORT}", site) == {
        "value": "base",
        "leaked": [],
        "shared": [],
    }
    assert "No module named 'shop.added'" in probe(project, "import shop.added", site)


def test_plain_install_gives_the_bases_package_and_an_untraceable_copy_is_caught(tmp_path, monkeypatch):
    project, site = make_project(tmp_path, monkeypatch, "src/"), tmp_path / "site"
    install(project, site, "build_wheel(wheels)")
    assert probe(project, "import shop.recipe; value = 0", site)["leaked"] == ["src/shop/recipe.py"]

    origin = {"url": project.root.as_uri(), "dir_info": {}}
    (site / "shop-1.dist-info/direct_url.json").write_text(json.dumps(origin))
    assert probe(project, IMPORT, site) == {"value": "base", "leaked": [], "shared": []}


def test_pythonpath_and_the_processes_that_the_base_starts_get_the_base(tmp_path, monkeypatch):
    project = make_project(tmp_path, monkeypatch, "src/")
    child = (
        f"import subprocess as s; value = s.check_output([sys.executable, '-c', '{IMPORT}; print(value)'])"
    )
    for entry in ("src", str(project.root / "src")):
        assert probe(project, IMPORT, PYTHONPATH=entry)["value"] == "base"
    found = probe(project, f"{child}.decode()", before=f"sys.path.append({str(project.root / 'src')!r})")
    assert found["value"].strip() == "base"


def test_heads_folder_put_on_the_path_by_the_bases_code_still_gives_the_base(project):
    found = probe(project, f"sys.path.insert(0, {str(project.root)!r}); {IMPORT}")
    assert (found["value"], found["leaked"]) == ("base", [])


def test_head_code_that_is_run_by_path_or_imported_early_is_caught(project):
    by_path = f"import runpy; value = runpy.run_path({str(project.root / 'shop/recipe.py')!r})['VALUE']"
    assert probe(project, by_path)["leaked"] == ["shop/recipe.py"]
    early = f"sys.path.append({str(project.root)!r}); import shop.recipe"
    assert probe(project, "value = 0", before=early)["leaked"] == ["shop/__init__.py", "shop/recipe.py"]


def test_heads_data_read_by_absolute_path_is_caught_only_where_it_changed(project):
    paths = [str(project.root / name) for name in ("data.txt", "same.txt")]
    found = probe(project, f"value = [open(path).read() for path in {paths!r}]")
    assert (found["leaked"], found["shared"]) == (["data.txt"], [])


def test_ignored_files_that_the_base_read_are_named(project):
    project.write({"read.bin": "weights", "unread.bin": "", "shop/_version.py": ""})
    found = probe(project, "sys.path.append('.'); import shop._version; value = open('read.bin').read()")
    assert found == {"value": "weights", "leaked": [], "shared": ["read.bin", "shop/_version.py"]}


def test_library_built_in_place_is_the_heads_once_its_source_changed(project):
    project.write({"kernel.so": "built"})
    code = "value = open('kernel.so').read()"
    assert probe(project, code)["leaked"] == []
    project.commit({"kernel.cpp": "new"})
    assert probe(project, code)["leaked"] == ["kernel.so"]

import importlib.metadata
import json
import runpy
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import yaml
from click.testing import CliRunner

from nsreport.cli import main
from nsreport.github.workflow.extras import EXTRAS
from tests.github import world

tomllib = importlib.import_module("tomllib" if sys.version_info >= (3, 11) else "tomli")
WORKFLOW = ".github/workflows/nsreport.yml"


@pytest.fixture(autouse=True)
def installed_from(tmp_path, monkeypatch):
    (tmp_path / "project/.git").mkdir(parents=True)
    monkeypatch.chdir(tmp_path / "project")
    (tmp_path / "dist-info").mkdir()
    distribution = importlib.metadata.PathDistribution(tmp_path / "dist-info")
    monkeypatch.setattr(importlib.metadata, "distribution", lambda name: distribution)
    return lambda origin: (tmp_path / "dist-info/direct_url.json").write_text(json.dumps(origin))


def init(*flags):
    return CliRunner().invoke(main, ["init", *flags])


def action_step(path=WORKFLOW):
    (job,) = yaml.safe_load(Path(path).read_text())["jobs"].values()
    return job["steps"][-1]


def test_what_init_writes_builds_and_passes_as_it_is():
    assert init().exit_code == 0
    done = subprocess.run([sys.executable, "-m", "nsreport", "build"], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    report = json.loads(Path("nsreport-out/report.json").read_text())
    assert (report["verdict"], report["options"]["logits"]) == ("pass", False)
    quantized = {layer["name"] for layer in report["runs"][0]["current"]["layers"] if layer["quantized"]}
    assert quantized >= {"conv1", "conv2", "head"}


def test_the_examples_factory_honours_keep_float():
    init()
    model = runpy.run_path("nsreport_models.py")["int8_model"](torch.backends.quantized.engine, ["head"])
    assert type(model.head) is torch.nn.Linear
    assert model.conv1.weight().is_quantized


@pytest.mark.parametrize("before", [None, b"*.pt", b"*.pt\r\n", b"*.pt\nnsreport-out\n"])
@pytest.mark.parametrize("out", ["nsreport-out", "build/report [1]"])
def test_git_ignores_the_reports_and_all_that_it_ignored_before(before, out):
    world.git(".", "init", "-q")
    Path("nsreport.toml").write_text(f'out = "{out}"')
    if before:
        Path(".gitignore").write_bytes(before)
    init()
    once = Path(".gitignore").read_bytes()
    init()
    assert Path(".gitignore").read_bytes() == once and once.startswith(before or b"")
    ignored = world.git(".", "check-ignore", f"{out}/report.json", "a.pt", "nsreport.toml").splitlines()
    assert ignored == [f"{out}/report.json", *(["a.pt"] if before else [])]


def test_no_file_is_overwritten():
    Path(".github/workflows").mkdir(parents=True)
    for name in ("nsreport_models.py", WORKFLOW):
        Path(name).write_text("mine")
    output = init().output
    assert Path("nsreport_models.py").read_text() == Path(WORKFLOW).read_text() == "mine"
    assert "kept  nsreport_models.py" in output and "wrote nsreport.toml" in output


def test_a_configuration_in_pyproject_is_not_hidden_by_a_new_one():
    Path("pyproject.toml").write_text("[tool.nsreport]\nmax-drop = 1\n")
    init()
    assert sorted(path.name for path in Path().iterdir()) == [
        ".git",
        ".github",
        ".gitignore",
        "pyproject.toml",
    ]


def test_a_subproject_gets_a_workflow_of_its_own_at_the_root(monkeypatch):
    Path("models/vision #1").mkdir(parents=True)
    monkeypatch.chdir("models/vision #1")
    init()
    step = action_step("../../.github/workflows/nsreport-models-vision-1.yml")
    assert step["with"] == {"working-directory": "models/vision #1"}


@pytest.mark.parametrize(
    "url", ["https://github.com/o/r.git", "ssh://git@github.com/o/r", "https://user:secret@github.com/o/r"]
)
def test_the_workflow_uses_the_commit_that_was_installed(installed_from, url):
    installed_from({"url": url, "vcs_info": {"vcs": "git", "commit_id": "abc123"}})
    init()
    assert action_step()["uses"] == "o/r@abc123"


def test_without_a_known_source_init_says_what_is_left_to_do(installed_from):
    installed_from({"url": "file:///src/nsreport", "dir_info": {}})
    assert "copy nsreport's source tree" in init().output
    assert action_step()["uses"] == "./.github/actions/nsreport"


def test_a_bad_action_is_refused_before_anything_is_written():
    result = init("--action", "nsreport")
    assert (result.exit_code, "OWNER/REPO@REF" in result.output) == (2, True)
    assert [path.name for path in Path().iterdir()] == [".git"]


def test_init_configures_the_users_own_models_and_installs_what_they_need():
    Path("my clips").mkdir()
    Path("my clips/a.WAV").touch()
    specs = {"baseline": "hf:owner/model", "candidate": 'int8 "😀".onnx', "inputs": "my clips"}
    given = specs | {"inputs": str(Path("my clips").resolve())}
    done = init(*(word for key, spec in given.items() for word in (f"--{key}", spec)))
    assert done.exit_code == 0 and ".onnx does not exist" in done.output
    config = tomllib.loads(Path("nsreport.toml").read_text(encoding="utf-8"))
    assert config == specs | {"max-drop": 2} and not list(Path().glob("*.py"))
    (job,) = yaml.safe_load(Path(WORKFLOW).read_text())["jobs"].values()
    extras = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"][
        "optional-dependencies"
    ]
    assert set(shlex.split(job["steps"][-2]["run"])[2:]) == {
        *extras["hf"],
        *extras["onnx"],
        *extras["speech"],
    }
    assert EXTRAS.items() <= extras.items()


def test_init_writes_nothing_for_some_of_the_specs_or_beside_a_configuration():
    assert "--inputs" in init("--baseline", "a.pt", "--candidate", "b.pt").output
    Path("nsreport.toml").write_text("seed = 1")
    assert init("--baseline", "a.pt", "--candidate", "b.pt", "--inputs", "x.npy").exit_code == 2
    assert Path("nsreport.toml").read_text() == "seed = 1" and not Path(WORKFLOW).exists()

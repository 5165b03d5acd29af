"""`--prepare`, and model files that both commits share."""

import os
import time

import pytest
import torch

from nsreport.config.file import load_options
from nsreport.config.options import Options
from nsreport.history.checkout import own_files
from nsreport.history.checkout.model_files import holds_a_built_model
from nsreport.history.commits import Commits
from nsreport.report.schema import MeasuredRun
from nsreport.workers.prepare import PrepareError, run_prepare
from nsreport.workers.processes import Workers
from tests.projects import CONFIG, MODELS, Project, plain_sqnr_db

SAVING = """\
import torch, models
from shop.recipe import BITS
torch.manual_seed(0)
torch.save(models.rounded(BITS).state_dict(), "int8.pt")
"""
SAVED = CONFIG.replace("int8_model", "int8_model+int8.pt")


@pytest.fixture
def project(tmp_path, monkeypatch):
    project = Project.create(tmp_path, {".gitignore": "*.bin\n*.pt\n*.onnx*\nbuild\n", "source.txt": "base"})
    monkeypatch.chdir(project.root)
    return project


def prepare_both(project, command, **options):
    """The base's checkout and result. No model is built, since the head's run is given as failed."""
    time.sleep(0.02)  # The file system's clock is coarse.
    workers = Workers(Options(prepare=command, **{"candidate": "model.bin", **options}), project.temporary)
    commits = Commits(project.temporary)
    time.sleep(0.02)
    commits.prepare_head(workers)
    checkout = commits.checkout(project.git("rev-parse", "HEAD"), "base")
    commits.measure(
        workers, checkout, workers.options, [MeasuredRun(backend="x86", current=None, error="not built")]
    )
    return checkout, commits._at_commit.get(checkout.commit, (None, None))[1]


def test_a_saved_model_is_built_for_each_commit_and_named_where_it_is_not(project):
    files = {"models.py": MODELS, "save.py": SAVING, "nsreport.toml": SAVED, "src/shop/recipe.py": "BITS = 8"}
    project.commit(files)
    project.write({"src/shop/recipe.py": "BITS = 4", "nsreport.toml": SAVED + 'prepare = "python save.py"'})
    path = os.pathsep.join([str(project.root / "src"), os.environ.get("PYTHONPATH", "")])

    code, printed = project.run("build", "--base-ref", "HEAD", PYTHONPATH=path)

    report = project.report()
    drop_db = plain_sqnr_db(bits=8) - plain_sqnr_db(bits=4)
    assert code == 1, printed
    assert report["runs"][0]["change"]["drop_db"] == pytest.approx(drop_db, abs=0.01)
    assert report["base"]["gate_changes"] == [
        {
            "what": "prepare",
            "before": "not set",
            "after": project.report()["options"]["prepare"],
            "origin": "chosen",
        }
    ]
    assert project.leftovers() == []

    project.write({"nsreport.toml": SAVED})
    code, printed = project.run("build", "--base-ref", "HEAD", "--min-sqnr", "0")

    after = project.report()
    assert (code, after["verdict"], after["base"]["shared_models"]) == (2, "error", ["int8.pt"]), printed
    assert b"--prepare" in project.files()["comment.md"]
    # The work tree's file is still the head's.
    assert after["runs"][0]["current"]["outputs"][0]["sqnr_db"] == pytest.approx(plain_sqnr_db(4), abs=0.01)


def test_the_bases_command_reads_downloads_and_overwrites_nothing_of_the_heads(project):
    project.commit(
        {"make.sh": "cat source.txt download.bin > model.bin; echo base | tee old.bin build/deep/log"}
    )
    kept = {"model.bin": "up to date", "old.bin": "mine", "build/deep/log": "mine", "download.bin": "+data"}
    project.write({"make.sh": "true", "source.txt": "head", **kept})

    checkout, _ = prepare_both(project, "sh make.sh")

    assert (checkout.folder / "model.bin").read_text() == "base+data"
    assert (checkout.folder / "old.bin").read_text() == "base\n"
    assert {name: (project.root / name).read_text() for name in kept} == kept
    assert (checkout.folder / "download.bin").is_symlink()


@pytest.mark.parametrize("folder", ["plain", "linked"])
def test_a_command_that_skips_an_existing_file_still_builds_the_bases(project, tmp_path, folder):
    project.commit()
    if folder == "linked":
        (tmp_path / "disk").mkdir()
        (project.root / "build").symlink_to(tmp_path / "disk")
    project.write({"source.txt": "head", "build/model.bin": "head"})
    command = "test -f build/model.bin || cp source.txt build/model.bin"
    checkout, _ = prepare_both(project, command, candidate="build/model.bin")
    assert [(root / "build/model.bin").read_text() for root in (project.root, checkout.folder)] == [
        "head",
        "base",
    ]


def test_a_model_outside_the_repository_is_not_built_over(project, tmp_path):
    project.commit()
    project.write({"source.txt": "head"})
    path = tmp_path / "model.bin"
    checkout, _ = prepare_both(project, f"cp source.txt {path}", candidate=str(path))
    assert path.read_text() == "head"
    assert own_files.shared_with_head(*[Options(candidate=str(path))] * 2, checkout) == [path.as_posix()]


def test_ignored_files_past_the_limit_are_left_out_whole_and_named(project, monkeypatch):
    monkeypatch.setattr("nsreport.history.checkout.ignored_files.MOST_COPIED_BYTES", 15)
    project.commit({"small.bin": "12345", "build/a": "12345678", "build/b": "12345678"})
    checkout, result = prepare_both(project, "ls small.bin build/* > model.bin || true")
    assert (checkout.folder / "model.bin").read_text() == "small.bin\n"
    assert "ran without `build`" in result.notes[0]


def test_the_bases_script_imports_the_bases_code_from_an_editable_install(project, tmp_path, monkeypatch):
    script = "import shop; open('model.bin', 'w').write(shop.VALUE + open('download.bin').read())"
    project.commit({"src/shop.py": "VALUE = 'base'", "make.py": script, "download.bin": "+data"})
    project.write({"src/shop.py": "VALUE = 'head'"})
    (tmp_path / "sitecustomize.py").write_text(f"import sys; sys.path.append({str(project.root / 'src')!r})")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))

    checkout, result = prepare_both(project, "python make.py")

    assert [(root / "model.bin").read_text() for root in (project.root, checkout.folder)] == [
        "head+data",
        "base+data",
    ]
    assert "`download.bin`" in result.notes[0]


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("python {}/make.py", "read the head's `make.py`"),
        ("cp make.py {}/model.bin", "wrote the head's `model.bin`"),
    ],
)
def test_an_absolute_path_into_the_work_tree_is_an_error(project, command, expected):
    project.commit({"make.py": "open('model.bin', 'w').write('base')"})
    project.write({"make.py": "open('model.bin', 'w').write('the head')"})
    assert expected in prepare_both(project, command.format(project.root))[1].leak


def test_a_base_without_the_script_is_missing_and_one_whose_script_fails_is_an_error(project):
    project.commit({"old.sh": "echo broken in $PWD/old.sh; exit 3"})
    project.write({"old.sh": "true", "new.sh": "touch model.bin"})
    assert "`new.sh`" in prepare_both(project, "sh new.sh")[1].missing
    project.commit({"old.sh": "echo broken in $PWD/old.sh; exit 3"})
    project.write({"old.sh": "touch out.txt"})
    error = prepare_both(project, "sh old.sh out.txt")[1].error
    assert error == "The command of `--prepare` ended with status 3. Its last lines follow.\nbroken in old.sh"


def test_a_failure_shows_the_last_lines_without_tokens_and_ends_the_script(project, monkeypatch):
    monkeypatch.setenv("GITHUB_TOKEN", "for the comment")
    monkeypatch.setenv("HF_TOKEN", "for the download")
    command = 'seq 100\r\nprintf "10%%\\r\\033[31m100%%\\n"\r\n'
    command += 'echo "[$GITHUB_TOKEN] [$HF_TOKEN]"\r\nfalse\r\ntouch ran'
    with pytest.raises(PrepareError) as error:
        run_prepare(Workers(Options(prepare=command), project.temporary))
    assert str(error.value).splitlines()[1:] == [*map(str, range(73, 101)), "100%", "[] [***]"]
    assert not (project.root / "ran").exists()


def test_a_command_past_the_timeout_is_ended_with_its_children(project):
    options = Options(prepare="(sleep 0.6; touch late) & echo started; sleep 60", timeout=0.3)
    with pytest.raises(PrepareError, match=r"(?s)0\.3 s of `--timeout`.*started"):
        run_prepare(Workers(options, project.temporary))
    time.sleep(0.6)
    assert not (project.root / "late").exists()


def test_a_command_in_a_configuration_runs_beside_that_file(project):
    project.write({"my models/gate.toml": 'prepare = "touch made"'})
    run_prepare(Workers(load_options(project.root / "my models/gate.toml", {}), project.temporary))
    assert (project.root / "my models/made").exists()


@pytest.mark.parametrize("words", [("trace", "models.py:int8_model"), ("tune", "--target-sqnr", "9")])
def test_trace_and_tune_run_the_command_first(project, words):
    project.write({"nsreport.toml": CONFIG + 'prepare = "echo no disk; exit 1"'})
    code, printed = project.run(*words)
    assert (code, "ended with status 1" in printed) == (2, True)


def test_a_float_checkpoint_is_told_from_a_quantized_one(tmp_path):
    model = torch.nn.Sequential(torch.nn.Linear(4, 4))
    torch.save(model.state_dict(), tmp_path / "float.pt")
    torch.save(torch.ao.quantization.quantize_dynamic(model).state_dict(), tmp_path / "small.pt")
    (tmp_path / "empty.onnx").touch()
    (tmp_path / "text.bin").write_text("torchao")
    assert [path.name for path in tmp_path.iterdir() if holds_a_built_model(path)] == ["small.pt"]


NATIVE = """
import onnxruntime, tempfile, torch
from onnxruntime.quantization import quantize_dynamic

def float_model():
    return torch.nn.Linear(16, 64).eval()

def running(path):
    return lambda x: onnxruntime.InferenceSession(path).run(None, {"x": x.numpy()})[0]

def quantizing():
    quantize_dynamic("float.onnx", path := tempfile.mkdtemp() + "/own.onnx")
    return running(path)

batches = [torch.ones(2, 16)]
"""


def test_quantized_onnx_files_are_held_back_and_a_float_one_raises_no_alarm(project):
    onnx = pytest.importorskip("onnx")
    quantization = pytest.importorskip("onnxruntime.quantization")
    helper, layer = onnx.helper, (torch.manual_seed(0), torch.nn.Linear(16, 64))[1]
    weights = [
        onnx.numpy_helper.from_array(w.detach().numpy(), n)
        for n, w in (("w", layer.weight.T), ("b", layer.bias))
    ]
    nodes = [helper.make_node("MatMul", ["x", "w"], ["p"]), helper.make_node("Add", ["p", "b"], ["y"])]
    x, y = (helper.make_tensor_value_info(name, 1, [2, size]) for name, size in (("x", 16), ("y", 64)))
    graph = helper.make_graph(nodes, "linear", [x], [y], weights)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9)
    onnx.save(model, "float.onnx", save_as_external_data=True, location="float.onnx.data")
    for name in ("int8.onnx", "tracked.onnx"):
        quantization.quantize_dynamic("float.onnx", name, use_external_data_format=True)
    project.commit({"models.py": NATIVE, "nsreport.toml": CONFIG})
    project.git("add", "--force", "tracked.onnx")
    checkout = Commits(project.temporary).checkout(project.commit(), "base")
    checkout.ignored_files.link()
    assert own_files.shared_with_head(*[Options(shipped="tracked.onnx")] * 2, checkout) == [
        "tracked.onnx.data"
    ]
    assert sorted(path.name for path in checkout.folder.glob("*.onnx*")) == [
        "float.onnx",
        "float.onnx.data",
        "tracked.onnx",
    ]

    project.write({"nsreport.toml": CONFIG.replace("int8_model", "quantizing")})
    project.commit()
    code, printed = project.run("build", "--base-ref", "HEAD")
    assert (code, project.report()["verdict"]) == (0, "pass"), printed

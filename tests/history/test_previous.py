import pytest
import torch

from tests.projects import CONFIG, MODELS, Project, plain_sqnr_db

RECIPE = MODELS.replace("BITS = 8", "from shop.recipe import BITS")
UNSEEDED_INPUTS = "\ndef batches():\n    torch.seed()\n    return [torch.randn(8, 16)]\n"


@pytest.fixture
def project(tmp_path):
    return Project.create(tmp_path, {"models.py": MODELS, "nsreport.toml": CONFIG})


def build(project, *words):
    code, printed = project.run("build", "--base-ref", "HEAD~1", *words)
    assert project.leftovers() == []
    return code, project.report(), printed


def reasons(report):
    return {reason["code"] for reason in report["reasons"]}


def test_regression_in_a_package_is_seen_from_a_subfolder_by_two_runs_at_once(tmp_path):
    project = Project.create(tmp_path, {"app/models.py": RECIPE, "app/nsreport.toml": CONFIG})
    base = project.commit({"src/shop/__init__.py": "", "src/shop/recipe.py": "BITS = 8"})
    head = {"src/shop/recipe.py": "BITS = 4", "requirements-ci.txt": "torch", "app/notes.txt": ""}
    project.commit(head | {"app/nsreport.toml": CONFIG + "max-drop = 3.5\nthreads = 1"})

    words = ("build", "--base-ref", "HEAD~1", "--candidate", f"{project.root}/app/models.py:int8_model")
    settings = {"folder": "app", "PYTHONPATH": str(project.root / "src")}
    processes = [project.start(*words, "--out", out, **settings) for out in ("one", "two")]
    printed = [process.communicate()[0] for process in processes]

    report = project.report("app/one")
    assert [process.returncode for process in processes] == [1, 1], printed
    drop_db = plain_sqnr_db(bits=8) - plain_sqnr_db(bits=4)
    assert report["runs"][0]["change"]["drop_db"] == pytest.approx(drop_db, abs=0.01)
    assert report["base"] == {
        "ref": "HEAD~1",
        "commit": base,
        "is_stored": False,
        "sha256": "",
        "missing": None,
        "shared_models": [],
        "other_inputs": None,
        "gate_changes": [{"what": "max-drop", "before": "2", "after": "3.5", "origin": "chosen"}],
        "changed_dependency_files": ["requirements-ci.txt"],
    }
    assert base in report["command"]
    assert project.files("app/one") == project.files("app/two")
    assert project.leftovers() == []


def test_unchanged_model_has_no_drop_even_on_random_inputs_and_shares_its_download(project):
    loading = MODELS.replace("BITS = 8", "BITS = int(open('download.bin').read())")
    project.commit({"models.py": loading + UNSEEDED_INPUTS, ".gitignore": "*.bin", "download.bin": "8"})
    project.commit()
    code, report, printed = build(project)
    assert (code, report["verdict"], report["runs"][0]["change"]["drop_db"]) == (0, "pass", 0), printed
    assert "`download.bin`" in report["notes"][0]


def test_change_of_engine_in_the_users_code_names_the_run_and_is_noted(project):
    project.commit()
    project.commit({"models.py": MODELS + "torch.backends.quantized.engine = 'qnnpack'"})
    _, report, _ = build(project)
    default = torch.backends.quantized.engine
    notes = [f"The base commit chose the engine `{default}`, and the head `qnnpack`."]
    assert (report["runs"][0]["backend"], report["notes"]) == ("qnnpack", notes * (default != "qnnpack"))


def test_base_without_the_spec_gives_no_previous_and_the_minimum_still_applies(tmp_path):
    project = Project.create(tmp_path, {"README": ""})
    project.commit()
    project.commit({"models.py": MODELS, "nsreport.toml": CONFIG})
    code, report, _ = build(project, "--min-sqnr", "150")
    assert (code, reasons(report), report["runs"][0]["previous"]) == (
        1,
        {"below-minimum", "no-previous"},
        None,
    )
    assert "`models.py` does not exist" in report["base"]["missing"]


def test_base_that_cannot_be_built_is_waived_by_accept_drop(project):
    project.commit({"models.py": "import vanished_dependency\n" + MODELS})
    project.commit({"models.py": MODELS})
    code, report, _ = build(project, "--accept-drop")
    assert (code, report["verdict"], report["base"]["missing"]) == (0, "warn", None)
    assert "  models.py:1 in <module>" in report["runs"][0]["base_error"]


def test_head_code_in_the_base_is_an_error_even_with_accept_drop(project):
    by_path = f"import runpy; BITS = runpy.run_path({str(project.root / 'recipe.py')!r})['BITS']"
    project.commit({"models.py": MODELS.replace("BITS = 8", by_path), "recipe.py": "BITS = 8"})
    project.commit({"recipe.py": "BITS = 4"})
    code, report, printed = build(project, "--accept-drop")
    assert (code, report["runs"][0]["previous"]) == (2, None)
    assert "read the head's recipe.py" in printed.replace("`", "")


def test_quantized_model_in_an_ignored_file_is_not_taken_for_the_bases(project):
    loading = "\ndef int8_model():\n    torch.load('int8.pt')\n    return rounded(8)\n"
    torch.save(torch.quantize_per_tensor(torch.ones(2), 1, 0, torch.qint8), project.root / "int8.pt")
    project.commit({"models.py": MODELS + loading, ".gitignore": "*.pt"})
    project.commit()
    code, report, _ = build(project)
    assert code == 2
    assert "loads the quantized model `int8.pt`, which git ignores" in report["runs"][0]["base_error"]


def test_lfs_pointer_that_the_base_reads_without_complaint_is_an_error_with_the_remedy(project):
    pointer = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'a' * 64}\nsize 9\n"
    base = project.commit({"models.py": MODELS + "open('words.txt').read()", "words.txt": pointer})
    project.commit({"words.txt": "the words"})
    code, report, _ = build(project)
    assert code == 2
    assert f"Run `git lfs fetch origin {base}`" in report["runs"][0]["base_error"]


SCORED = """
def labelled():
    batches_, model = batches(), (torch.manual_seed(0), float_model())[1]
    return [(x, model(x).detach()) for x in batches_]

def error(output, labels):
    return SCALE * (output - labels).square().mean()

error.higher_is_better = False
"""


def test_the_heads_metric_scores_both_commits(project):
    project.commit({"models.py": MODELS + SCORED + "SCALE = 1e9"})
    project.commit({"models.py": MODELS.replace("BITS = 8", "BITS = 4") + SCORED + "SCALE = 1"})
    words = ("--inputs", "models.py:labelled", "--metric", "models.py:error", "--max-metric-drop", "1e-5")
    code, report, printed = build(project, *words, "--max-drop", "99")
    (before,), (after,) = (report["runs"][0][side]["metrics"] for side in ("previous", "current"))
    assert (code, reasons(report)) == (1, {"metric"}), printed
    drop_db = plain_sqnr_db(bits=8) - plain_sqnr_db(bits=4)
    assert after["candidate"] / before["candidate"] == pytest.approx(10 ** (drop_db / 10), rel=0.01)


def test_a_renamed_output_is_read_at_the_base_as_the_head_declares_it(project):
    def naming(key):
        hook = f"model.register_forward_hook(lambda module, args, y: {{'{key}': y}})"
        made = "nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, 8)).eval()"
        return MODELS.replace(f"return {made}", f"model = {made}\n    {hook}\n    return model")

    project.commit({"models.py": naming("old")})
    project.commit({"models.py": naming("new")})
    code, report, printed = build(project, "--read", "new=logits")
    (before,) = report["runs"][0]["previous"]["outputs"]
    assert (code, report["verdict"], before["name"], before["reading"]["role"]) == (
        0,
        "pass",
        "old",
        "logits",
    ), printed

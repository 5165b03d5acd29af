"""A change cannot disarm its gate: the base has its own configuration, inputs and limits."""

import pytest

from nsreport.config.file import load_options
from nsreport.history.configurations import held_to_the_base
from tests.projects import CONFIG, MODELS, Project, plain_sqnr_db

WORSE = MODELS.replace("BITS = 8", "BITS = 5")
LABELLED = """
def labelled():
    x, model = torch.randn(200, 16), (torch.manual_seed(0), float_model())[1]
    return [(PREPROCESS(x), model(x).argmax(1))]

PREPROCESS = lambda x: x
"""
WITH_LABELS = CONFIG.replace(":batches", ":labelled") + "logits = true\n"
TWO_OUTPUTS = """
class Two(nn.Module):
    def __init__(self):
        super().__init__()
        self.a, self.b = nn.Linear(16, 8), nn.Linear(16, 8)

    def forward(self, x):
        return {"a": self.a(x), "b": self.b(x)}

def float_model():
    return Two().eval()

def int8_model():
    model = float_model()
    model.b.weight.data *= SIGN
    return torch.ao.quantization.quantize_dynamic(model, {nn.Linear})

SIGN = 1
"""


def changed(tmp_path, base, head):
    project = Project.create(tmp_path, {"models.py": MODELS, "nsreport.toml": CONFIG, **base})
    project.commit()
    project.commit(head)
    return project


def build(project, *words):
    code, _ = project.run("build", "--base-ref", "HEAD~1", *words)
    return code, {(each["code"], each["verdict"]) for each in project.report()["reasons"]}


@pytest.mark.parametrize(
    ("base", "head", "code"),
    [
        ("", "max-drop = 99", "dropped"),
        ("max-drop = 99\nmin-sqnr = 30", "max-drop = 99", "below-minimum"),
    ],
)
def test_the_bases_stricter_limit_holds_until_the_drop_is_accepted(tmp_path, base, head, code):
    project = changed(
        tmp_path, {"nsreport.toml": CONFIG + base}, {"models.py": WORSE, "nsreport.toml": CONFIG + head}
    )
    assert build(project) == (1, {(code, "fail"), ("gate-changed", "warn")})
    assert build(project, "--accept-drop") == (0, {("accepted", "warn"), ("gate-changed", "warn")})


def test_a_change_cannot_accept_itself_in_the_file(tmp_path):
    project = changed(tmp_path, {}, {"models.py": WORSE, "nsreport.toml": CONFIG + "accept-drop = true"})
    assert build(project) == (1, {("dropped", "fail"), ("gate-changed", "warn")})
    assert project.run(*project.report()["command"][1:])[0] == 1


def test_the_flag_accepts_a_change_that_also_accepts_itself(tmp_path):
    project = changed(tmp_path, {}, {"models.py": WORSE, "nsreport.toml": CONFIG + "accept-drop = true"})
    assert build(project, "--accept-drop") == (0, {("accepted", "warn"), ("gate-changed", "warn")})
    assert project.run(*project.report()["command"][1:])[0] == 0


def test_a_limit_that_the_base_had_as_a_flag_holds(tmp_path):
    project = changed(tmp_path, {}, {"models.py": WORSE})
    assert build(project, "--max-drop=99") == (0, set())
    assert build(project, "--max-drop=99", "--base-option=max-drop=") == (1, {("dropped", "fail")})


@pytest.mark.parametrize("line", ['read = { b = "ignore" }', 'outputs = ["a"]'])
def test_an_output_that_the_change_starts_to_ignore_is_still_judged(tmp_path, line):
    head = {"models.py": MODELS + TWO_OUTPUTS + "SIGN = -1", "nsreport.toml": CONFIG + line}
    project = changed(tmp_path, {"models.py": MODELS + TWO_OUTPUTS}, head)
    assert build(project)[0] == 1
    assert build(project, "--accept-drop")[0] == 0


@pytest.mark.parametrize(
    ("key", "base", "head", "held"),
    [
        ("max_samples", "", "max-samples = 8", None),
        ("max_samples", "max-samples = 32", "max-samples = 8", 32),
        ("max_samples", "max-samples = 8", "max-samples = 32", 32),
        ("backends", 'backends = ["x86", "qnnpack"]', 'backends = ["x86"]', ("x86", "qnnpack")),
    ],
)
def test_the_run_covers_the_bases_samples_and_backends(tmp_path, monkeypatch, key, base, head, held):
    project = changed(tmp_path, {"nsreport.toml": CONFIG + base}, {"nsreport.toml": CONFIG + head})
    monkeypatch.chdir(project.root)
    asked, commit = load_options(None, {}), project.git("rev-parse", "HEAD~1")
    assert getattr(held_to_the_base(asked, None, commit), key) == held
    assert getattr(held_to_the_base(asked.replace(accept_drop=True), None, commit), key) == getattr(
        asked, key
    )


def test_the_base_and_the_anchor_are_built_by_their_own_factories(tmp_path):
    files = {"models.py": WORSE, "nsreport.toml": CONFIG}
    project = changed(
        tmp_path, {}, {name: text.replace("int8_model", "small") for name, text in files.items()}
    )
    code, reasons = build(project, "--anchor", "HEAD~1")
    (run,), drop = project.report()["runs"], pytest.approx(plain_sqnr_db(8) - plain_sqnr_db(5), abs=0.01)
    assert code == 1 and {("dropped", "fail"), ("drifted", "fail")} <= reasons
    assert (run["change"]["drop_db"], run["anchor"]["drift"]["drop_db"]) == (drop, drop)


@pytest.mark.parametrize(
    ("change", "code"),
    [
        ("PREPROCESS = lambda x: x.flip(1)", 1),
        ("PREPROCESS = lambda x: x * 1.0001", 0),
        (
            "def float_model():\n    m = _labeller()\n    m[2].weight.data *= -1\n    return m",
            1,
        ),
    ],
    ids=["broken preprocessing", "harmless preprocessing", "broken float model"],
)
def test_each_commits_accuracy_is_measured_on_its_own_inputs_and_float_model(tmp_path, change, code):
    source = MODELS + LABELLED.replace("float_model()", "_labeller()") + "_labeller = float_model\n"
    project = changed(
        tmp_path, {"models.py": source, "nsreport.toml": WITH_LABELS}, {"models.py": source + change}
    )
    found, reasons = build(project, "--max-drop=99")
    before = project.report()["runs"][0]["previous"]["accuracy"]
    assert (found, before["reference_correct"]) == (code, 200)
    assert (("reference-changed", "fail") in reasons) == bool(code)


def test_other_samples_warn_and_both_commits_get_the_heads(tmp_path):
    project = changed(tmp_path, {}, {"models.py": MODELS.replace("range(5)", "range(3)")})
    assert build(project) == (0, {("inputs-changed", "warn")})
    assert project.report()["runs"][0]["previous"]["samples"] == 24

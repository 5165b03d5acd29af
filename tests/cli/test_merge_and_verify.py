"""One matrix is built once, and both commands are tried on its reports."""

import functools
import itertools
import json
import operator

import pytest
from click.testing import CliRunner

from nsreport.cli import main
from nsreport.errors import ReportError
from nsreport.judging.verdict import judge
from nsreport.publishing import error_report
from nsreport.report.file import read_report
from nsreport.report.schema import Report
from nsreport.report.shards import merge_reports
from nsreport.report.verify import differing_conditions, differing_figures
from tests.projects import CONFIG, MODELS, Project, plain_sqnr_db


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    project = Project.create(tmp_path_factory.mktemp("matrix"))
    project.commit({"nsreport.toml": CONFIG + "backends = ['qnnpack']\nlogits = true\nthreads = 1"})
    project.commit({"models.py": MODELS.replace("BITS = 8", "BITS = 5")})
    jobs = {"whole": [], "parts/1": ["--shard=1/2"], "parts/2": ["--shard=2/2"]}
    processes = [
        project.start("build", "--base-ref=HEAD~1", f"--out={out}", *words) for out, words in jobs.items()
    ]
    printed = [process.communicate()[0] for process in processes]
    assert [process.returncode for process in processes] == [1, 0, 0], printed
    return project


@pytest.fixture
def project(built, monkeypatch):
    monkeypatch.chdir(built.root)
    return built


def invoke(*words):
    result = CliRunner().invoke(main, list(map(str, words)))
    return result.exit_code, result.output


def altered(project, out, changes):
    document = project.report(out)
    for path, value in changes.items():
        *parents, last = [int(key) if key.isdigit() else key for key in path.split(".")]
        functools.reduce(operator.getitem, parents, document)[last] = value
    return Report.model_validate(document)


def leaves(value, path=""):
    if not isinstance(value, dict | list):
        return {path: value}
    items = value.items() if isinstance(value, dict) else enumerate(value)
    return {name: leaf for key, item in items for name, leaf in leaves(item, f"{path}/{key}").items()}


def test_shards_in_any_order_merge_into_the_report_of_one_run(project, tmp_path):
    assert invoke("merge", "parts/2/report.json", "parts/1/report.json", "--out", tmp_path / "a")[0] == 1
    assert invoke("merge", "parts", "--out", tmp_path / "b")[0] == 1
    assert project.files(tmp_path / "a") == project.files(tmp_path / "b")
    whole = {
        path: pytest.approx(leaf, rel=1e-9) if isinstance(leaf, float) else leaf
        for path, leaf in leaves(project.report("whole")).items()
    }
    assert leaves(project.report(tmp_path / "a")) == whole


def test_backends_merge_in_one_order_whatever_order_they_come_in(project):
    other = altered(project, "whole", {"runs.0.backend": "x86", "options.backends": ["x86"]})
    parts = {"1": read_report("parts/1/report.json"), "2": read_report("parts/2/report.json"), "0": other}
    for order in itertools.permutations(parts.items()):
        merged = judge(*merge_reports(dict(order)))
        assert [run.backend for run in merged.runs] == merged.options["backends"] == ["x86", "qnnpack"]
        assert merged.command[-4:] == ["--backend", "x86", "--backend", "qnnpack"]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"options.shard": [1, 2]}, "both hold shard 1/2"),
        ({"options.shard": [2, 3]}, "different shard counts"),
        ({"options.max_drop": 9.0}, "different options: `max-drop`"),
        ({"commit": "other"}, "different commits"),
        ({"base.commit": "other"}, "different previous models"),
        ({"inputs.sha256": "other"}, "different inputs"),
        ({"runs.0.machine.instruction_set": "other"}, "different instruction sets.*x86:avx2"),
        ({"runs.0.machine.packages.torch": "0.1"}, "different versions of torch"),
        ({"runs.0.current.fingerprint.weights": "other"}, "different candidate models"),
        ({"runs.0.current.fingerprint.settings": "other"}, "different candidate models"),
        ({"runs.0.current.reference_fingerprint.weights": "other"}, "different reference models"),
        ({"runs.0.previous": None}, "different previous models"),
    ],
)
def test_shards_that_do_not_belong_together_are_refused(project, changes, message):
    with pytest.raises(ReportError, match=message):
        merge_reports({"a": read_report("parts/1/report.json"), "b": altered(project, "parts/2", changes)})


def test_missing_shard_replaces_a_stale_report_but_never_a_given_one(project, tmp_path):
    (tmp_path / "report.json").write_text('{"verdict": "pass"}')
    code, printed = invoke("merge", "parts/1", "--out", tmp_path)
    assert (code, project.report(tmp_path)["verdict"]) == (2, "error")
    assert "Shard 2/2 of `qnnpack` is missing" in printed

    before = project.files("parts/1")
    assert invoke("merge", "parts/1/report.json", "--out", "parts/1")[0] == 2
    assert project.files("parts/1") == before
    assert "given twice" in invoke("merge", "parts", "parts/1", "--out", tmp_path)[1]


def test_failed_job_makes_an_error_report_that_tells_its_reason(project):
    first = read_report("parts/1/report.json")
    died = altered(project, "parts/2", {"runs.0.current": None, "runs.0.error": "Killed.", "inputs": {}})
    merged = judge(*merge_reports({"a": first, "b": died}))
    assert (merged.verdict, merged.runs[0].error) == ("error", "Shard 2/2: Killed.")
    for parts in ({"a": first}, {}):
        merged = judge(*merge_reports({**parts, "b": error_report("Bad flag.")}))
        assert (merged.verdict, merged.error) == ("error", "Bad flag.")


def test_more_shards_than_batches_are_refused(project, tmp_path):
    code, printed = project.run("build", "--shard", "1/6", "--out", str(tmp_path))
    assert code == 2
    assert "inputs have 5. Use fewer shards" in printed


def test_verify_uses_the_recorded_base_after_its_ref_has_moved(project):
    project.commit()
    code, printed = project.run("verify", "whole/report.json")
    assert (code, "The figures agree." in printed) == (0, True), printed
    assert printed.index("candidate: models.py:int8_model") < printed.index("The figures agree.")


def test_verify_exits_1_and_names_the_inputs_when_they_changed(project, tmp_path):
    document = project.report("whole") | {"base": None}
    document["runs"][0] |= {"previous": None, "change": None}
    document["options"]["max_samples"] = 16
    (tmp_path / "report.json").write_text(json.dumps(document))
    code, printed = project.run("verify", str(tmp_path / "report.json"))
    assert (code, "First difference: inputs" in printed) == (1, True), printed


@pytest.mark.parametrize(
    "figure", ["current.outputs.0.sqnr_db", "previous.layers.0.local_sqnr_db", "change.drop_db"]
)
def test_one_edited_figure_is_found(project, figure):
    edited = altered(project, "whole", {f"runs.0.{figure}": 1.5})
    (difference,) = differing_figures(edited, read_report("whole/report.json"))
    assert (difference.recorded, difference.what.split()[-1]) == (1.5, figure.split(".")[-1])


def test_differences_are_named_in_the_order_inputs_weights_torch_cpu(project):
    paths = ["runs.0.machine.cpu", "runs.0.machine.packages.torch", "runs.0.current.fingerprint.weights"]
    edited = altered(project, "whole", dict.fromkeys([*paths, "inputs.sha256"], "other"))
    found = [difference.what for difference in differing_conditions(edited, read_report("whole/report.json"))]
    assert found == ["inputs", "weights of the current model", "torch", "CPU"]


def test_reports_of_live_models_and_failed_runs_cannot_be_verified(project, tmp_path):
    for report, message in (
        (altered(project, "whole", {"command": []}), "live models"),
        (error_report("x"), "no figures"),
    ):
        (tmp_path / "report.json").write_text(report.model_dump_json())
        code, printed = invoke("verify", tmp_path / "report.json")
        assert (code, message in printed) == (2, True)


def test_a_merge_that_lacks_a_configured_backend_is_an_error(project, tmp_path):
    (tmp_path / "two.toml").write_text('backends = ["qnnpack", "x86:avx2"]')
    code, printed = project.run(
        "merge", "parts", "--config", tmp_path / "two.toml", "--out", tmp_path / "out"
    )
    assert code == 2 and "No job has left a report for the backend" in printed


def test_shards_with_recipes_merge_to_the_figures_of_plain_calls(tmp_path):
    project = Project.create(tmp_path, {"models.py": MODELS, "nsreport.toml": CONFIG})
    for shard in "12":
        project.run(
            "build", "--recipe=small=models.py:int4_model", f"--shard={shard}/2", f"--out=parts/{shard}"
        )
    code, printed = project.run("merge", "parts")
    assert code == 0, printed
    (recipe,) = project.report()["runs"][0]["current"]["recipes"]
    assert recipe["outputs"][0]["sqnr_db"] == pytest.approx(plain_sqnr_db(4), abs=0.01)

"""`--previous` and `--anchor`."""

import json
import shutil
from pathlib import Path

import pytest
import torch

import nsreport
from nsreport.config.file import load_options
from nsreport.config.options import Options
from nsreport.errors import ConfigError, ReportError
from nsreport.history.checkout.tree import check_out
from nsreport.history.configurations import gate_changes
from nsreport.history.earlier import History
from nsreport.judging.verdict import judge
from nsreport.rendering import render_comment
from nsreport.report import verify
from nsreport.report.provenance import blank_report
from nsreport.report.schema import MeasuredRun
from nsreport.report.shards import merge_reports
from nsreport.workers.processes import Workers
from tests.projects import CONFIG, MODELS, Project, plain_sqnr_db

RELEASED = Path(__file__).parents[1] / "fixtures/549f8ab"


def measured(bits, seed=0, **options):
    exec(MODELS, names := {})
    made = []
    for name, *arguments in (("float_model",), ("rounded", bits), ("batches",)):
        torch.manual_seed(0 if name == "batches" else seed)
        made.append(names[name](*arguments))
    return nsreport.compare(*made, **options)


@pytest.fixture(scope="module")
def reports():
    return {bits: measured(bits) for bits in (8, 6, 5)}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def store(report, name):
    Path(name).write_text(report.model_dump_json())
    return name


def judged(head, **given):
    """As a build judges it, once it has measured the head."""
    options = Options(**given)
    history = History.find(options, None)
    report = history.name_in(blank_report(options, None)).replace(inputs=head.inputs)
    runs = [MeasuredRun(backend=run.backend, current=run.current, machine=run.machine) for run in head.runs]
    return judge(*history.add_to(report, runs, Workers(options, Path()), None), options)


def codes(report):
    return {(reason.code, reason.verdict) for reason in report.reasons}


def on_machine(report, backend=None, **changes):
    (run,) = report.runs
    return report.replace(
        runs=[run.replace(machine=run.machine.replace(**changes), backend=backend or run.backend)]
    )


def test_an_anchor_commit_fails_what_the_stored_previous_model_passes(tmp_path, reports):
    project = Project.create(tmp_path, {"models.py": MODELS, "nsreport.toml": CONFIG})
    anchor = project.commit()
    project.git("tag", "v1")
    project.commit({"models.py": MODELS.replace("BITS = 8", "BITS = 5")})
    reports[6].save(project.root / "last")

    code, printed = project.run(
        "build", "--previous", "last", "--anchor", "v1", "--max-drop", "99", "--max-drift", "5"
    )

    report = project.report()
    (run,) = report["runs"]
    assert (code, [reason["code"] for reason in report["reasons"]]) == (1, ["drifted"]), printed
    assert run["change"]["drop_db"] == pytest.approx(plain_sqnr_db(6) - plain_sqnr_db(5), abs=0.01)
    assert run["anchor"]["drift"]["drop_db"] == pytest.approx(plain_sqnr_db(8) - plain_sqnr_db(5), abs=0.01)
    assert anchor in report["command"] and "Since the anchor `v1`" in printed

    before = project.files("last")
    code, printed = project.run("build", "--previous", "last/report.json", "--out", "last")
    assert (code, "would replace it" in printed, project.files("last")) == (2, True, before)


def test_the_base_and_the_anchor_have_checkouts_of_their_own(tmp_path, monkeypatch):
    project = Project.create(tmp_path, {})
    commits = [project.commit({"version": text}) for text in ("old", "new")]
    monkeypatch.chdir(project.root)
    folders = [check_out(commit, project.temporary, 0).folder for commit in commits]
    assert [(folder / "version").read_text() for folder in folders] == ["old", "new"]


def test_a_released_report_names_the_culprit(tmp_path):
    exec((RELEASED / "project/models.py").read_text(), names := {})
    stored = nsreport.read_report(RELEASED / "reports/whole.json")
    candidate = names["changed_model"](torch.backends.quantized.engine)
    head = nsreport.compare(names["float_model"](), candidate, names["batches"](), logits=True)
    if head.runs[0].machine.packages["torch"] != stored.runs[0].machine.packages["torch"]:
        pytest.skip("another torch may draw other inputs")

    report = judged(head, previous=str(shutil.copy(RELEASED / "reports/whole.json", tmp_path)), logits=True)

    assert codes(report) - {("other-cpu", "warn")} == {("dropped", "fail"), ("below-floor", "fail")}
    assert report.runs[0].change.culprits == names["NARROW"]


def test_a_drop_in_one_batch_that_the_stored_run_did_not_sample_has_its_culprit():
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(16, 32), torch.nn.ReLU(), torch.nn.Linear(32, 8)).eval()
    healthy, faulty = (torch.ao.quantization.quantize_dynamic(model) for _ in range(2))
    batches = list(torch.randn(160, 16).split(4))
    for index, batch in enumerate(batches):
        batch[:, 0] *= index == 0
    weight = faulty[0].weight()
    wrong = weight.dequantize().index_fill(1, torch.tensor(0), 0.25)
    faulty[0].set_weight_bias(
        torch.quantize_per_tensor(wrong, weight.q_scale(), 0, torch.qint8), faulty[0].bias()
    )
    stored = nsreport.compare(model, healthy, batches)

    report = judged(nsreport.compare(model, faulty, batches), previous=store(stored, "last.json"))

    assert 0 not in stored.runs[0].current.sampling.batches
    assert (report.verdict, report.runs[0].change.culprits) == ("fail", ["0"])


def test_a_drift_fails_only_past_its_limit_and_is_not_waived(reports):
    drift_db = plain_sqnr_db(8) - plain_sqnr_db(5)
    given = {"anchor": store(reports[8], "v1.json"), "previous": store(reports[5], "last.json")}
    near = judged(reports[5], **given, max_drift=drift_db + 0.1)
    assert near.verdict == "pass"
    assert f"has fallen by {drift_db:.1f} dB. The added error comes from" in render_comment(near)
    assert codes(judged(reports[5], **given, max_drift=drift_db - 0.1, accept_drop=True)) == {
        ("drifted", "fail")
    }
    assert codes(judged(reports[5], **given)) == {("drifted", "fail")}


def test_an_anchor_alone_is_a_gate_and_a_limit_without_one_warns(reports):
    assert judged(reports[8], anchor=store(reports[8], "v1.json")).verdict == "pass"
    assert codes(judged(reports[8], previous="v1.json", max_drift=1)) == {("no-previous", "warn")}


def test_other_inputs_are_an_error_that_keeps_the_figures(reports):
    fewer = store(measured(8, max_samples=16), "fewer.json")
    report = judged(reports[8], previous=fewer)
    assert (report.verdict, report.runs[0].current.samples) == ("error", 40)
    assert "other inputs: 16 samples in 2 batches" in render_comment(report)
    assert judged(reports[8], previous=fewer, accept_drop=True).verdict == "warn"
    assert codes(judged(reports[8], anchor=fewer, accept_drop=True)) == {("anchor-failed", "error")}


@pytest.mark.parametrize("key", ["previous", "anchor"])
@pytest.mark.parametrize(
    ("backend", "changes", "verdict"),
    [
        (None, {"cpu": "Another"}, "warn"),
        ("x86:avx2", {"cpu": "Another"}, "pass"),
        ("x86:avx2", {"instruction_set": "neon"}, "warn"),
        (None, {"packages": {"torch": "2.0"}}, "pass"),
    ],
)
def test_another_cpu_warns_and_an_upgrade_is_named(reports, key, backend, changes, verdict):
    stored = store(on_machine(reports[8], backend, **changes), "stored.json")
    report = judged(on_machine(reports[8], backend), **{key: stored})
    assert (report.verdict, "another CPU" in render_comment(report)) == (verdict, verdict == "warn")
    assert ("`torch` from `2.0` to" in render_comment(report)) == ("packages" in changes)


def test_another_reference_reading_or_backend_is_never_a_plain_pass(reports):
    retrained = store(measured(8, seed=1), "retrained.json")
    assert codes(judged(reports[8], previous=retrained, max_drop=99)) == {("reference-changed", "warn")}
    centred = store(measured(8, logits=True), "logits.json")
    assert codes(judged(reports[8], previous=centred)) == {("gate-changed", "warn")}
    other = judged(on_machine(reports[8], "x86:avx2"), previous=centred, backends="x86:avx2")
    assert "the same `--backend`" in other.runs[0].base_error


@pytest.mark.parametrize(("name", "words"), [("error", "no figures"), ("whole-shard-1", "one shard")])
def test_a_report_that_is_no_whole_measurement_is_refused(name, words):
    with pytest.raises(ReportError, match=words):
        History.find(Options(previous=str(RELEASED / f"reports/{name}.json")), None)


@pytest.mark.parametrize("other", ["base_ref", "reference"])
def test_only_one_option_chooses_the_previous_model(other):
    with pytest.raises(ConfigError, match="give only one"):
        Options(previous="report.json", **{other: "main"})


@pytest.mark.parametrize("is_stored", [True, False])
def test_shards_merge_to_the_drop_and_the_drift_of_a_whole_run(is_stored):
    whole, *shards = (
        nsreport.read_report(RELEASED / f"reports/metric{end}.json") for end in ("", "-shard-1", "-shard-2")
    )
    machine, parts = whole.runs[0].machine if is_stored else None, {}
    for index, shard in enumerate(shards):
        earlier = (whole if is_stored else shard).runs[0].current
        anchor = {"measurement": earlier, "machine": machine}
        run = shard.runs[0].replace(previous=earlier, previous_machine=machine, anchor=anchor)
        parts[str(index)] = judge(shard, [run], Options.model_validate(shard.options))
        assert (parts[str(index)].runs[0].change is None) == is_stored

    (run,) = judge(*merge_reports(parts)).runs

    assert run.previous.samples == run.anchor.measurement.samples == whole.inputs.samples
    assert (run.change.drop_db, run.anchor.drift.drop_db) == pytest.approx((0, 0), abs=1e-3)


def test_verify_needs_no_stored_file_and_sees_an_edited_drift(reports):
    recorded = judged(
        reports[5], previous=store(reports[6], "last.json"), anchor=store(reports[8], "v1.json")
    )
    options = verify.options_to_repeat(recorded)
    assert (options.previous, options.anchor, options.base_ref) == (None, None, None)
    found = judge(reports[5], verify.with_stored_models(recorded, reports[5]), options)
    assert (verify.new_failure(recorded, found), list(verify.differing_figures(recorded, found))) == (
        None,
        [],
    )

    edited = json.loads(recorded.model_dump_json())
    edited["runs"][0]["anchor"]["drift"]["drop_db"] = 0
    (difference,) = verify.differing_figures(nsreport.Report.model_validate(edited), found)
    assert "anchor" in difference.what and "drop_db" in difference.what


def test_a_configured_report_is_found_beside_its_file_and_replacing_it_alters_the_gate(tmp_path, monkeypatch):
    project = Project.create(tmp_path, {"ci/gate.toml": 'anchor = "v1.json"', "ci/v1.json": "{}"})
    commit = project.commit()
    project.commit({"ci/v1.json": "{ }"})
    monkeypatch.chdir(project.root)
    config = Path("ci/gate.toml")
    changes = gate_changes(check_out(commit, project.temporary, 0), load_options(config, {}), config, False)
    assert [change.what for change in changes] == ["ci/v1.json"]


@pytest.mark.parametrize("role", ["previous", "anchor"])
def test_a_stored_report_of_another_reference_warns(reports, role):
    found = judged(reports[8], **{role: store(measured(8, seed=1), "other.json")}, max_drop=99)
    assert codes(found) == {("reference-changed", "warn")}

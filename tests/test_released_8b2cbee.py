"""The reports and configurations of commit 8b2cbee still work, through the command and `read_report`."""

import json
import shutil
import subprocess
import sys

import pytest
import torch

import nsreport
from nsreport.config.withheld import withheld
from tests.test_released import (
    EXIT_CODES,
    ROOT,
    assert_fits_the_schema,
    figures,
    in_format_2,
    judgement,
    lost,
    plain,
    read_json,
    render,
    run,
)

RELEASED = ROOT / "tests/fixtures/8b2cbee"
REPORTS = RELEASED / "reports"
EXACT_DB = 200
VERDICTS = {
    "stored": "warn",
    "previous": "fail",
    "base": "fail",
    "new-model": "warn",
    "broken-base": "error",
    "shard-1": "warn",
    "shard-2": "warn",
    "merged": "fail",
    "language": "pass",
    "recipes": "error",
    "onnx": "fail",
    "outputs": "fail",
    "faults": "warn",
    "non-finite": "fail",
    "several/dynamic": "pass",
    "several/opaque": "fail",
    "several/absent": "error",
    "refused": "error",
    "error": "error",
}
# The floors gate a run that has no limit, and an output that was not judged is an error.
JUDGED_ANEW = {
    "stored": {"verdict": "pass", "reasons": []},
    "faults": {"verdict": "pass", "reasons": []},
    "non-finite": {"reasons": ["non-finite"]},
    "outputs": {"verdict": "error"},
}
WHOLE = [name for name in VERDICTS if not name.startswith(("shard", "several"))]


def as_published(document):
    """What is written holds the digest of each `prepare` command."""
    text = json.dumps(document)
    for command in ("python export.py", "exit 3"):
        text = text.replace(json.dumps(command), json.dumps(withheld(command)))
    return json.loads(text)


def stored(name):
    return REPORTS / name / "report.json"


@pytest.mark.parametrize("name", VERDICTS)
def test_a_report_loads_and_saves_with_every_field(name, tmp_path):
    released, report = in_format_2(read_json(stored(name))), nsreport.read_report(stored(name))
    report.save(tmp_path)
    assert report.verdict == VERDICTS[name]
    assert lost(released, report.model_dump(mode="json")) == []
    assert lost(as_published(released), read_json(tmp_path / "report.json")) == []


def test_rendering_in_place_keeps_the_only_copy_of_a_command_and_shows_its_digest(tmp_path):
    path = shutil.copy(stored("onnx"), tmp_path)
    assert run("render", path).exit_code == 0
    assert (tmp_path / "report.json").read_bytes() == stored("onnx").read_bytes()
    assert withheld("python export.py") in (tmp_path / "report.md").read_text("utf-8")


@pytest.mark.parametrize("name", VERDICTS)
def test_a_report_fits_the_published_schema_once_it_is_read(name):
    assert_fits_the_schema(stored(name))


def gated_db(output):
    centred = output["centred_sqnr_db"]
    return output["sqnr_db"] if centred is None else centred


def story(report):
    """What even the comment must say."""
    words = [report["error"], report["team_notes"]]
    for each in report["runs"]:
        current, change, repair = each["current"], each["change"], each["repair"]
        words.append(each["error"])
        if change:
            words += [f"{abs(change['drop_db']):.1f} dB", *change["culprits"]]
        if change and change["runtime_is_culprit"]:
            words.append("runtime gap")
        if repair and repair["measured_db"] is not None:
            words.append(f"{repair['measured_db']:.1f} dB")
        if current:
            first = current["outputs"][0]
            if len(current["outputs"]) == 1 and gated_db(first) is not None:
                words.append(f"{gated_db(first):.1f} dB")
            if first["perplexity"]:
                words.append(f"{first['perplexity']['candidate']:.4g}")
            words += [row["name"] for row in (*current["metrics"], *current["recipes"])]
    return [plain(word.splitlines()[0]) for word in words if word]


def record(report):
    """What the full pages say besides."""
    words = []
    for current in filter(None, (each["current"] for each in report["runs"])):
        words += [row["name"] for row in (*current["outputs"], *current["layers"], *current["unmatched"])]
        decibels = (layer["cumulative_sqnr_db"] for layer in current["layers"])
        words += [f"{abs(each):.1f}" for each in decibels if each < EXACT_DB]
        words += [each["prompt_text"] for each in current["generations"]]
    return words


@pytest.mark.parametrize("name", VERDICTS)
def test_a_report_renders_with_its_verdict_figures_and_layers(name, tmp_path):
    report = read_json(stored(name))
    for file, document in render(stored(name), tmp_path).items():
        text = plain(document)
        expected = story(report) + (record(report) if file != "comment.md" else [])
        assert VERDICTS[name] in text.strip().splitlines()[0].lower(), file
        assert [word for word in expected if word.lower() not in text.lower()] == [], file


@pytest.mark.parametrize(("command", "exit_code"), [("render", 0), ("merge", 2)])
def test_a_folder_of_several_models_keeps_each_verdict(command, exit_code, tmp_path):
    result = run(command, REPORTS / "several", "--out", tmp_path)
    assert result.exit_code == exit_code, result.output
    for page in ("comment.md", "index.html"):
        text = plain((tmp_path / page).read_text("utf-8"))
        assert [name for name in ("dynamic", "opaque", "absent") if name not in text] == []
    for name in ("dynamic", "opaque", "absent"):
        assert nsreport.read_report(tmp_path / name / "report.json").verdict == VERDICTS[f"several/{name}"]


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["shard-2", "shard-1"], "merged"),
        *(([name], name) for name in WHOLE if VERDICTS[name] != "error"),
    ],
)
def test_merging_gives_the_released_figures_and_todays_verdict(names, expected, tmp_path):
    result = run("merge", *map(stored, names), "--out", tmp_path)
    again, released = read_json(tmp_path / "report.json"), in_format_2(read_json(stored(expected)))
    wanted = judgement(released) | JUDGED_ANEW.get(expected, {})
    assert result.exit_code == EXIT_CODES[wanted["verdict"]], result.output
    assert judgement(again) == wanted
    assert figures(again) == pytest.approx(figures(released))


def test_a_stored_report_is_the_previous_model_and_the_anchor(tmp_path):
    if "x86" not in torch.backends.quantized.supported_engines:
        pytest.skip("the report was measured with the x86 engine")
    project = shutil.copytree(RELEASED / "project", tmp_path / "project")
    flags = ["--previous", stored("stored"), "--anchor", stored("stored")]
    flags += ["--candidate", "models.py:changed_model", "--backend", "x86"]
    command = [sys.executable, "-m", "nsreport", "build", *flags]
    result = subprocess.run(command, cwd=project, capture_output=True, text=True)
    assert result.returncode == 1, result.stdout + result.stderr

    (now,) = nsreport.read_report(project / "nsreport-out/report.json").runs
    before = gated_db(read_json(stored("stored"))["runs"][0]["current"]["outputs"][0])
    drop = pytest.approx(before - now.current.outputs[0].gated_db, abs=0.01)
    assert (now.change.drop_db, now.anchor.drift.drop_db) == (drop, drop)
    assert now.change.culprits == ["head"]


@pytest.mark.parametrize("name", ["every-key", "base-ref", "several"])
def test_a_configuration_gives_the_same_options(name, tmp_path, monkeypatch):
    """The build ends early: the files that it names are absent."""
    folder = shutil.copytree(RELEASED / "configurations" / name, tmp_path / name)
    monkeypatch.chdir(folder)
    assert run("build").exit_code == 2
    found = {
        path.parent.relative_to(folder).as_posix(): read_json(path)["options"]
        for path in folder.rglob("report.json")
    }
    expected = read_json(RELEASED / "configurations/expected.json")[name]
    assert found.keys() == expected.keys() and lost(as_published(expected), found) == []

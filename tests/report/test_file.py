import json
from pathlib import Path

import jsonschema
import pytest

from nsreport.errors import ReportError
from nsreport.report.file import MAX_REPORT_BYTES, read_report, report_json, write_atomically
from nsreport.report.schema import Report
from tests.rendering import reports
from tests.rendering.markup import assert_golden

SCHEMA = Path(__file__).parents[2] / "docs/report.schema.json"
WHOLE = report_json(reports.regression())


@pytest.mark.parametrize("text", ["plain", "é 😀 \u2028 \0", "not UTF-8 \udcff"], ids=ascii)
def test_a_report_comes_back_as_it_was_written(tmp_path, text):
    report = reports.regression(notes=[text], team_notes=text, command=[text])
    report.save(tmp_path)
    assert read_report(tmp_path / "report.json") == report


def test_each_layer_takes_one_line():
    few, many = (report_json(reports.deep(layers)).count("\n") for layers in (10, 20))
    assert many - few == 10 * len(["current", "previous", "change"])


def test_the_published_schema_is_that_of_the_code_and_fits_what_is_written():
    schema = {"$schema": "https://json-schema.org/draft/2020-12/schema", **Report.model_json_schema()}
    assert_golden(SCHEMA, json.dumps(schema, indent=1) + "\n")
    jsonschema.validate(json.loads(WHOLE), schema)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (WHOLE[: len(WHOLE) // 2], "cut short"),
        ("", "cut short"),
        ("[" * 100_000, "not JSON"),
        (WHOLE.replace('"drop_db": 6.0', '"drop_db": NaN'), "strict JSON has no NaN"),
        (WHOLE.replace('"drop_db": 6.0', '"drop_db": 1e999'), "drop_db"),
        ('{"format": 3, "all": "new"}', "has format 3.*Upgrade"),
        ('{"verdict": "pass", "runs": []}', "no `format`"),
        (WHOLE.replace('"samples": 64', '"samples": ' + "9" * 400), "over 40 digits"),
        ("[]", "no `format`"),
        ('{"format": 1, "verdict": "great", "runs": []}', "at 'verdict'"),
    ],
    ids=range(10),
)
def test_a_bad_file_is_refused_with_its_cause(tmp_path, content, message):
    (tmp_path / "report.json").write_text(content)
    with pytest.raises(ReportError, match=message):
        read_report(tmp_path / "report.json")


def test_a_file_over_the_limit_is_refused_by_its_size(tmp_path):
    with (tmp_path / "report.json").open("wb") as file:
        file.truncate(MAX_REPORT_BYTES + 1)
    with pytest.raises(ReportError, match="limit of 256 MiB"):
        read_report(tmp_path / "report.json")


@pytest.mark.parametrize("name", ["missing.json", "."])
def test_a_path_that_is_no_file_is_refused(tmp_path, name):
    with pytest.raises(ReportError, match="Cannot read"):
        read_report(tmp_path / name)


def test_a_report_saved_again_by_an_editor_still_reads(tmp_path):
    (tmp_path / "report.json").write_text(WHOLE, "utf-16", newline="\r\n")
    assert read_report(tmp_path / "report.json") == reports.regression()


def test_a_write_that_fails_leaves_nothing_behind(tmp_path):
    (tmp_path / "taken").mkdir()
    with pytest.raises(ReportError, match="Cannot write"):
        write_atomically(tmp_path / "taken", "text")
    assert [path.name for path in tmp_path.iterdir()] == ["taken"]

"""format-1.json is a real report of the demo. Never rewrite it: every later release must render it."""

import json
from pathlib import Path

import jsonschema

from nsreport import read_report
from tests.rendering.markup import Parsed, on_github

ROOT = Path(__file__).parents[2]
FIXTURE = ROOT / "tests/fixtures/format-1.json"
DOCUMENT = json.loads(FIXTURE.read_text())


def test_a_format_1_report_renders_whole(tmp_path):
    read_report(FIXTURE).save(tmp_path)
    comment, summary = (on_github((tmp_path / n).read_text("utf-8")) for n in ("comment.md", "report.md"))
    page = Parsed((tmp_path / "report.html").read_text("utf-8"))
    (run,) = DOCUMENT["runs"]
    layers = run["current"]["layers"]
    story = [
        f"fell by {run['change']['drop_db']:.1f} dB",
        run["change"]["culprits"][0],
        run["change"]["layers"][0]["settings"][0]["after"],
        run["current"]["findings"][0]["evidence"].replace("`", ""),
        f"to {run['repair']['measured_db']:.1f} dB",
        " ".join(DOCUMENT["command"]),
    ]
    record = [DOCUMENT["inputs"]["sha256"], run["machine"]["cpu"], *(layer["name"] for layer in layers)]
    for shown, expected in ((comment, story), (summary, story + record), (page, story + record)):
        assert [text for text in expected if text not in shown.text] == []
    assert page.names.count("circle") == len(layers)
    assert page.text.count("Output values") == len(layers)


def test_a_format_1_report_fits_the_published_schema_once_it_is_read():
    jsonschema.validate(
        read_report(FIXTURE).model_dump(mode="json"),
        json.loads((ROOT / "docs/report.schema.json").read_text()),
    )

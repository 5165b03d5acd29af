import re

import cmarkgfm
import pytest
from playwright.sync_api import expect

from nsreport.publishing import publish_all
from nsreport.rendering import render_comment_of_all, render_index, render_markdown_of_all
from nsreport.report.report_set import ReportSet, failed_model
from tests.github import world
from tests.rendering import reports as made_up


def model(name, verdict="pass", drop_db=0.0, layers=()):
    rows = [{"name": layer, "status": "added"} for layer in layers]
    found = [world.layer(layer) for layer in layers]
    run = world.run(verdict, drop_db=drop_db, layers=found, culprits=list(layers), rows=rows)
    return name, world.report(run, name=name)


def test_the_comment_has_a_row_for_each_model_and_details_only_those_that_changed():
    models = [
        model("same"),
        model("better", drop_db=-1),
        model("bad", "fail", 3, ["a|b"]),
        model("worse", "fail", 9),
    ]
    reports = ReportSet("nsreport", dict([*models, ("broken", failed_model("broken", "No such file."))]))

    comment = render_comment_of_all(reports, "https://example.invalid/artifact")

    assert comment.splitlines()[0] == "## 🛑 Error: 1 of 5 models could not be judged · 2 fail"
    assert re.findall(r"(?m)^\| `(\w+)` \| \w+ \|", comment)[:5] == [
        "broken",
        "worse",
        "bad",
        "better",
        "same",
    ]
    assert "| `bad` | Fail | 33.0 dB | 30.0 dB | −3.0 dB | `a\\|b` |" in comment
    assert re.findall(r"(?m)^### .* `(\w+)`$", comment) == ["broken", "worse", "bad", "better"]
    assert comment.count("https://example.invalid/artifact") == 1


@pytest.mark.parametrize("count", [3, 100])
def test_many_long_reports_fit_with_every_row_and_whole_folds(count):
    layers = [f"{index}{'é' * 280}" for index in range(12)]
    models = (model(f"{index}{'m' * 60}", "fail", 3 + index, layers) for index in range(count))
    reports = ReportSet("nsreport", dict(models))

    comment = render_comment_of_all(reports)

    assert len(comment.encode()) <= 65_536 - 1000
    assert len(re.findall(r"(?m)^\| `\d+m+` \| Fail", comment)) == count
    assert re.findall(r"(?m)^### .* `(\d+)m+`$", comment)[0] == str(count - 1)
    assert ("more that changed" in comment) == (count == 100)
    html = cmarkgfm.github_flavored_markdown_to_html(comment, cmarkgfm.cmark.Options.CMARK_OPT_UNSAFE)
    assert html.count("<details>") == html.count("</details>") > 0
    assert len(render_markdown_of_all(reports, None, 100_000).encode()) <= 100_000


def test_a_culprits_name_stays_text_on_the_index_page():
    page = render_index(ReportSet("nsreport", dict([model("a", "fail", 3, ["<script>x</script>"])])))
    assert "<script" not in page and "&lt;script&gt;" in page


def test_the_index_says_why_a_model_has_an_error_and_its_page_leads_back(visit, tmp_path):
    models = {
        "broken": failed_model("broken", "No such file."),
        "killed": made_up.three_backends().replace(name="killed", options={"model": ["killed"]}),
    }
    publish_all(ReportSet("nsreport", models), tmp_path)
    page = visit("")
    page.goto((tmp_path / "index.html").as_uri())
    for name, why in (("broken", "No such file."), ("killed", "The worker was killed.")):
        expect(page.locator("tr", has_text=name)).to_contain_text(why)
        page.get_by_role("link", name=name).click()
        page.get_by_role("link", name="All models").click()
        assert page.url == (tmp_path / "index.html").as_uri()


def test_a_page_with_no_index_above_it_has_no_link_to_one(visit):
    for report in (made_up.regression(), failed_model("moved", "No such file.")):
        assert visit(report).get_by_role("link", name="All models").count() == 0

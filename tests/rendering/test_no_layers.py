import re

import pytest

from nsreport.github.showing.annotations import choose_annotations
from nsreport.rendering import render_comment, render_html, render_markdown
from nsreport.rendering.terminal import print_summary
from tests.rendering import reports
from tests.rendering.markup import Parsed, on_github

UNFOUNDED = (
    r"\b0 of 0|\b0 layers|\b0 B|(?<![\d.])0% (of|quant)|was found|did not run|No layer could|added|removed"
)


@pytest.mark.parametrize("sides", [["current"], ["previous"], ["current", "previous"]])
def test_every_format_says_why_there_are_no_layers_and_claims_nothing_of_them(sides, capsys):
    report = reports.without_layers(*sides)
    print_summary(report)
    page = Parsed(render_html(report).split("<main>")[1].split('id="terms"')[0])
    comment, summary = on_github(render_comment(report)), on_github(render_markdown(report))
    for text in (capsys.readouterr().out, comment.unfolded, summary.text, page.text):
        assert text.count(reports.WHY_NO_LAYERS) == 1
        assert "18.0 dB" in text
        assert not re.search(UNFOUNDED, text)
        assert ("1.3 MB" in text) == ("stem" in text) == ("current" not in sides)
    assert ("svg" in page.names) == ("input" in page.names) == ("current" not in sides)
    assert [found.message for found in choose_annotations(report)] == [report.reasons[0].text]


def test_a_backend_without_layers_has_no_empty_table_beside_one_with_layers():
    bare = reports.without_layers("current").runs[0].replace(backend="other", verdict="pass")
    report = reports.regression(runs=[reports.regression_run(), bare])
    page = render_html(report)
    assert page.count('class="card layers') == page.count('class="card depth') == 1
    assert reports.WHY_NO_LAYERS in page
    assert reports.WHY_NO_LAYERS in render_comment(report)

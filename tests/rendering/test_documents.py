import re
import shlex
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nsreport.rendering import render_comment, render_markdown
from nsreport.rendering.markdown import gfm
from nsreport.report import schema as s
from nsreport.wording import name
from tests.rendering import reports
from tests.rendering.markup import assert_golden, on_github

GOLDEN = Path(__file__).parent / "golden"
OUR_TAGS = re.compile("h[1-4]|p|ul|li|strong|code|pre|table|thead|tbody|t[rhd]|details|summary")


def headline(report: s.Report) -> str:
    return on_github(render_comment(report).split("\n")[0]).text.strip()


def unfolded(**run_fields) -> str:
    run = reports.regression_run().model_copy(update=run_fields)
    return on_github(render_comment(reports.regression(runs=[run]))).unfolded


def test_rendered_text_matches_the_golden_files():
    assert_golden(GOLDEN / "regression.comment.md", render_comment(reports.regression()))
    assert_golden(GOLDEN / "regression.report.md", render_markdown(reports.regression()))
    assert_golden(GOLDEN / "backends.comment.md", render_comment(reports.three_backends()))


def test_the_comment_leads_with_verdict_culprit_cause_and_repair():
    in_order = [
        "Fail: centred SQNR fell by 6.0 dB, from 24.0 dB to 18.0 dB",
        "f1",
        "Accuracy",
        "−6.0 dB",
        "body.0.conv",
        "weights: per-channel to per-tensor",
        "models.py:42",
        "(new)",
        "from 18.0 dB to 24.5 dB",
    ]
    assert re.search(".*".join(map(re.escape, in_order)), unfolded(), re.DOTALL)


def test_what_did_not_change_is_folded():
    comment = on_github(render_comment(reports.regression()))
    for folded in (
        "Values are clipped",
        "Where the error comes from",
        "Worst samples",
        "Missed fusions",
        "Not compared",
    ):
        assert folded in comment.text
        assert folded not in comment.unfolded


def test_a_pass_shows_five_lines_at_most():
    runs = [reports.steady_run(), reports.steady_run("qnnpack", doubts=["Two shares cancel."])]
    text = render_comment(
        s.Report(verdict="pass", runs=runs, notes=["A note."]), artifact_url="https://example.org/a"
    )
    shown = [line for line in re.sub("(?s)</summary>.*?</details>", "", text).splitlines() if line]
    assert shown[0].startswith("### ✅ Pass: top-1 agreement holds at 87.5%") and len(shown) <= 5
    assert "Compared 5 of 6 layers" in text


@pytest.mark.parametrize(
    ("code", "words"),
    [
        ("reference-changed", "reference changed"),
        ("gate-changed", "gate changed"),
        ("accepted", "accepted"),
        ("first-quantization", "first quantization"),
        ("partial", "one shard only"),
        ("non-finite", "not finite"),
    ],
)
def test_the_headline_gives_reasons_that_the_figure_hides(code, words):
    assert words in headline(reports.regression(reasons=[s.Reason(code=code, verdict="warn", text="Why.")]))


def test_the_headline_says_when_there_is_no_previous_model():
    run = s.Run(backend="x86", verdict="pass", current=reports.measurement(24, []))
    reasons = [s.Reason(code="no-previous", verdict="warn", text="Why.", against="previous")]
    base = s.Base(ref="main", missing="No spec yet.")
    report = s.Report(verdict="warn", runs=[run], base=base, reasons=reasons)
    assert headline(report).endswith("no previous figure; top-1 agreement is 87.5% (centred SQNR 24.0 dB)")


def test_the_headline_is_about_the_worst_backend_and_hides_no_failure():
    runs = [reports.steady_run("qnnpack"), reports.regression_run("x86")]
    assert "to 18.0 dB on x86" in headline(reports.regression(runs=runs))
    assert headline(reports.three_backends()).endswith("could not be measured on onednn · fails on x86")


def test_the_headline_names_the_output_that_dropped_not_the_lowest():
    def outputs(boxes_db):
        found = [s.Output(name="scores", sqnr_db=10), s.Output(name="boxes", sqnr_db=boxes_db)]
        return reports.measurement(None, [], outputs=found)

    change = s.Change(drop_db=5, output="boxes")
    run = s.Run(backend="x86", current=outputs(35), previous=outputs(40), change=change)
    report = reports.regression(runs=[run], reasons=[s.Reason.of("dropped", "fail", "It dropped.")])
    assert "SQNR of boxes fell by 5.0 dB, from 40.0 dB to 35.0 dB" in headline(report)


def test_the_headline_shows_the_drop_that_was_judged_when_an_output_was_renamed():
    previous = reports.measurement(None, [], outputs=[s.Output(name="scores", sqnr_db=34)])
    drop = s.Drop(output="logits", kind="whole", before=34, after=28, drop_db=6)
    change = s.Change(drop_db=6, output="logits", leading=drop)
    assert "SQNR fell by 6.0 dB, from 34.0 dB to 28.0 dB" in unfolded(previous=previous, change=change)


def test_the_comment_says_why_a_drop_has_no_culprit():
    assert "It is spread out." in unfolded(change=s.Change(drop_db=6, notes=["It is spread out."]))


def test_a_part_over_the_whole_is_shown_and_explained():
    change = s.Change(
        drop_db=6, culprits=["stem"], layers=[s.LayerChange(name="stem", status="changed", growth=1.2)]
    )
    assert re.search("120%.*other layers offset", unfolded(change=change), re.DOTALL)


def test_a_figure_that_cannot_be_told_is_not_shown_as_a_number():
    assert "centred SQNR could not be told" in unfolded(current=reports.measurement(None, []))


def test_a_layer_that_overflows_ranks_above_those_with_a_figure():
    broken = s.Sums(non_finite=3)
    layers = [reports.layer("stem", 60, 60, None), reports.layer("wide", None, None, None, local=broken)]
    output = s.Output(name="output", sqnr_db=None, sums=s.OutputSums(raw=broken))
    text = unfolded(current=reports.measurement(None, layers, outputs=[output]), change=None, repair=None)
    assert re.search(r"gives inf or NaN.*wide.*inf/NaN.*stem", text, re.DOTALL)


def test_an_error_report_shows_its_traceback_once():
    error = "The factory raised:\n  models.py:3 in int8\nKeyError: 'x'"
    reason = s.Reason(code="not-measured", verdict="error", text=error)
    comment = on_github(render_comment(s.Report(verdict="error", runs=[], error=error, reasons=[reason])))
    assert "Error: the comparison could not be made" in comment.unfolded
    assert error in comment.unfolded
    assert comment.text.count("KeyError") == 1


def test_doubts_about_any_backend_reach_the_headline():
    runs = [reports.regression_run(), reports.steady_run("qnnpack", doubts=["Two shares cancel."])]
    comment = on_github(render_comment(reports.regression(runs=runs)))
    assert "in doubt" in comment.unfolded and "qnnpack: Two shares cancel." in comment.text


def test_a_repair_that_was_not_rebuilt_is_called_an_estimate():
    text = unfolded(repair=s.Repair(keep_float=["stem"], before_db=18, estimated_db=25))
    assert "Repair, not measured" in text
    assert "an estimate of 25.0 dB" in text


def test_a_repair_that_lost_ground_is_not_offered_as_one():
    assert "without gain" in unfolded(repair=s.Repair(keep_float=["stem"], before_db=18, measured_db=17))


def test_a_ranking_by_local_error_says_so():
    blame = s.Blame(method="local-error", reason="The reference is quantized.")
    current = reports.measurement(18, [reports.layer("stem", 30, 30, None)], blame=blame)
    assert re.search("Ranked by local error.*reference is quantized", unfolded(current=current, change=None))
    change = s.Change(drop_db=6, culprits=["stem"], ranked_by="local-error")
    assert "Ranked by local error" in unfolded(current=current, change=change)


def test_a_shell_reads_the_command_back_word_for_word():
    words = ["nsreport", "build", "--name", "a b; $(id) `id` ``` 'q' \\"]
    text = on_github(render_comment(reports.regression(command=words))).text
    assert shlex.split(re.search("^nsreport build --name.*", text, re.MULTILINE)[0]) == words


def test_only_a_web_address_becomes_the_link():
    def links(url):
        tags = on_github(render_comment(reports.regression(), artifact_url=url)).tags
        return [attributes["href"] for tag, attributes in tags if tag == "a"]

    assert links("https://host.test/a (b)") == ["https://host.test/a%20%28b%29"]
    assert links("javascript:alert(1)") == []


@pytest.mark.parametrize("render", [render_comment, render_markdown])
@pytest.mark.parametrize("text", reports.HOSTILE, ids=range(len(reports.HOSTILE)))
def test_no_string_becomes_markup_a_mention_or_a_workflow_command(render, text):
    markdown = render(reports.with_text_everywhere(text))
    shown, harmless = on_github(markdown), on_github(render(reports.with_text_everywhere("harmless")))
    assert all(map(OUR_TAGS.fullmatch, shown.names))
    assert [tag for tag in shown.names if tag != "code"] == [tag for tag in harmless.names if tag != "code"]
    assert not re.search(r"@|#\d|:smile:|\$", shown.outside_code)
    assert not re.search(r"^\s*::|##\[|[\x1b\u202e]", markdown, re.MULTILINE)


@settings(max_examples=300, derandomize=True, deadline=None)
@given(st.text("a1 .`|\\*_<>&;[]()!@-+=~:/", min_size=1, max_size=12).filter(lambda t: t == t.strip()))
def test_any_name_in_a_table_is_shown_as_it_is(text):
    shown = on_github(f"| a | b |\n|-|-|\n| {gfm.cell(name(text))} | end |")
    assert shown.text.split("\n")[-6:-4] == [text, "end"]


@settings(max_examples=300, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from([*"a1 .`|\\*_<>&;[]()!@#-+=~:\n", "<b>", "www.a.b", "&lt;"]), max_size=12))
def test_any_sentence_stays_one_paragraph(parts):
    shown = on_github(gfm.inline("".join(parts)))
    assert set(shown.names) <= {"p", "code"}
    assert "@" not in shown.outside_code


def test_five_thousand_layers_fit_the_comment_and_the_summary():
    report = reports.deep(5000)
    for text, limit in ((render_comment(report), 64_536), (render_markdown(report, limit=2**18), 2**18)):
        assert len(text.encode()) <= limit
        assert text.count("<details>") == text.count("</details>")
        assert "more in the full report" in text
        assert "weights on 64 samples with `b0`" in text


@pytest.mark.parametrize("backends", [1, 300])
def test_huge_strings_and_many_backends_still_leave_a_comment(backends):
    report = reports.with_text_everywhere("😀*" * 50_000)
    comment = render_comment(report.model_copy(update={"runs": report.runs * backends}))
    assert len(comment.encode()) <= 64_536
    assert comment.startswith("### ❌ Fail")
    assert on_github(comment).open == []

"""The comment of each verdict and each task, as a reviewer sees it before unfolding anything."""

import re
from pathlib import Path

import pytest

from nsreport.config.options import Options
from nsreport.judging.gates.breaches import breach
from nsreport.rendering import render_comment, render_html
from nsreport.report import schema as s
from tests.rendering import reports
from tests.rendering.markup import assert_golden

OPTIONS = Options().recorded()


def example(reference, candidate, total, wrong):
    return s.Example(batch=0, index=0, total=total, wrong=wrong, reference=reference, candidate=candidate)


def answer(text="", is_shared=False, **fields):
    return s.Answer(text=text, is_shared=is_shared, **fields)


START = answer("The train leaves at ", is_shared=True)
# The kind of answers, the task's metric for the reference, the base and the head, and the worst example.
TASKS = {
    "classes": ("class", None, None),
    "language": ("token", None, None),
    "speech": (
        "text",
        ("WER", 0.1, 0.12, 0.31),
        example([START, answer("nine")], [START, answer("night")], 5, 1),
    ),
    "detection": ("detections", ("mAP", 1, 0.73, 0.59), example([answer("cat", score=0.98)], [], 3, 1)),
    "embedding": ("neighbours", None, example([answer(sample="0:1")], [answer(sample="0:2")], 10, 1)),
}


def with_task(measurement, task, agreement, is_head):
    kind, metric, worst = TASKS[task]
    sums = s.AnswerSums(kind=kind, examples=[worst] if worst else [])
    output = measurement.outputs[0].replace(
        answers=s.Answers(kind=kind, count=400, agreement=agreement), sums=s.OutputSums(answers=sums)
    )
    if task not in ("classes", "language"):
        role = {"speech": "text", "detection": "detections", "embedding": "embedding"}[task]
        sqnr_db = None if role == "text" else output.centred_sqnr_db
        output = output.replace(reading=s.Reading(role=role), sqnr_db=sqnr_db, centred_sqnr_db=None)
    if task == "language":
        perplexity = s.Perplexity(reference=20, candidate=23 if is_head else 20.5, tokens=400)
        sums = output.sums.replace(tokens=s.TokenSums())
        output = output.replace(perplexity=perplexity, kl=0.12 if is_head else 0.03, sums=sums)
    scores = (
        [s.Score(name=metric[0], is_of_task=True, reference=metric[1], candidate=metric[2 + is_head])]
        if metric
        else []
    )
    names = {"0:0": "first sample", "0:1": "a near one", "0:2": "a far one"}
    return measurement.replace(outputs=[output], metrics=scores, accuracy=None, sample_names=names)


def lost_answers(task, verdict="fail"):
    run, now = reports.regression_run(), 0.8 if verdict == "fail" else 0.935
    previous, current = with_task(run.previous, task, 0.95, False), with_task(run.current, task, now, True)
    figure = s.Figure(kind="agreement", name="logits", value=now, before=0.95, change=0.95 - now, limit=0.02)
    reason = breach("answers-lost", figure, verdict=verdict, against="previous").replace(backend="x86")
    run = run.replace(previous=previous, current=current, repair=None, verdict=verdict)
    return reports.regression(
        verdict=verdict, runs=[run], reasons=[reason], options=OPTIONS | {"max_drop": 20}
    )


def not_judged():
    remedy = "Return tensors from both models, or declare `--read state=ignore`."
    reason = s.Reason.of("not-judged", "error", "`state` is not judged: a `State` cannot be read.", remedy)
    return s.Report(verdict="error", runs=[reports.steady_run()], reasons=[reason], options=OPTIONS)


CASES = {
    "pass": s.Report(verdict="pass", runs=[reports.steady_run()], options=OPTIONS),
    "warning": lost_answers("classes", "warn"),
    "error": not_judged(),
    **{task: lost_answers(task) for task in TASKS},
}


@pytest.mark.parametrize("case", CASES)
def test_what_is_in_view_matches_its_golden_file(case):
    in_view = re.sub(r"(?s)</summary>.*?</details>", "</summary></details>", render_comment(CASES[case]))
    assert_golden(Path(__file__).parent / "golden" / f"{case}.comment.md", in_view)


@pytest.mark.parametrize(("task", "start"), [("speech", "WER rose"), ("detection", "mAP fell")])
def test_lost_answers_are_headed_by_the_tasks_own_figure(task, start):
    assert render_comment(CASES[task]).startswith(f"### ❌ Fail: {start}")


def breaking(figure, before_db, after_db):
    run = reports.regression_run()
    previous, current = (reports.measurement(db, run.current.layers) for db in (before_db, after_db))
    reason = breach("dropped" if figure.before else "below-minimum", figure).replace(backend="x86")
    return reports.regression(runs=[run.replace(previous=previous, current=current)], reasons=[reason])


@pytest.mark.parametrize(
    ("before", "after", "said"),
    [
        (24.06, 18.04, "by 6.1 dB, from 24.1 dB to 18.0 dB"),
        (24.04, 22.01, "by 2.03 dB, from 24.04 dB to 22.01 dB"),
    ],
)
def test_a_drop_is_rounded_one_way_and_finely_enough_to_be_seen_over_its_limit(before, after, said):
    figure = s.Figure(kind="sqnr", name="logits", value=after, before=before, change=before - after, limit=2)
    report = breaking(figure, before, after)
    in_view = render_comment(report).partition("<details>")[0]
    assert said in report.reasons[0].text and in_view.count(said) == 1
    assert f"| −{said.split()[1]} dB | at most 2 dB worse ❌ |" in in_view


def test_a_figure_just_under_its_minimum_is_not_rounded_up_to_it():
    report = breaking(s.Figure(kind="sqnr", name="logits", value=19.97, limit=20), 19.97, 19.97)
    assert "19.97 dB, and must be at least 20.00 dB" in render_comment(report).splitlines()[0]


def test_a_remedy_is_in_view_without_repeating_its_figure():
    reason = breach("dropped", reports.DROP, "Give more inputs.", against="previous").replace(backend="x86")
    in_view = render_comment(reports.regression(reasons=[reason])).partition("<details>")[0]
    assert "- SQNR of `logits`: Give more inputs." in in_view and in_view.count("fell by") == 1


def test_a_first_pass_says_what_the_reference_had_and_each_figure_once():
    accuracy = s.Accuracy(labelled=50, reference_correct=45, candidate_correct=42)
    run = reports.steady_run(accuracy=accuracy).replace(previous=None, change=None)
    in_view = render_comment(s.Report(verdict="pass", runs=[run])).partition("<details>")[0]
    assert "accuracy is 84.0%, against the reference's 90.0%" in in_view.splitlines()[0]
    assert in_view.count("84.0%") == in_view.count("24.0 dB") == 1
    assert "Size: 1.3 MB (reference 4.0 MB)" in in_view


def test_lost_words_are_marked_on_the_wer_and_not_again_as_accuracy():
    figure = s.Figure.fall("accuracy", 0.88, 0.69, 0.02)
    reason = breach("answers-lost", figure, against="previous").replace(backend="x86")
    in_view = render_comment(CASES["speech"].replace(reasons=[reason])).partition("<details>")[0]
    assert in_view.startswith("### ❌ Fail: WER rose from 12.0% to 31.0%") and "ccuracy" not in in_view
    assert "19.0 points | at most 2 points worse ❌ |" in in_view


def test_the_pages_heading_keeps_the_capitals_of_a_metric():
    assert '"sentence">mAP fell' in render_html(CASES["detection"])
    assert '"sentence">Top-1 agreement fell' in render_html(CASES["classes"])


def test_a_slow_decay_is_headed_by_the_loss_since_the_anchor_and_not_by_this_change():
    figure = s.Figure(kind="sqnr", name="logits", value=24, before=28, change=4, limit=3)
    reason = breach("drifted", figure, against="anchor").replace(backend="x86")
    report = s.Report(verdict="fail", runs=[reports.steady_run()], reasons=[reason], options=OPTIONS)
    first, *rest = render_comment(report).partition("<details>")[0].splitlines()
    assert first == "### ❌ Fail: since the anchor, SQNR of `logits` fell by 4.0 dB, from 28.0 dB to 24.0 dB"
    assert "| Figure | Reference | Anchor | Base | Head | Change | Limit |" in rest
    assert (
        "| Since the anchor, SQNR of `logits` |  | 28.0 dB |  | 24.0 dB | −4.0 dB | at most 3 dB worse ❌ |"
        in rest
    )

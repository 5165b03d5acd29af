"""The verdict in a sentence."""

from dataclasses import dataclass

from nsreport.judging.gates.breaches import claim
from nsreport.rendering.sections import notation
from nsreport.rendering.sections.leading import gated_label, lead, worst_first
from nsreport.report.schema import Reason, ReasonCode, Report, Run, Verdict
from nsreport.report.sums import EXACT_DB, IDENTICAL_DB
from nsreport.wording import listed, name

VERDICT_WORDS: dict[Verdict, str] = {"pass": "Pass", "warn": "Warning", "fail": "Fail", "error": "Error"}
EMOJI: dict[Verdict, str] = {"pass": "✅", "warn": "⚠️", "fail": "❌", "error": "🛑"}
_QUALIFIERS: dict[ReasonCode, str] = {
    "base-failed": "base not built",
    "below-minimum": "minimum not met",
    "non-finite": "not finite",
    "less-quantized": "less of the model is quantized",
    "metric": "metric not met",
    "kl": "KL over its limit",
    "grew": "the weights grew",
    "accepted": "accepted",
    "reference-changed": "reference changed",
    "gate-changed": "gate changed",
    "no-previous": "no previous figure",
    "first-quantization": "first quantization",
    "inputs-changed": "inputs changed",
    "below-floor": "under a floor",
    "answers-lost": "answers lost",
    "class-lost": "a class is lost",
    "partial": "one shard only",
    "not-judged": "not all was judged",
    "left-out": "a guess hides error",
    "shows-nothing": "shows nothing",
    "outputs-changed": "outputs changed",
    "limit-not-applied": "a limit was not applied",
    "drifted": "too far below the anchor",
    "anchor-failed": "anchor not measured",
    "other-cpu": "stored on another CPU",
}


@dataclass(frozen=True)
class Headline:
    verdict: Verdict
    word: str
    emoji: str
    sentence: str
    qualifiers: list[str]
    report_name: str
    """Empty for the default name."""


def headline(report: Report) -> Headline:
    runs = worst_first(report)
    leading = _leading_reason(report)
    others = (reason for reason in report.reasons if not (leading and reason.code == leading.code))
    qualifiers = [_QUALIFIERS[reason.code] for reason in others if reason.code in _QUALIFIERS]
    if failing := [run.backend for run in runs if run.verdict == "fail" and run is not runs[0]]:
        qualifiers.insert(0, f"{'also ' if runs[0].verdict == 'fail' else ''}fails on {listed(failing, 4)}")
    if any(run.current and run.current.doubts for run in runs):
        qualifiers.append("some layer figures in doubt")
    if leading and leading.figure:
        where = f" on {name(leading.backend)}" if leading.backend and len(runs) > 1 else ""
        sentence = claim(leading.figure, leading.against) + where
    elif runs and not report.error:
        sentence = _sentence(runs[0], names_backend=len(runs) > 1)
    else:
        sentence = "the run could not be finished" if runs else "the comparison could not be made"
    return Headline(
        verdict=report.verdict,
        word=VERDICT_WORDS[report.verdict],
        emoji=EMOJI[report.verdict],
        sentence=sentence,
        qualifiers=list(dict.fromkeys(qualifiers)),
        report_name="" if report.name == "nsreport" else name(report.name),
    )


def _leading_reason(report: Report) -> Reason | None:
    """What fails the run, where the SQNR of a whole output does not."""
    failing = [each for each in report.reasons if each.figure and each.verdict == report.verdict == "fail"]
    is_sqnr = any(
        each.code in ("dropped", "below-minimum") and each.figure and each.figure.kind == "sqnr"
        for each in failing
    )
    return None if is_sqnr else next((each for each in failing if each.against != "anchor"), None)


def _sentence(run: Run, names_backend: bool) -> str:
    where = f" on {name(run.backend)}" if names_backend else ""
    if run.current is None:
        return f"the models could not be measured{where}"
    shown = lead(run)
    if run.current.metrics and (
        shown is None or (shown.output.sums.unlike_batches and not shown.output.sums.raw.non_finite)
    ):
        score = run.current.metrics[0]
        now, reference = (notation.significant(value, 4) for value in (score.candidate, score.reference))
        return f"{name(score.name)} is {now}{where}, and the reference's {reference}"
    if shown is None:
        return f"no output could be compared{where}"
    output, before = shown.output, shown.before
    subject = gated_label(output) + (f" of {name(output.name)}" if len(run.current.outputs) > 1 else "")
    if output.sums.raw.non_finite:
        return f"the candidate gives inf or NaN{where}"
    if output.disagreement is not None and output.is_labels:
        was = f", from {notation.percent(before.disagreement, 1)}" if before and before.is_labels else ""
        share = notation.percent(output.disagreement, 1)
        return f"{share} of the labels in {name(output.name)} differ{where}{was}"
    if part := shown.drop:
        return f"a part of {name(output.name)} {_moved(part.drop_db, part.before, part.after, where)}"
    if output.gated_db is None:
        return f"{subject} could not be told{where}"
    if shown.drop_db is None:
        return f"{subject} is {_level(output.gated_db)}{where}"
    return f"{subject} {_moved(shown.drop_db, before.gated_db if before else None, output.gated_db, where)}"


def _moved(drop_db: float, before_db: float | None, after_db: float, where: str) -> str:
    drop_db = notation.rounded_drop(drop_db, before_db, after_db)
    if not drop_db:
        return f"holds at {_level(after_db)}{where}"
    verb = "fell" if drop_db > 0 else "rose"
    levels = ("" if before_db is None else f"from {_level(before_db)} ") + f"to {_level(after_db)}"
    if max(before_db or 0, after_db) > EXACT_DB:
        # The gate counts from EXACT_DB, so its drop is not the difference of these two.
        return f"{verb}{where} {levels}"
    return f"{verb} by {notation.number(abs(drop_db))} dB{where}, {levels}"


def _level(sqnr_db: float) -> str:
    return f"{notation.number(sqnr_db)} dB" + (" (identical)" if sqnr_db >= IDENTICAL_DB else "")

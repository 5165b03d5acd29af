"""The verdict in a sentence."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from nsreport.judging.figures.line import Line
from nsreport.rendering.sections.figures import figure_lines
from nsreport.rendering.sections.leading import worst_first
from nsreport.report.schema import WORST_FIRST, Reason, ReasonCode, Report, Run, Verdict
from nsreport.wording import capitalised, listed, name

VERDICT_WORDS: dict[Verdict, str] = {"pass": "Pass", "warn": "Warning", "fail": "Fail", "error": "Error"}
EMOJI: dict[Verdict, str] = {"pass": "✅", "warn": "⚠️", "fail": "❌", "error": "🛑"}
_TAGS: dict[ReasonCode, str] = {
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
    sentence: str
    qualifiers: list[str]
    name: str
    figures: Sequence[Line] = ()
    """Those that the sentence gives."""

    @property
    def word(self) -> str:
        return VERDICT_WORDS[self.verdict]

    @property
    def title(self) -> str:
        return capitalised(self.sentence)

    @property
    def emoji(self) -> str:
        return EMOJI[self.verdict]

    @property
    def report_name(self) -> str:
        return "" if self.name == "nsreport" else name(self.name)


def tags(reasons: Iterable[Reason]) -> list[str]:
    return list(dict.fromkeys(_TAGS[each.code] for each in reasons if each.code in _TAGS))


def headline(report: Report) -> Headline:
    runs = worst_first(report)
    deciding = [each for each in report.reasons if each.verdict == report.verdict]
    # A broken limit is told by its figure, and any other reason by its tag.
    told = {k.code for k in deciding if k.figure and runs and k.backend in (None, runs[0].backend)}
    told |= {each.code for each in deciding if each.code == "non-finite"}
    told -= {"accepted", "reference-changed", "left-out"}
    others, figures = tags(each for each in report.reasons if each.code not in told), list[Line]()
    if not runs or report.error:
        sentence = "the run could not be finished" if runs else "the comparison could not be made"
    else:
        # A stored report's reasons may have no figures.
        is_by_sqnr = not told and any(k.code in ("dropped", "below-minimum") for k in deciding)
        figures = _leading(figure_lines(report, runs[0]), is_by_sqnr)
        sentence = _sentence(runs[0], figures, f" on {name(runs[0].backend)}" * (len(runs) > 1))
        if not told and deciding and deciding[0].code in _TAGS and runs[0].current:
            sentence = f"{others.pop(0)}; {sentence}"
    if failing := [each.backend for each in runs[1:] if each.verdict == "fail"]:
        others.insert(0, f"{'also ' if runs[0].verdict == 'fail' else ''}fails on {listed(failing, 4)}")
    if any(each.current and each.current.doubts for each in runs):
        others.append("some layer figures in doubt")
    return Headline(report.verdict, sentence, others, report.name, figures)


def _leading(lines: list[Line], is_by_sqnr: bool) -> list[Line]:
    """The figure that decides, or else the task's, and beside it the other of the task's and the SQNR."""
    quality = [line for line in lines if line.kind != "size" or line.verdict != "pass"]
    if not quality:
        return []
    first = min(quality, key=lambda k: (WORST_FIRST.index(k.verdict), is_by_sqnr and k.kind != "sqnr"))
    if first.is_since_anchor:
        return [first]
    if first.kind == "agreement" and first.verdict != "pass" and first.was and not first.of[1]:
        # Users know lost answers by their task's own figure, which comes first.
        first = quality[0] if quality[0].kind == "task" and quality[0].was != quality[0].now else first
    return [first, *(k for k in quality if k.is_sqnr != first.is_sqnr and k.value is not None)][:2]


def _sentence(run: Run, figures: list[Line], where: str) -> str:
    if run.current is None:
        return f"the models could not be measured{where}"
    if any(output.sums.raw.non_finite for output in run.current.outputs):
        return f"the candidate gives inf or NaN{where}"
    if not figures:
        return f"no output could be compared{where}"
    first, *beside = figures
    return first.clause + where + first.shortfall + "".join(f" ({line.aside})" for line in beside)

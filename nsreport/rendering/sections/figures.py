"""The figures that matter, each with what it was, its change and its limit. Every format shows these."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from nsreport.rendering.sections import language
from nsreport.rendering.sections.leading import gated_label, lead, previous_output
from nsreport.rendering.sections.section import Section, figure, table
from nsreport.report import notation
from nsreport.report.schema import AnswerKind, Figure, FigureKind, Output, Reason, Report, Run, Verdict
from nsreport.report.sums import EXACT_DB
from nsreport.wording import name

_MOST_METRICS = 3
_MARKS: dict[Verdict, str] = {"pass": "", "warn": " ⚠️", "fail": " ❌", "error": " 🛑"}
_AGREEMENTS: dict[AnswerKind, str] = {
    "class": "top-1 agreement",
    "token": "token agreement",
    "decisions": "agreement of the decisions",
    "text": "word agreement",
    "detections": "agreement of the boxes",
    "neighbours": "recall of the neighbours",
}
_LABELS: dict[FigureKind, str] = {
    "sqnr": "SQNR",
    "varying-sqnr": "SQNR of what varies",
    "agreement": "agreement",
    "disagreement": "share of labels that differ",
    "accuracy": "accuracy",
    "kl": "mean KL",
    "size": "size",
    "quantized": "quantized share",
}
_SHARES = ("agreement", "disagreement", "accuracy", "quantized")
# The option that holds a kind's least value, and the one that holds its largest loss.
_OPTIONS: dict[str, tuple[str, str]] = {
    "sqnr": ("min_sqnr", "max_drop"),
    "agreement": ("min_agreement", "max_answer_loss"),
    "accuracy": ("min_metric", "max_answer_loss"),
    "metric": ("min_metric", "max_metric_drop"),
    "kl": ("max_kl", ""),
    "size": ("", "max_growth"),
}


@dataclass(frozen=True)
class Line:
    kind: str
    label: str
    value: float | None
    before: float | None = None
    reference: float | None = None
    of: tuple[str, str] = ("", "")
    """The output or the metric, and its part."""
    limits: tuple[str, ...] = ()
    verdict: Verdict = "pass"
    is_of_task: bool = False

    @property
    def title(self) -> str:
        return self.label if self.is_of_task else self.label[0].upper() + self.label[1:]

    def written(self, value: float | None) -> str:
        if value is None:
            return ""
        if self.kind in _SHARES:
            return notation.percent(value, 1)
        if self.kind.endswith("sqnr"):
            return notation.decibels(value)
        if self.kind == "size":
            return notation.size(round(value))
        return language.perplexity(value) if self.kind == "perplexity" else notation.significant(value, 4)

    @property
    def now(self) -> str:
        return self.written(self.value) or notation.MISSING

    @property
    def was(self) -> str:
        return self.written(self.before)

    @property
    def change(self) -> str:
        """The difference of the two figures as they are written, so that the three agree."""
        now, was = self.value, self.before
        if now is None or was is None:
            return ""
        if now == was:
            return "none"
        if self.kind in _SHARES:
            return f"{notation.number(round(100 * now, 1) - round(100 * was, 1), sign='+')} points"
        if self.kind.endswith("sqnr"):
            return notation.gain(round(min(was, EXACT_DB), 1) - round(min(now, EXACT_DB), 1))
        if self.kind == "metric":
            return "+" * (now > was) + notation.significant(now - was)
        return notation.growth(now / was) if was else ""

    @property
    def limit(self) -> str:
        return ", ".join(self.limits) + _MARKS[self.verdict]

    @property
    def clause(self) -> str:
        """What the figure is or did."""
        if self.value is None:
            return f"{self.label} could not be told"
        if self.before is None:
            return f"{self.label} is {self.now}"
        if self.was == self.now:
            return f"{self.label} holds at {self.now}"
        verb = "fell" if self.value < self.before else "rose"
        if self.kind.endswith("sqnr") and max(self.value, self.before) <= EXACT_DB:
            verb += f" by {self.change[1:]},"
        return f"{self.label} {verb} from {self.was} to {self.now}"

    def limit_of(self, limit: float, *, on_change: bool, is_least: bool = True) -> str:
        if not on_change:
            return f"{'at least' if is_least else 'at most'} {self.written(limit)}"
        if self.kind in ("size", "metric"):
            return f"+{limit:g}%" if self.kind == "size" else f"{limit:g} worse"
        return (
            f"{limit:g} dB worse"
            if self.kind in ("sqnr", "disagreement")
            else f"{100 * limit:.3g} points worse"
        )


def figure_lines(report: Report, run: Run) -> list[Line]:
    """The task's own come first. A figure that breaks a limit is always among them."""
    lines = {(k.kind, k.of): _with_limits(k, report, run) for k in _measured(run)}
    for reason in reversed(report.reasons):
        if (found := reason.figure) and reason.backend in (None, run.backend) and reason.against != "anchor":
            is_accuracy = found.kind == "accuracy" or (
                found.kind == "metric" and run.current and not run.current.metrics
            )
            key = ("accuracy", ("", "")) if is_accuracy else (found.kind, (found.name, found.part))
            lines[key] = _breached(lines.get(key) or _line_of(found, reason), found, reason)
    return list(lines.values())


def figure_table(lines: list[Line]) -> list[Section]:
    rows = [[k.title, k.written(k.reference), k.was, k.now, k.change, k.limit] for k in lines]
    own = "Head" if any(line.was for line in lines) else "Candidate"
    return table("Figures", ["Figure", *map(figure, ("Reference", "Base", own, "Change")), "Limit"], rows)


def in_one_line(lines: list[Line]) -> str:
    return " · ".join(f"{k.title}: {k.now}" + f" (was {k.was})" * (k.was not in ("", k.now)) for k in lines)


def _measured(run: Run) -> Iterator[Line]:
    current, previous, shown = run.current, run.previous, lead(run)
    if current is None:
        return
    earlier = {score.name: score.candidate for score in previous.metrics} if previous else {}
    for k in current.metrics[:_MOST_METRICS]:
        yield Line(
            "metric",
            k.name if k.is_of_task else name(k.name),
            k.candidate,
            earlier.get(k.name),
            k.reference,
            (k.name, ""),
            is_of_task=k.is_of_task,
        )
    if (now := current.accuracy) and now.labelled and not any(k.is_of_task for k in current.metrics):
        was = previous.accuracy if previous else None
        before = was.candidate_correct / was.labelled if was and was.labelled else None
        yield Line(
            "accuracy",
            "accuracy",
            now.candidate_correct / now.labelled,
            before,
            now.reference_correct / now.labelled,
        )
    answered = [output for output in current.gated_outputs if output.agreement is not None]
    answered = [output for output in answered if output.reading.role == "text"] or answered
    if output := min(answered, key=lambda each: each.agreement or 0, default=None):
        assert output.answers
        label = (
            "agreement"
            if output.is_labels and output.answers.kind != "text"
            else _AGREEMENTS[output.answers.kind]
        )
        old = previous_output(run, output)
        yield Line(
            "agreement",
            label + _of(run, output) * (len(answered) > 1),
            output.agreement,
            old.agreement if old else None,
            of=(output.name, ""),
        )
    if (output := language.language_output(current)) and output.perplexity:
        old = previous_output(run, output)
        before = old.perplexity.candidate if old and old.perplexity else None
        yield Line(
            "perplexity", "perplexity", output.perplexity.candidate, before, output.perplexity.reference
        )
        yield Line("kl", "mean KL", output.kl, old.kl if old else None, of=(output.name, ""))
    if shown and shown.output.reading.role not in ("labels", "text") and not shown.output.sums.unlike_batches:
        output, drop = shown.output, run.change.leading if run.change else None
        line = Line("sqnr", gated_label(output) + _of(run, output), output.gated_db, of=(output.name, ""))
        if shown.before:
            line = replace(line, before=shown.before.gated_db)
        elif drop and (drop.output, drop.kind) == (output.name, "whole"):  # it was read in another way
            line = replace(line, label="SQNR" + _of(run, output), value=drop.after, before=drop.before)
        yield line
    if (covered := current.coverage).weight_bytes:
        before = previous.coverage.weight_bytes if previous else None
        yield Line(
            "size", "size", covered.weight_bytes, before or None, covered.reference_weight_bytes or None
        )


def _of(run: Run, output: Output) -> str:
    return f" of {name(output.name)}" if run.current and len(run.current.gated_outputs) > 1 else ""


def _with_limits(line: Line, report: Report, run: Run) -> Line:
    has_metric_limit = any(
        report.options.get(k) is not None for k in ("min_metric", "max_metric_drop", "max_metric_loss")
    )
    least, loss = (report.options.get(key) for key in _OPTIONS.get(line.kind, ("", "")))
    if has_metric_limit and line.kind in ("agreement", "accuracy"):  # it replaces the rules on answers
        stands_in = line.kind == "accuracy" and run.current and not run.current.metrics
        loss = report.options.get("max_metric_drop") if stands_in else None
        least = least if stands_in or line.kind == "agreement" else None
    limits = []
    if (
        isinstance(loss, int | float)
        and line.before is not None
        and not (run.change and run.change.is_first_quantization)
    ):
        limits.append(line.limit_of(loss, on_change=True))
    if isinstance(least, int | float):
        limits.append(line.limit_of(least, on_change=False, is_least=line.kind != "kl"))
    return replace(line, limits=tuple(limits))


def _line_of(found: Figure, reason: Reason) -> Line:
    label = _LABELS.get(found.kind, "") + f" of {name(found.name)}" * bool(found.name)
    label = (name(found.name) if found.kind == "metric" else label) + f" on {found.part}" * bool(found.part)
    before, reference = (None, found.before) if reason.against == "reference" else (found.before, None)
    return Line(found.kind, label, found.value, before, reference, (found.name, found.part))


def _breached(line: Line, found: Figure, reason: Reason) -> Line:
    limit = line.limit_of(found.limit, on_change=found.change is not None, is_least=found.value < found.limit)
    limit += " than the reference" * (reason.against == "reference")
    before = found.before if line.before is None and reason.against == "previous" else line.before
    return replace(line, before=before, limits=(limit,), verdict=reason.verdict)

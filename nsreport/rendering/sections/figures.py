"""The figures that matter, each with what it was, its change and its limit. Every format shows these."""

from collections.abc import Iterator
from dataclasses import replace

from nsreport.judging.figures.line import Line
from nsreport.rendering.sections.leading import leading_output, previous_output
from nsreport.rendering.sections.outputs import language
from nsreport.rendering.sections.section import Section, figure, table
from nsreport.report.schema import AnswerKind, Figure, Measurement, Output, Reason, Report, Run, Verdict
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
# The option that holds a kind's least value, and the one that holds its largest loss.
_OPTIONS: dict[str, tuple[str, str]] = {
    "sqnr": ("min_sqnr", "max_drop"),
    "agreement": ("min_agreement", "max_answer_loss"),
    "accuracy": ("min_metric", "max_answer_loss"),
    "metric": ("min_metric", "max_metric_drop"),
    "task": ("min_metric", "max_metric_drop"),
    "kl": ("max_kl", ""),
    "size": ("", "max_growth"),
}


def figure_lines(report: Report, run: Run) -> list[Line]:
    """The task's own come first. A figure that breaks a limit is always among them."""
    lines = {(k.kind, k.of): _with_limits(k, report, run) for k in _measured(run)}
    drifts: list[Line] = []
    for reason in reversed(report.reasons):
        if (found := reason.figure) is None or reason.backend not in (None, run.backend):
            continue
        key: tuple[str, tuple[str, str]] = (found.kind, (found.name, found.part))
        if found.kind == "accuracy" or (found.kind == "metric" and run.current and not run.current.metrics):
            # The accuracy of words is shown as their WER.
            key = next((each for each in lines if each[0] in ("accuracy", "task")), key)
        if reason.against == "anchor":
            line = _breached(None, found, reason)
            drifts.insert(0, replace(line, label=f"since the anchor, {line.label}", is_since_anchor=True))
        else:
            lines[key] = _breached(lines.get(key), found, reason)
    return [*lines.values(), *drifts]


def figure_table(lines: list[Line]) -> list[Section]:
    rows = []
    for k in lines:
        earlier = [k.was, ""] if k.is_since_anchor else ["", k.was]
        limit = ", ".join(k.limits) + _MARKS[k.verdict]
        rows.append([k.title, k.written(k.reference), *earlier, k.now, k.change, limit])
    titles = ("Reference", "Anchor", "Base", "Head" if any(k.was for k in lines) else "Candidate", "Change")
    return table("Figures", ["Figure", *map(figure, titles), "Limit"], rows)


def in_one_line(lines: list[Line]) -> str:
    def beside(line: Line) -> str:
        other = line.was or line.written(line.reference)
        return f" ({'was' if line.was else 'reference'} {other})" * (other not in ("", line.now))

    return " · ".join(f"{line.title}: {line.now}{beside(line)}" for line in lines)


def _scores(current: Measurement, previous: Measurement | None) -> Iterator[Line]:
    earlier = {score.name: score.candidate for score in previous.metrics} if previous else {}
    for k in current.metrics[:_MOST_METRICS]:
        label = k.name if k.is_of_task else name(k.name)
        yield Line(k.kind, label, k.candidate, earlier.get(k.name), k.reference, (k.name, ""))
    if (now := current.accuracy) and now.labelled and not any(k.is_of_task for k in current.metrics):
        was = previous.accuracy if previous else None
        before = was.candidate if was and was.labelled else None
        yield Line("accuracy", "accuracy", now.candidate, before, now.reference)


def _measured(run: Run) -> Iterator[Line]:
    current, previous = run.current, run.previous
    if current is None:
        return

    def of(output: Output) -> str:
        return f" of {name(output.name)}" * (len(current.gated_outputs) > 1)

    yield from _scores(current, previous)
    answered = [output for output in current.gated_outputs if output.agreement is not None]
    answered = [output for output in answered if output.reading.role == "text"] or answered
    if (output := min(answered, key=lambda each: each.agreement or 0, default=None)) and output.answers:
        kind, old = output.answers.kind, previous_output(run, output)
        label = "agreement" if output.is_labels and kind != "text" else _AGREEMENTS[kind]
        label += of(output) * (len(answered) > 1)
        yield Line("agreement", label, output.agreement, old.agreement if old else None, of=(output.name, ""))
    if (output := language.language_output(current)) and (found := output.perplexity):
        old = previous_output(run, output)
        before = old.perplexity.candidate if old and old.perplexity else None
        yield Line("perplexity", "perplexity", found.candidate, before, found.reference)
        yield Line("kl", "mean KL", output.kl, old.kl if old else None, of=(output.name, ""))
    output = leading_output(run)
    if output and output.reading.role not in ("labels", "text") and not output.sums.unlike_batches:
        label, drop = "SQNR" + of(output), run.change.leading if run.change else None
        line = Line("sqnr", "centred " * output.is_centred + label, output.gated_db, of=(output.name, ""))
        if old := previous_output(run, output):
            line = replace(line, before=old.gated_db)
        elif drop and (drop.output, drop.kind) == (output.name, "whole"):  # it was read in another way
            line = replace(line, label=label, value=drop.after, before=drop.before)
        yield line
    if size := current.coverage.weight_bytes:
        before = previous.coverage.weight_bytes if previous else None
        yield Line("size", "size", size, before or None, current.coverage.reference_weight_bytes or None)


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
        limits.append(_most_change(line, loss))
    if isinstance(least, int | float):
        limits.append(f"at {'most' if line.kind == 'kl' else 'least'} {line.written(least)}")
    return replace(line, limits=tuple(limits))


def _breached(measured: Line | None, found: Figure, reason: Reason) -> Line:
    own = Line.of_breach(found, reason.against == "reference")
    line = replace(measured or own, digits=max(own.digits, (measured or own).digits))
    if found.change is None:
        limit = f"at {'least' if found.value < found.limit else 'most'} {line.written(found.limit)}"
        shortfall = f", and must be {limit}"
    elif reason.against == "reference":
        limit = f"{_most_change(own, found.limit)} than the reference"
        shortfall = f", against the reference's {line.written(line.reference)}" * (line.before is not None)
    else:
        limit, shortfall = _most_change(own, found.limit), ""
    before = own.before if line.before is None and line.kind != "task" else line.before
    return replace(line, before=before, limits=(limit,), verdict=reason.verdict, shortfall=shortfall)


def _most_change(line: Line, limit: float) -> str:
    return f"at most {line.allowance(limit)} {'larger' if line.kind == 'size' else 'worse'}"

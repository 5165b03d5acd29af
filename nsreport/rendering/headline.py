"""The verdict in a sentence."""

from dataclasses import dataclass

from nsreport.rendering import figures
from nsreport.rendering.text import name, names
from nsreport.schema import Measurement, Output, ReasonCode, Report, Run, Verdict

_SEVERITY: dict[Verdict, int] = {"pass": 0, "warn": 1, "fail": 2, "error": 3}
VERDICT_WORDS: dict[Verdict, str] = {"pass": "Pass", "warn": "Warning", "fail": "Fail", "error": "Error"}
EMOJI: dict[Verdict, str] = {"pass": "✅", "warn": "⚠️", "fail": "❌", "error": "🛑"}
_QUALIFIERS: dict[ReasonCode, str] = {
    "base-failed": "base not built",
    "below-minimum": "under the minimum",
    "non-finite": "inf or NaN in the outputs",
    "less-quantized": "less of the model is quantized",
    "metric": "metric too low",
    "accepted": "accepted",
    "reference-changed": "reference changed",
    "gate-changed": "gate changed",
    "no-gate": "no gate",
    "partial": "one shard only",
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


def worst_first(report: Report) -> list[Run]:
    """The first one decides the verdict."""

    def badness(run: Run) -> tuple[int, float, float]:
        output = run.current.worst_output if run.current else None
        gated_db = output.gated_db if output else None
        drop_db = run.change.drop_db if run.change else None
        return (
            _SEVERITY[run.verdict],
            round(drop_db or 0, 1),
            figures.IDENTICAL_DB if gated_db is None else -gated_db,
        )

    return sorted(report.runs, key=badness, reverse=True)


def headline_outputs(run: Run) -> tuple[Output | None, Output | None]:
    """The output that a run's headline is about, in the current model and in the previous one."""
    if run.current is None:
        return None, None
    output = run.current.worst_output
    dropped = run.change.output if run.change and round(run.change.drop_db or 0, 1) > 0 else None
    if dropped is not None:
        output = output_named(run.current, dropped) or output
    return output, output_named(run.previous, output.name) if output else None


def output_named(measurement: Measurement | None, wanted: str) -> Output | None:
    return next((o for o in measurement.outputs if o.name == wanted), None) if measurement else None


def gated_label(output: Output) -> str:
    return "centred SQNR" if output.logits or output.centred_sqnr_db is not None else "SQNR"


def headline(report: Report) -> Headline:
    runs = worst_first(report)
    qualifiers = [_QUALIFIERS[reason.code] for reason in report.reasons if reason.code in _QUALIFIERS]
    if failing := [run.backend for run in runs if run.verdict == "fail" and run is not runs[0]]:
        qualifiers.insert(0, f"{'also ' if runs[0].verdict == 'fail' else ''}fails on {names(failing)}")
    if report.base and report.base.missing:
        qualifiers.append("no previous model")
    if any(run.current and run.current.doubts for run in runs):
        qualifiers.append("some layer figures in doubt")
    is_measured = runs and not report.error
    return Headline(
        verdict=report.verdict,
        word=VERDICT_WORDS[report.verdict],
        emoji=EMOJI[report.verdict],
        sentence=_sentence(runs[0], len(runs) > 1) if is_measured else "the comparison could not be made",
        qualifiers=list(dict.fromkeys(qualifiers)),
        report_name="" if report.name == "nsreport" else name(report.name),
    )


def _sentence(run: Run, names_backend: bool) -> str:
    where = f" on {name(run.backend)}" if names_backend else ""
    if run.current is None:
        return f"the models could not be measured{where}"
    output, before = headline_outputs(run)
    if output is None:
        return f"no output could be compared{where}"
    subject = gated_label(output) + (f" of {name(output.name)}" if len(run.current.outputs) > 1 else "")
    if output.gated_db is None:
        return f"{subject} could not be told{where}"
    now = _level(output.gated_db)
    if before is None or before.gated_db is None:
        return f"{subject} is {now}{where}"
    drop_db = round(before.gated_db - output.gated_db, 1)
    if not drop_db:
        return f"{subject} holds at {now}{where}"
    verb = "fell" if drop_db > 0 else "rose"
    amount = figures.number(abs(drop_db))
    return f"{subject} {verb} by {amount} dB{where}, from {_level(before.gated_db)} to {now}"


def _level(sqnr_db: float) -> str:
    return f"{figures.number(sqnr_db)} dB" + (" (identical)" if sqnr_db >= figures.IDENTICAL_DB else "")

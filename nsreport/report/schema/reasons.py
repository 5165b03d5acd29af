"""Why a verdict is not `pass`."""

from typing import Any, Literal

from nsreport.report.schema.records import Record

Verdict = Literal["pass", "warn", "fail", "error"]
WORST_FIRST: tuple[Verdict, ...] = ("error", "fail", "warn", "pass")
EXIT_CODES = {"pass": 0, "warn": 0, "fail": 1, "error": 2}
EarlierRole = Literal["previous", "anchor"]
ReasonCode = Literal[
    "not-measured",
    "base-failed",
    "below-minimum",
    "below-floor",
    "dropped",
    "answers-lost",
    "class-lost",
    "non-finite",
    "less-quantized",
    "metric",
    "accepted",
    "reference-changed",
    "gate-changed",
    "inputs-changed",
    "no-previous",
    "first-quantization",
    "partial",
    "not-judged",
    "left-out",
    "shows-nothing",
    "outputs-changed",
    "limit-not-applied",
    "drifted",
    "anchor-failed",
    "other-cpu",
    "kl",
    "grew",
]
FigureKind = Literal[
    "sqnr",
    "varying-sqnr",
    "agreement",
    "disagreement",
    "accuracy",
    "metric",
    "task",
    "kl",
    "size",
    "quantized",
]


class Figure(Record):
    """What a limit was applied to."""

    kind: FigureKind
    """`task` is the task's own metric, such as WER, and `metric` is the user's."""
    name: str = ""
    """Of the output, or of the metric."""
    part: str = ""
    """Of the output, or of its answers."""
    value: float
    before: float | None = None
    """The earlier model's or the reference's, where the limit is on the change."""
    change: float | None = None
    """How much worse it is than that, in the limit's unit."""
    limit: float
    p_value: float | None = None

    @classmethod
    def fall(cls, kind: FigureKind, before: float, value: float, limit: float, **about: Any) -> "Figure":
        """Of a share, with a limit on how far it may fall."""
        return cls(
            kind=kind, value=value, before=before, change=round(before - value, 6), limit=limit, **about
        )


class Reason(Record):
    code: ReasonCode
    verdict: Verdict
    text: str
    """All of it in words, with the remedy."""
    backend: str | None = None
    figure: Figure | None = None
    against: EarlierRole | Literal["reference"] | None = None
    remedy: str = ""

    @classmethod
    def of(cls, code: ReasonCode, verdict: Verdict, text: str, remedy: str = "") -> "Reason":
        return cls(code=code, verdict=verdict, text=f"{text} {remedy}".strip(), remedy=remedy)

"""A figure that is past its limit, as a reason: the data, and the one place that puts it into words."""

from typing import Literal

from nsreport.report.schema import EarlierRole, Figure, FigureKind, Reason, ReasonCode, Verdict
from nsreport.wording import name

Against = EarlierRole | Literal["reference"] | None
_SHARES: set[FigureKind] = {"agreement", "disagreement", "accuracy", "quantized"}
_SUBJECTS: dict[FigureKind, str] = {
    "sqnr": "{}",
    "varying-sqnr": "the SQNR of what varies between samples in {}",
    "agreement": "the agreement of {}",
    "disagreement": "the share of labels that differ in {}",
    "accuracy": "the accuracy",
    "metric": "{}",
    "kl": "the mean KL of {}",
    "size": "the size of the weights",
    "quantized": "the quantized share of the weights",
}


def breach(
    code: ReasonCode, figure: Figure, remedy: str = "", *, verdict: Verdict = "fail", against: Against = None
) -> Reason:
    if figure.change is not None:
        limit = (
            f"more than {'half of ' * (verdict == 'warn')}the {change_in_words(figure, figure.limit)} allowed"
        )
    elif figure.value > figure.limit:
        limit = f"more than the {amount(figure.kind, figure.limit, 'g')} allowed"
    else:
        least = amount(figure.kind, figure.limit, "g")
        limit = f"under the {'floor' if code == 'below-floor' else 'minimum'} of {least}"
    text = claim(figure, against)
    if figure.change is not None and figure.kind != "sqnr":
        text += f", by {change_in_words(figure, figure.change, '.2f')}"
    chance = "" if figure.p_value is None else f" (p = {figure.p_value:.2g})"
    reason = Reason.of(code, verdict, f"{text[0].upper()}{text[1:]}{chance}, {limit}.", remedy)
    return reason.replace(figure=figure, against=against)


def claim(figure: Figure, against: Against) -> str:
    """What the figure is or did, as a clause."""
    subject = _SUBJECTS[figure.kind].format(name(figure.name))
    if figure.part:
        subject = (
            f"a part of {subject}, {figure.part}," if figure.kind == "sqnr" else f"{subject} on {figure.part}"
        )
    value = amount(figure.kind, figure.value)
    if figure.before is None:
        return f"{subject} is {'at ' * figure.kind.endswith('sqnr')}{value}"
    if figure.kind == "sqnr":
        return f"{subject} dropped by {figure.change:.2f} dB"
    before = ("the reference's " if against == "reference" else "") + amount(figure.kind, figure.before)
    return f"{subject} {'fell' if figure.value < figure.before else 'rose'} from {before} to {value}"


def amount(kind: FigureKind, value: float, decibels: str = ".2f") -> str:
    if kind in _SHARES:
        return f"{value:.1%}"
    if kind == "size":
        return f"{value:,.0f} bytes"
    return f"{value:{decibels}} dB" if kind.endswith("sqnr") else f"{value:.4g}{' nats' * (kind == 'kl')}"


def change_in_words(figure: Figure, change: float, decibels: str = "g") -> str:
    if figure.kind in ("sqnr", "disagreement"):
        return f"{change:{decibels}} dB"
    if figure.kind == "size":
        return f"{change:.4g}%"
    return f"{100 * change:.3g} points" if figure.kind in _SHARES else f"{change:.4g}"

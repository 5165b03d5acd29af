"""A figure that is past its limit, as a reason."""

from typing import Literal

from nsreport.judging.figures.line import Line
from nsreport.report.schema import EarlierRole, Figure, Reason, ReasonCode, Verdict


def breach(
    code: ReasonCode,
    figure: Figure,
    remedy: str = "",
    *,
    verdict: Verdict = "fail",
    against: EarlierRole | Literal["reference"] | None = None,
) -> Reason:
    line = Line.of_breach(figure, against == "reference")
    if figure.change is not None:
        limit = (
            f"worse by more than {'half of ' * (verdict == 'warn')}the {line.allowance(figure.limit)} allowed"
        )
    elif figure.value > figure.limit:
        limit = f"more than the {line.written(figure.limit)} allowed"
    else:
        limit = f"under the {'floor' if code == 'below-floor' else 'minimum'} of {line.written(figure.limit)}"
    chance = "" if figure.p_value is None else f" (p = {figure.p_value:.2g})"
    text = f"{'The ' * (figure.kind != 'metric')}{line.clause}{chance}, which is {limit}."
    return Reason.of(code, verdict, text, remedy).replace(figure=figure, against=against)

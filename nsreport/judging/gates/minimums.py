"""The user's limits on the candidate itself. One that cannot apply to this model is an error."""

from collections.abc import Iterator

from nsreport.judging.gates.breaches import breach
from nsreport.judging.gates.limits import Limits, scores_of
from nsreport.report.schema import Figure, Measurement, Reason, Score
from nsreport.wording import name


def sqnr(current: Measurement, limits: Limits) -> Iterator[Reason]:
    if (least := limits.min_sqnr) is None:
        return
    outputs = [output for output in current.gated_outputs if output.has_sqnr]
    if not outputs and not any(output.sums.raw.non_finite for output in current.outputs):
        yield cannot_apply("--min-sqnr", "no output has an SQNR", "Remove it, or use `--min-agreement`.")
    for output in outputs:
        parts = sorted(
            (part.sqnr_db, part.name) for part in output.parts if part.sqnr_db + part.chance_db < least
        )
        is_low = output.gated_db is not None and output.gated_db < least
        for value, part in [(output.gated_db or 0, "")] if is_low else parts[:1]:
            yield breach(
                "below-minimum", Figure(kind="sqnr", name=output.name, part=part, value=value, limit=least)
            )


def agreement(current: Measurement, limits: Limits) -> Iterator[Reason]:
    """The floors apply the limit itself."""
    if limits.min_agreement is not None and not any(output.sums.answers for output in current.gated_outputs):
        yield cannot_apply(
            "--min-agreement", "no output has answers", "Declare one, as with `--read NAME=logits`."
        )


def kl(current: Measurement, limits: Limits) -> Iterator[Reason]:
    if limits.max_kl is None:
        return
    scored = [output for output in current.gated_outputs if output.is_centred or output.sums.tokens]
    if not scored:
        yield cannot_apply(
            "--max-kl", "no output is read as logits", "Declare one with `--read NAME=logits`."
        )
    for output in scored:
        if output.kl is None and not output.sums.raw.non_finite:
            yield cannot_apply(
                "--max-kl", f"the KL of {name(output.name)} could not be measured", "Remove it."
            )
        elif output.kl is not None and output.kl > limits.max_kl:
            yield breach("kl", Figure(kind="kl", name=output.name, value=output.kl, limit=limits.max_kl))


def metrics(current: Measurement, limits: Limits) -> Iterator[Reason]:
    scores, least, most = scores_of(current), limits.min_metric, limits.max_metric_loss
    if not scores and (least, most, limits.max_metric_drop) != (None, None, None):
        why = "there is neither `--metric` nor an accuracy"
        yield cannot_apply("The limit on a metric", why, "Give labels or a metric, or remove the limit.")
    for score in scores:
        if least is not None and score.higher_is_better is not False and score.candidate < least:
            yield breach(
                "metric", Figure(kind=score.kind, name=score.name, value=score.candidate, limit=least)
            )
        elif least is not None and score.higher_is_better is False and most is limits.max_metric_drop is None:
            yield cannot_apply(
                "--min-metric", f"lower is better for {name(score.name)}", "Use `--max-metric-loss`."
            )
        if most is not None and score.loss_from(score.reference) > most:
            yield breach("metric", *metric_loss(score, score.reference, most), against="reference")


def metric_loss(score: Score, before: float, limit: float) -> tuple[Figure, str]:
    """The figure, and the remedy."""
    change = score.loss_from(before)
    figure = Figure(
        kind=score.kind, name=score.name, value=score.candidate, before=before, change=change, limit=limit
    )
    unknown = "If that is a gain, say so with the metric's attribute `higher_is_better`."
    return figure, unknown if score.higher_is_better is None else ""


def cannot_apply(limit: str, why: str, remedy: str) -> Reason:
    return Reason.of("limit-not-applied", "error", f"{limit} cannot be applied: {why}.", remedy)


RULES = (sqnr, agreement, kl, metrics)

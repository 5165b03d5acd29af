"""The reasons that the user's metrics give. Without a metric, the labels' accuracy stands in."""

from collections.abc import Iterator

from nsreport.config.options import Options
from nsreport.report.schema import Measurement, Reason, Score


def scores_of(measurement: Measurement) -> list[Score]:
    accuracy = measurement.accuracy
    if measurement.metrics or accuracy is None or not accuracy.labelled:
        return measurement.metrics
    ours, theirs = (
        right / accuracy.labelled for right in (accuracy.reference_correct, accuracy.candidate_correct)
    )
    return [Score(name="accuracy", reference=ours, candidate=theirs)]


def is_applied(previous: Measurement | None, current: Measurement, options: Options) -> bool:
    scores = scores_of(current)
    return (
        (options.max_metric_loss is not None and bool(scores))
        or (options.min_metric is not None and any(score.higher_is_better for score in scores))
        or (options.max_metric_drop is not None and bool(previous and previous.metrics and scores))
    )


def on_their_own(current: Measurement, options: Options, has_previous: bool) -> Iterator[Reason]:
    scores, least, most = scores_of(current), options.min_metric, options.max_metric_loss
    if not scores:
        if options.limits_a_metric:
            text = "The gate has a limit on a metric, and there is neither --metric nor an accuracy."
            yield Reason.of("not-measured", "error", text)
        return
    for score in scores:
        stands = f"`{score.name}` is {score.candidate:.4g}"
        if least is not None and score.higher_is_better and score.candidate < least:
            yield Reason.of("metric", "fail", f"{stands}, under the minimum of {least:g}.")
        if most is not None and (loss := score.loss_from(score.reference)) > most:
            text = f"{stands}, which is {loss:.4g} worse than the reference's {score.reference:.4g}"
            yield Reason.of("metric", "fail", f"{text}; {most:g} is allowed.")
        if (
            least is not None
            and not score.higher_is_better
            and most is None
            and options.max_metric_drop is None
        ):
            text = f"--min-metric was not applied to `{score.name}`, where lower is better."
            yield Reason.of("limit-not-applied", "warn", f"{text} Use --max-metric-loss.")
    if options.max_metric_drop is not None and not has_previous:
        text = "--max-metric-drop was not applied: there is no previous model."
        yield Reason.of("limit-not-applied", "warn", f"{text} --max-metric-loss gates against the reference.")


def against_previous(previous: Measurement, current: Measurement, options: Options) -> Iterator[Reason]:
    earlier, limit = {score.name: score.candidate for score in previous.metrics}, options.max_metric_drop
    for score in current.metrics if limit is not None else ():
        if score.name not in earlier:
            text = f"--max-metric-drop was not applied: the previous model has no `{score.name}`."
            yield Reason.of("limit-not-applied", "warn", text)
        elif limit is not None and (drop := score.loss_from(earlier[score.name])) > limit:
            moved = "dropped" if score.higher_is_better else "rose"
            yield Reason.of("metric", "fail", f"`{score.name}` {moved} by {drop:.4g}; {limit:g} is allowed.")

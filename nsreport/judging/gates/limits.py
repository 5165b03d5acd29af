"""The options that the gate's rules read."""

from dataclasses import dataclass, fields, replace

from nsreport.config.options import Options
from nsreport.report.schema import EarlierRole, Measurement, Score


@dataclass(frozen=True)
class Limits:
    min_sqnr: float | None
    min_agreement: float | None
    max_drop: float
    max_answer_loss: float
    max_drift: float | None
    max_kl: float | None
    max_growth: float | None
    min_metric: float | None
    max_metric_drop: float | None
    max_metric_loss: float | None

    @classmethod
    def of(cls, options: Options) -> "Limits":
        return cls(**{field.name: getattr(options, field.name) for field in fields(cls)})

    def against(self, role: EarlierRole) -> "Limits":
        """The anchor has a limit of its own, and those on size and metrics are for one change at a time."""
        if role == "previous":
            return self
        drop = self.max_drop if self.max_drift is None else self.max_drift
        return replace(self, max_drop=drop, max_growth=None, max_metric_drop=None, max_metric_loss=None)

    def judge_a_metric(self, current: Measurement, previous: Measurement | None) -> bool:
        scores = scores_of(current)
        return (
            (self.max_metric_loss is not None and bool(scores))
            or (self.min_metric is not None and any(score.higher_is_better is not False for score in scores))
            or (self.max_metric_drop is not None and bool(previous and previous.metrics and scores))
        )


def scores_of(measurement: Measurement) -> list[Score]:
    """Without a metric, the labels' accuracy stands in."""
    accuracy = measurement.accuracy
    if measurement.metrics or accuracy is None or not accuracy.labelled:
        return measurement.metrics
    reference, candidate = (
        right / accuracy.labelled for right in (accuracy.reference_correct, accuracy.candidate_correct)
    )
    return [Score(name="accuracy", reference=reference, candidate=candidate)]

"""The options that the gate's rules read."""

from nsreport.config.options import LimitOptions
from nsreport.config.options.stages import CommonOptions
from nsreport.report.schema import EarlierRole, Measurement, Score


class Limits(LimitOptions):
    @classmethod
    def of(cls, options: LimitOptions) -> "Limits":
        names = LimitOptions.model_fields.keys() - CommonOptions.model_fields.keys()
        return cls.model_construct(**{name: getattr(options, name) for name in names})

    def against(self, role: EarlierRole) -> "Limits":
        """The anchor has a limit of its own, and those on size and metrics are for one change at a time."""
        if role == "previous":
            return self
        drop = self.max_drop if self.max_drift is None else self.max_drift
        return self.model_copy(
            update={"max_drop": drop} | dict.fromkeys(["max_growth", "max_metric_drop", "max_metric_loss"])
        )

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
    return [Score(name="accuracy", reference=accuracy.reference, candidate=accuracy.candidate)]

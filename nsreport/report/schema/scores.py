"""What labels and the user's metrics say of both models."""

from nsreport.report.schema.records import Record

MOST_FLIPS = 50


class Flip(Record):
    batch: int
    index: int
    label: int | str
    reference: int | str
    candidate: int | str


class MeasuredAccuracy(Record):
    labelled: int
    reference_correct: int
    candidate_correct: int
    flipped: int
    flips: list[Flip] = []
    """The first 50."""
    output: str = ""
    right_to_wrong: int | None = None
    wrong_to_right: int | None = None


class Accuracy(MeasuredAccuracy):
    mcnemar_p: float | None = None
    """The chance of so uneven a split of those two, if both models are equally good."""


class Metric(Record):
    """A metric's value on each batch times the batch's samples, summed."""

    name: str
    reference_total: float
    candidate_total: float
    samples: int

    @property
    def reference(self) -> float:
        return self.reference_total / max(self.samples, 1)

    @property
    def candidate(self) -> float:
        return self.candidate_total / max(self.samples, 1)


class Score(Record):
    """One figure of the user's metrics."""

    name: str
    reference: float
    candidate: float
    higher_is_better: bool = True
    totals: Metric | None = None
    """Null where it is computed over all samples at once, and is no mean of batches."""

    def with_totals(self, totals: Metric) -> "Score":
        means = {"reference": totals.reference, "candidate": totals.candidate}
        return self.replace(**means, totals=totals)

    def loss_from(self, value: float) -> float:
        """How much worse than `value` the candidate is."""
        return round(value - self.candidate if self.higher_is_better else self.candidate - value, 7)

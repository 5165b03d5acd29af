"""What labels and the user's metrics say of both models."""

from typing import Annotated

from nsreport.report.schema.answers import BatchAnswers
from nsreport.report.schema.reasons import FigureKind
from nsreport.report.schema.records import (
    ADDED,
    EITHER,
    Count,
    Record,
    Total,
    Verified,
    close,
    in_batch_order,
)

MOST_FLIPS = 50


class Flip(Record):
    batch: int
    index: int
    label: int | str
    reference: int | str
    candidate: int | str


class MeasuredAccuracy(Record):
    labelled: Count = 0
    reference_correct: Annotated[int, ADDED, Verified()] = 0
    candidate_correct: Annotated[int, ADDED, Verified()] = 0
    flipped: Count = 0
    flips: Annotated[list[Flip], in_batch_order(MOST_FLIPS)] = []
    """The first 50."""
    output: str = ""
    right_to_wrong: Annotated[int | None, ADDED] = None
    wrong_to_right: Annotated[int | None, ADDED] = None
    batches: Annotated[list[BatchAnswers], in_batch_order()] = []
    """The candidate's predictions against the labels."""

    @property
    def reference(self) -> float:
        return self.reference_correct / max(self.labelled, 1)

    @property
    def candidate(self) -> float:
        return self.candidate_correct / max(self.labelled, 1)


class Accuracy(MeasuredAccuracy):
    mcnemar_p: float | None = None
    """The chance of so uneven a split of those two, if both models are equally good."""


class MeanSums(Record):
    """A metric's value on each batch times the batch's samples, summed."""

    reference_total: Total
    candidate_total: Total
    samples: Count


class Score(Record):
    """One figure of the user's metrics."""

    name: str
    reference: Annotated[float, Verified(close())]
    candidate: Annotated[float, Verified(close())]
    higher_is_better: Annotated[bool | None, EITHER] = True
    """Null where it is not declared and could not be measured. Then a move either way is a loss."""
    totals: MeanSums | None = None
    """Null where it is computed over all samples at once."""
    is_of_task: bool = False
    """Made from the answers' sums, as WER and mAP are, where the user gives no metric."""

    @property
    def kind(self) -> FigureKind:
        return "task" if self.is_of_task else "metric"

    def as_mean(self) -> "Score":
        """With the values that `totals` give."""
        if not (totals := self.totals):
            return self
        count = max(totals.samples, 1)
        return self.replace(
            reference=totals.reference_total / count, candidate=totals.candidate_total / count
        )

    def loss_from(self, value: float) -> float:
        """How much worse than `value` the candidate is."""
        fall = round(value - self.candidate, 7)
        return abs(fall) if self.higher_is_better is None else fall if self.higher_is_better else -fall

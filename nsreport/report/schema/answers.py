"""What people ship of an output, and how much of it agrees with the reference's."""

from typing import Annotated, Literal

from nsreport.report.schema.records import Count, Real, Record, Verified, each_value, in_batch_order

MOST_DIFFERENCES = 10
AnswerKind = Literal["class", "token", "decisions", "text", "detections", "neighbours"]


class BatchAnswers(Record):
    """`total` and `wrong` for each sample of a batch; one entry if the output has no sample axis."""

    batch: int
    total: list[int]
    wrong: list[int]


class LabelDifference(Record):
    batch: int
    index: int | None
    position: list[int]
    reference: str
    candidate: str


def _add_tallies(left: tuple[int, ...], right: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(map(sum, zip(left, right, strict=True)))


class AnswerSums(Record):
    """The agreement of every kind is 1 - `wrong` / `total`."""

    kind: AnswerKind
    count: Count = 0
    """How many answers the reference gave."""
    total: Count = 0
    """For an F1, the answers of both models."""
    wrong: Count = 0
    rows: Count = 0
    """For decisions, how often each was taken."""
    batches: Annotated[list[BatchAnswers], in_batch_order()] = []
    classes: Annotated[dict[str, tuple[int, int, int]], each_value(_add_tallies)] = {}
    """By the reference's answer: how often it is given, how often the candidate misses it, and in how many
    samples.
    """
    differences: Annotated[list[LabelDifference], in_batch_order(MOST_DIFFERENCES)] = []
    """For labels, the first few that differ."""


class Answers(Record):
    kind: AnswerKind
    count: Annotated[int, Verified()]
    """How many the reference gave."""
    agreement: Real
    """From 0 to 1. Null if neither model gave any."""
    constant_agreement: float = 0
    """What the best answer that ignores the input would reach."""

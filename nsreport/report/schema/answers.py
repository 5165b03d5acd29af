"""What people ship of an output, and how much of it agrees with the reference's."""

from typing import Annotated, Literal

from nsreport.report.schema.records import Count, Real, Record, Verified, each_value, first_by, in_batch_order

MOST_DIFFERENCES = 10
MOST_EXAMPLES = 5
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


class Answer(Record):
    """A run of words, a box or a neighbour."""

    text: str = ""
    """The words, or the box's class."""
    is_shared: bool
    """The other model gives it too."""
    score: float | None = None
    """A box's confidence, or a neighbour's cosine."""
    box: tuple[float, float, float, float] | None = None
    """Left, top, right and bottom, in the model's units. Those of transformers are parts of the image."""
    sample: str | None = None
    """A neighbour, as `BATCH:INDEX`."""


class Example(Record):
    """Both models' answers for one sample."""

    batch: int
    index: int
    total: int
    wrong: int
    reference: list[Answer]
    candidate: list[Answer]
    label: str | None = None

    @property
    def rank(self) -> tuple[int, ...]:
        return -self.wrong, self.total, self.batch, self.index


class Vectors(Record):
    """A batch's embeddings in base64, as rows of little-endian int16 that are scaled to fill its range."""

    batch: int
    samples: int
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
    """For decisions, how often each was taken. For neighbours, the samples that they are sought among."""
    batches: Annotated[list[BatchAnswers], in_batch_order()] = []
    classes: Annotated[dict[str, tuple[int, int, int]], each_value(_add_tallies)] = {}
    """By the reference's answer: how often it is given, how often the candidate misses it, and in how many
    samples.
    """
    differences: Annotated[list[LabelDifference], in_batch_order(MOST_DIFFERENCES)] = []
    """For labels, the first few that differ."""
    examples: Annotated[list[Example], first_by(lambda each: each.rank, MOST_EXAMPLES)] = []
    """For text, detections and neighbours, the samples with the most wrong answers."""
    labelled: Count = 0
    """The words of the inputs' own transcripts."""
    reference_errors: Count = 0
    candidate_errors: Count = 0
    """Against those transcripts, without case and punctuation."""
    ranked_boxes: Annotated[dict[str, tuple[int, ...]], each_value(_add_tallies)] = {}
    """By `BIN:CLASS`, where a higher bin is a higher score: the candidate's boxes, and how many of them find
    one of the reference's at each IoU from 0.5 to 0.95.
    """
    vectors: Annotated[list[Vectors], in_batch_order()] = []
    """Kept only until all `vector_batches` are together, since neighbours are sought across shards."""
    vector_batches: int = 0


class Answers(Record):
    kind: AnswerKind
    count: Annotated[int, Verified()]
    """How many the reference gave."""
    agreement: Real
    """From 0 to 1. Null if neither model gave any."""
    constant_agreement: float = 0
    """What the best answer that ignores the input would reach."""

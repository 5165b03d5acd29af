"""An output: how it was read, its sums and its figures."""

from typing import Annotated, Literal

from nsreport.config.values import Role as Role
from nsreport.report.schema.answers import Answers, AnswerSums
from nsreport.report.schema.kl_bins import add_bins
from nsreport.report.schema.language import Perplexity, TokenSums
from nsreport.report.schema.records import (
    LARGEST,
    SMALLEST,
    Count,
    Decibels,
    Interval,
    Merged,
    Real,
    Record,
    Sums,
    Total,
    by_key,
    each_place,
    in_batch_order,
)

LeftOutKind = Literal["offset", "padding", "masked", "fraction", "numbers"]


class BatchSums(Record):
    """The gated figure's sums for each sample of a batch; one entry if the output has no sample axis."""

    batch: int
    signal: list[float]
    error: list[float]
    per_sample: bool = True
    count: list[int] = []
    fourth: list[float] = []
    non_finite: list[int] = []
    """The entries in which the candidate has an inf or a NaN."""


class AxisSums(Record):
    """The gated figure's sums for each run of `stride` slices along an axis."""

    axis: int
    stride: int
    """0 where the slices are pooled by the size of their values, and not by their place."""
    count: Annotated[list[int], each_place()]
    signal: Annotated[list[float], each_place()]
    error: Annotated[list[float], each_place()]
    fourth: Annotated[list[float], each_place()]
    """Of the reference's fourth powers, which tell whether a few values carry the signal."""


class Variation(Record):
    """Of each sample's sketch minus the first sample's. A sketch keeps distances, in a few hundred values."""

    count: Count = 0
    sum: Annotated[list[float], each_place()] = []
    squares: Total = 0


class OutputSums(Record):
    raw: Sums = Sums()
    centred: Sums | None = None
    candidate_energy: Total = 0
    max_error: Annotated[float, LARGEST] = 0
    rows: Count = 0
    """Predictions: one for each row of classes, or with `multilabel` for each value."""
    answers: AnswerSums | None = None
    variation: Variation | None = None
    kl: Total = 0
    kl_bins: Annotated[list[tuple[int, int]], Merged(add_bins)] = []
    """Pairs of a bin and its number of rows. Bin i holds the rows whose KL is from 2 ** (i / 16)."""
    max_kl: Annotated[float, LARGEST] = 0
    tokens: TokenSums | None = None
    """Set for a causal language model's logits."""
    batches: Annotated[list[BatchSums], in_batch_order()] = []
    axes: Annotated[list[AxisSums], by_key(lambda each: each.axis)] = []
    worst_cosine: Annotated[float | None, SMALLEST] = None
    padding: Sums | None = None
    masked: Sums | None = None
    fraction: Sums | None = None
    """Where floats are read as labels, the error that rounding them hides."""
    unlike_batches: Count = 0
    """Those in which the two models' shapes differ."""

    @property
    def gated(self) -> Sums:
        return self.centred or self.raw


class Mask(Record):
    """The argument that marks an output's padded positions."""

    argument: str
    zero_keeps: bool = False
    guessed: bool = False


class Reading(Record):
    """What an output is taken to mean, and on whose word."""

    role: Role = "values"
    source: Literal["declared", "model", "values", "name", "default"] = "default"
    guessed: bool = False
    axis: int = -1
    """Of the classes."""
    threshold: float = 0
    """A single column, or a `multilabel` value, says yes above this."""
    mask: Mask | None = None
    is_gated: bool = True
    """False for a hidden state, where the model's class says which outputs are its answers."""


class Part(Record):
    """Slices of an output that are of a size of their own, and so are judged apart."""

    name: str
    sqnr_db: float
    chance_db: float
    """How far chance alone can move the figure of so few values."""
    is_of_samples: bool = False
    level_db: float = 0
    """The size of its values, against that of the whole output's."""


class LeftOut(Record):
    """What the reading leaves out of the gated figure. If it is a guess, this can be an error."""

    kind: LeftOutKind
    sqnr_db: float | None
    count: int
    guessed: bool


class MeasuredOutput(Record):
    name: str
    reading: Reading = Reading()
    shape: list[int] = []
    in_blame: bool = True
    file_name: str | None = None
    """What the candidate's file calls it, where the outputs were paired by position."""
    randomness_db: float | None = None
    """The reference against itself on the first batch, where it draws noise that the candidate does not
    share.
    """
    sums: OutputSums = OutputSums()

    @property
    def is_labels(self) -> bool:
        return self.reading.role == "labels"

    @property
    def is_centred(self) -> bool:
        return self.reading.role == "logits"


class Output(MeasuredOutput):
    sqnr_db: Decibels
    centred_sqnr_db: Decibels = None
    varying_sqnr_db: Decibels = None
    """The error against what varies between samples. Null under 8 samples, and for known answers."""
    answers: Answers | None = None
    top1_agreement: Real = None
    kl: Real = None
    kl_percentiles: dict[str, float] = {}
    """By `50`, `90`, `99` and `100`. The last is exact, and the others are within about 2%."""
    perplexity: Perplexity | None = None
    cosine: Real = None
    max_error: Real = None
    interval: Interval | None = None
    """Of the gated figure."""
    disagreement: Real = None
    """The share of labels that differ, or of `multilabel` decisions that flip."""
    worst_cosine: float | None = None
    """Of any one sample."""
    parts: list[Part] = []
    left_out: list[LeftOut] = []

    @property
    def gated_db(self) -> float | None:
        return self.centred_sqnr_db if self.is_centred else self.sqnr_db

    @property
    def agreement(self) -> float | None:
        return self.answers.agreement if self.answers else None

    @property
    def has_sqnr(self) -> bool:
        """False for labels, for shapes that vary between the models, and for an output that is empty."""
        raw = self.sums.raw
        is_empty = self.sqnr_db is None and not (raw.count or raw.incomparable or raw.non_finite)
        return not self.is_labels and not self.sums.unlike_batches and not is_empty


class SkippedOutput(Record):
    """A leaf of the result that is not judged. `missing` and `extra` are of the candidate."""

    name: str
    why: Literal["cache", "loss", "ignored", "unreadable", "missing", "dropped", "extra", "inner"]
    detail: str = ""


class Sample(Record):
    """Batches and indices count from 0."""

    batch: int
    index: int
    output: str
    sqnr_db: float | None
    """Null where the candidate gives an inf or a NaN."""

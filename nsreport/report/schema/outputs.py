"""An output: how it was read, its sums and its figures."""

from typing import Literal

from nsreport.report.schema.language import Perplexity, TokenSums
from nsreport.report.schema.records import Interval, Record, Sums

MOST_DIFFERENCES = 10
Role = Literal["values", "logits", "multilabel", "probabilities", "labels"]
LeftOutKind = Literal["offset", "padding", "masked", "fraction", "numbers"]


class BatchSums(Record):
    """The gated figure's sums for each sample of a batch; one entry if the output has no sample axis."""

    batch: int
    signal: list[float]
    """For labels, their number; and `error` is the number that differ."""
    error: list[float]
    per_sample: bool = True
    count: list[int] = []
    fourth: list[float] = []


class AxisSums(Record):
    """The gated figure's sums for each run of `stride` slices along an axis."""

    axis: int
    stride: int
    """0 where the slices are pooled by the size of their values, and not by their place."""
    count: list[int]
    signal: list[float]
    error: list[float]
    fourth: list[float]
    """Of the reference's fourth powers, which tell whether a few values carry the signal."""


class LabelDifference(Record):
    batch: int
    index: int | None
    position: list[int]
    reference: str
    candidate: str


class LabelSums(Record):
    count: int = 0
    differing: int = 0
    uncommon: int = 0
    """The reference's labels other than its commonest: what a constant answer would get wrong."""
    first: list[LabelDifference] = []


class OutputSums(Record):
    raw: Sums = Sums()
    centred: Sums | None = None
    candidate_energy: float = 0
    max_error: float = 0
    rows: int = 0
    """Predictions: one for each row of classes, or with `multilabel` for each value."""
    agreeing_rows: int = 0
    kl: float = 0
    kl_bins: list[tuple[int, int]] = []
    """Pairs of a bin and its number of rows. Bin i holds the rows whose KL is from 2 ** (i / 16)."""
    max_kl: float = 0
    tokens: TokenSums | None = None
    """Set for a causal language model's logits."""
    batches: list[BatchSums] = []
    axes: list[AxisSums] = []
    worst_cosine: float | None = None
    labels: LabelSums | None = None
    padding: Sums | None = None
    masked: Sums | None = None
    fraction: Sums | None = None
    """Where floats are read as labels, the error that rounding them hides."""
    unlike_batches: int = 0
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


class Part(Record):
    """Slices of an output that are of a size of their own, and so are judged apart."""

    name: str
    sqnr_db: float
    chance_db: float
    """How far chance alone can move the figure of so few values."""


class LeftOut(Record):
    """What the reading leaves out of the gated figure. If it is a guess, this can warn."""

    kind: LeftOutKind
    sqnr_db: float | None
    count: int
    guessed: bool


class MeasuredOutput(Record):
    name: str
    logits: bool = False
    reading: Reading | None = None
    shape: list[int] = []
    in_blame: bool = True
    sums: OutputSums = OutputSums()


class Output(MeasuredOutput):
    sqnr_db: float | None
    centred_sqnr_db: float | None = None
    top1_agreement: float | None = None
    kl: float | None = None
    kl_percentiles: dict[str, float] = {}
    """By `50`, `90`, `99` and `100`. The last is exact, and the others are within about 2%."""
    perplexity: Perplexity | None = None
    cosine: float | None = None
    max_error: float | None = None
    interval: Interval | None = None
    """Of the gated figure."""
    disagreement: float | None = None
    """The share of labels that differ, or of `multilabel` decisions that flip."""
    worst_cosine: float | None = None
    """Of any one sample."""
    parts: list[Part] = []
    left_out: list[LeftOut] = []

    @property
    def gated_db(self) -> float | None:
        is_centred = self.logits or self.centred_sqnr_db is not None
        return self.centred_sqnr_db if is_centred else self.sqnr_db

    @property
    def has_sqnr(self) -> bool:
        """False for labels, for shapes that vary between the models, and for an output that is empty."""
        raw = self.sums.raw
        is_empty = self.sqnr_db is None and not (raw.count or raw.incomparable or raw.non_finite)
        return self.sums.labels is None and not self.sums.unlike_batches and not is_empty


class SkippedOutput(Record):
    """A leaf of the result that is not judged. `missing` and `extra` are of the candidate."""

    name: str
    why: Literal["cache", "loss", "ignored", "unreadable", "missing", "extra"]
    detail: str = ""


class Sample(Record):
    """Batches and indices count from 0."""

    batch: int
    index: int
    output: str
    sqnr_db: float

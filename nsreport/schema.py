"""The shape of report.json, the single source of every rendering.

Strings are plain text in which `backticks` mark names. They are never Markdown or HTML.
"""

from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, JsonValue, model_validator

FORMAT = 1
MOST_FLIPS = 50
MOST_DIFFERENCES = 10
EXIT_CODES = {"pass": 0, "warn": 0, "fail": 1, "error": 2}

Verdict = Literal["pass", "warn", "fail", "error"]
Cause = Literal[
    "uncalibrated",
    "clipping",
    "wide-range",
    "per-tensor-weights",
    "shared-scale",
    "weights-differ",
    "left-float",
    "non-finite",
    "saturation",
    "batch-dependent",
    "unsupported-on-backend",
]
Flow = Literal["float", "cast", "eager", "dynamic", "fx", "qat", "pt2e", "torchao", "torchscript", "custom"]
Granularity = Literal["per-tensor", "per-channel", "per-group", "per-token", "cast", "unknown"]
ReasonCode = Literal[
    "not-measured",
    "base-failed",
    "below-minimum",
    "dropped",
    "non-finite",
    "less-quantized",
    "metric",
    "accepted",
    "reference-changed",
    "gate-changed",
    "no-gate",
    "partial",
    "not-judged",
    "left-out",
    "shows-nothing",
    "outputs-changed",
    "limit-not-applied",
]
Role = Literal["values", "logits", "multilabel", "probabilities", "labels"]
LeftOutKind = Literal["offset", "padding", "masked", "fraction", "numbers"]


class Record(BaseModel):
    model_config = ConfigDict(
        frozen=True, allow_inf_nan=False, defer_build=True, use_attribute_docstrings=True
    )


class Sums(Record):
    """What an SQNR is made from. The sums of two sets of batches add."""

    signal: float = 0
    error: float = 0
    count: int = 0
    non_finite: int = 0
    """Values that are inf or NaN in the candidate and finite in the reference."""
    incomparable: int = 0
    """Batches that could not be compared: another shape or routing, or NaN in the reference."""


class Interval(Record):
    """A 95% bootstrap interval over samples."""

    low: float
    high: float


class Source(Record):
    file: str
    """Relative to the working directory if `in_project`, else to the folder it was imported from."""
    line: int
    in_project: bool = False


class Quantization(Record):
    """How one tensor is stored."""

    dtype: str
    granularity: Granularity
    bits: int | None = None
    """For weights, the bits that the stored integers really span."""
    symmetric: bool | None = None
    dynamic: bool = False
    group_size: int | None = None
    scale: float | None = None
    """The largest, where there are several. Null if it is chosen at run time."""
    zero_point: int | None = None
    low: float | None = None
    """With `high`, the real values that a per-tensor scale can hold."""
    high: float | None = None


class Settings(Record):
    """A layer's quantization in the candidate. Null is plain float."""

    input: Quantization | None = None
    """Set where the layer quantizes its own input, not where it receives a quantized one."""
    weight: Quantization | None = None
    output: Quantization | None = None


class Weight(Record):
    name: str
    sqnr_db: float | None
    worst_channel_sqnr_db: float | None
    shape: list[int] = []
    channel_sqnr_db: list[float] = []
    """By output channel. Past 64 channels, the worst of each of 64 runs of neighbours."""
    starved_channels: int | None = None
    """Channels to which one shared scale leaves under a sixteenth of the levels."""
    per_channel_worst_sqnr_db: float | None = None
    """What the worst channel would reach with a scale of its own."""
    beyond_rounding: float | None = None
    """The part of the error that rounding and clipping cannot explain; null if the step is unknown."""


class LayerInput(Record):
    argument: str
    index_of_arg: int = 0
    index_within_arg: int = 0
    producer: str | None = None
    sqnr_db: float | None = None
    sums: Sums = Sums()


class Histogram(Record):
    """Bin i counts values from (first + i) * 2**exponent up to the next edge."""

    exponent: int
    first: int
    counts: list[int]


class GridEvidence(Record):
    """How a tensor's float values sit on its integer grid."""

    signal: float = 0
    rounding_error: float = 0
    clipping_error: float = 0
    fitted_error: float = 0
    """The rounding error that a range fitted to these values would leave."""
    values: int = 0
    clipped_values: int = 0
    levels: float = 0
    """Summed over `batches`: the levels that 99% of the non-zero values span."""
    available_levels: int = 0
    batches: int = 0


class Sampled(Record):
    """What is gathered on the blame's batches only."""

    local_signal: float = 0
    local_error: float = 0
    blamed_error: float = 0
    """The part of `Blame.error` that this layer made."""
    kernel_error: float = 0
    """The kernel's result against exact arithmetic on the same operands."""
    input: GridEvidence | None = None
    output: GridEvidence | None = None
    histogram: Histogram | None = None
    """The reference layer's output, computed from the candidate's inputs."""


class Layer(Record):
    name: str
    kind: str
    quantized: bool
    cumulative_sqnr_db: float | None
    local_sqnr_db: float | None
    share: float | None = None
    """Of the outputs' error, with that of the layers that inherit this layer's scale."""
    own_share: float | None = None
    """The same, before inherited scales are charged to their owner."""
    weights: list[Weight] = []
    inputs: list[LayerInput] = []
    settings: Settings = Settings()
    scope: str = ""
    module_class: str = ""
    source: Source | None = None
    shape: list[int] = []
    ops: list[str] = []
    """The names of the reference's ops that the layer fuses."""
    candidate_ops: list[str] = []
    """The functions that the candidate calls for them."""
    paired_by: Literal["scope", "dataflow", "position", "identity"] = "scope"
    scale_owner: str | None = None
    """The layer whose scale this one inherits."""
    fixed_range: bool = False
    """The backend fixes the output's range, so calibration cannot change it."""
    float_island: bool = False
    """Runs in float between two statically quantized layers."""
    unsupported: str | None = None
    """Why the backend's rules keep this layer in float or refuse its settings."""
    weight_count: int = 0
    """Zero where an earlier call of the same module has counted them."""
    reference_weight_bytes: int = 0
    weight_bytes: int = 0
    cumulative: Sums = Sums()
    local: Sums = Sums()
    sampled: Sampled | None = None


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


class Output(Record):
    name: str
    sqnr_db: float | None
    logits: bool = False
    centred_sqnr_db: float | None = None
    top1_agreement: float | None = None
    kl: float | None = None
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
    reading: Reading | None = None
    shape: list[int] = []
    in_blame: bool = True
    sums: OutputSums = OutputSums()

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


class Flip(Record):
    batch: int
    index: int
    label: int | str
    reference: int | str
    candidate: int | str


class Accuracy(Record):
    labelled: int
    reference_correct: int
    candidate_correct: int
    flipped: int
    flips: list[Flip] = []
    """The first 50."""
    output: str = ""
    right_to_wrong: int | None = None
    wrong_to_right: int | None = None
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
        return self.model_copy(update={**means, "totals": totals})

    def loss_from(self, value: float) -> float:
        """How much worse than `value` the candidate is."""
        return round(value - self.candidate if self.higher_is_better else self.candidate - value, 7)


class Unmatched(Record):
    name: str
    side: Literal["reference", "candidate"]
    reason: str
    weight_count: int = 0
    weight_bytes: int = 0


class Finding(Record):
    cause: Cause
    layers: list[str]
    evidence: str = ""
    variant: str = ""
    """Which advice fits, where a cause has several."""
    explains: float | None = None
    """An estimate of the share of the outputs' error."""
    new: bool = False


class Coverage(Record):
    """Counts of the reference's layers and of its weights' elements."""

    layers: int = 0
    compared_layers: int = 0
    quantized_layers: int = 0
    weights: int = 0
    compared_weights: int = 0
    quantized_weights: int = 0
    narrow_weights: int = 0
    """Those stored in 8 bits or fewer."""
    reference_weight_bytes: int = 0
    weight_bytes: int = 0


class Blame(Record):
    method: Literal["gradient", "local-error"]
    """With `local-error` there are no shares, and `reason` says why."""
    reason: str = ""
    batches: list[int] = []
    samples: int = 0
    steps: int = 0
    signal: float = 0
    error: float = 0
    unexplained: float | None = None
    """One minus the sum of the shares."""


class BatchDependence(Record):
    """Relative error, summed over the same samples, inside their batch and alone."""

    samples: int
    together: float
    alone: float


class ReferenceOp(Record):
    name: str
    kind: str
    shape: list[int]
    digest: str = ""
    """Of its weights."""


class Fingerprint(Record):
    """SHA-256 of the tensors that a model read, and of its quantization settings."""

    weights: str = ""
    settings: str = ""


class Measurement(Record):
    samples: int
    outputs: list[Output]
    layers: list[Layer]
    unmatched: list[Unmatched] = []
    findings: list[Finding] = []
    batches: int = 0
    flow: Flow = "custom"
    coverage: Coverage = Coverage()
    blame: Blame | None = None
    worst_samples: list[Sample] = []
    accuracy: Accuracy | None = None
    metric: Metric | None = None
    """The first of `metrics`."""
    metrics: list[Score] = []
    skipped_outputs: list[SkippedOutput] = []
    sample_names: dict[str, str] = {}
    """By `BATCH:INDEX`, the text or file name of each sample that the report names."""
    keeps_state: bool = False
    is_own_reference: bool = False
    """The reference and the candidate are one object."""
    batch_dependence: BatchDependence | None = None
    missed_fusions: list[list[str]] = []
    """Runs of layers that the backend could fuse and the candidate does not."""
    notes: list[str] = []
    """What was done to the models to measure them, or left out."""
    doubts: list[str] = []
    """Reasons to distrust some of the layers' figures."""
    reference_ops: list[ReferenceOp] = []
    reference_fingerprint: Fingerprint = Fingerprint()
    fingerprint: Fingerprint = Fingerprint()

    @model_validator(mode="before")
    @classmethod
    def _list_a_lone_metric(cls, fields: Any) -> Any:
        """A report may have been stored with `metric` alone."""
        if not isinstance(fields, dict) or "metrics" in fields or not fields.get("metric"):
            return fields
        totals = Metric.model_validate(fields["metric"])
        return {**fields, "metrics": [Score(name=totals.name, reference=0, candidate=0).with_totals(totals)]}

    @property
    def worst_output(self) -> Output | None:
        """Of those that an SQNR gates, the lowest; one whose figure cannot be told is worse than any."""
        gated = (output for output in self.outputs if output.has_sqnr)
        return min(gated, key=lambda o: -999 if o.gated_db is None else o.gated_db, default=None)


class SettingChange(Record):
    """Reads as "weights: per-channel to per-tensor"."""

    what: str
    before: str
    after: str


class LayerChange(Record):
    name: str
    status: Literal["added", "removed", "renamed", "changed"]
    previous_name: str | None = None
    settings: list[SettingChange] = []
    local_drop_db: float | None = None
    growth: float | None = None
    """This layer's part of the growth in the outputs' error."""


class Drop(Record):
    """An output, a part of it, or what its reading leaves out, against the previous model's."""

    output: str
    kind: Literal["whole", "part", "labels"] | LeftOutKind
    part: str = ""
    before: float
    """In dB; for labels, the share that disagree."""
    after: float
    drop_db: float
    beyond_chance: bool = True
    p_value: float | None = None
    """For labels, of the paired sign test."""
    is_unclear: bool = False
    """It is large, and there are too few samples to tell it from chance."""


class Change(Record):
    drop_db: float | None
    """Of the output that dropped most."""
    culprits: list[str] = []
    """Each has a row in `layers`."""
    output: str | None = None
    interval: Interval | None = None
    layers: list[LayerChange] = []
    """Only those that changed."""
    ranked_by: Literal["share", "local-error"] | None = None
    notes: list[str] = []
    drops: list[Drop] = []
    """Each output's own, and the others that are large."""
    leading: Drop | None = None
    """The one that gives `drop_db`."""
    previous_outputs: dict[str, str] = {}
    """For each output that was there before, the name that it had."""


class Repair(Record):
    """Layers to keep in float. `measured_db` is set only if the user's factory rebuilt the model so."""

    keep_float: list[str]
    before_db: float
    estimated_db: float | None = None
    measured_db: float | None = None
    added_bytes: int = 0
    note: str = ""


class Machine(Record):
    cpu: str = ""
    instruction_set: str = ""
    """What the kernels were allowed to use."""
    threads: int = 0
    python: str = ""
    packages: dict[str, str] = {}


class Run(Record):
    backend: str
    current: Measurement | None
    """Null only with `error`."""
    previous: Measurement | None = None
    change: Change | None = None
    verdict: Verdict = "error"
    error: str | None = None
    base_error: str | None = None
    """Why the base commit, which has the specs, could not be built."""
    reference_drift: Sums | None = None
    """The head's reference against the base's, on their outputs."""
    repair: Repair | None = None
    machine: Machine = Machine()


class Reason(Record):
    code: ReasonCode
    verdict: Verdict
    text: str
    backend: str | None = None

    @classmethod
    def of(cls, code: ReasonCode, verdict: Verdict, text: str) -> "Reason":
        return cls(code=code, verdict=verdict, text=text)


class Base(Record):
    ref: str
    commit: str = ""
    missing: str | None = None
    """Why there is no previous model, where the base has no such spec yet."""
    gate_changes: list[SettingChange] = []
    changed_dependency_files: list[str] = []


class Inputs(Record):
    """All the inputs, also in a shard."""

    sha256: str = ""
    batches: int = 0
    samples: int = 0
    notes: list[str] = []
    """What was assumed in reading them."""


class Report(Record):
    """The result of a comparison."""

    format: Literal[1] = 1
    verdict: Verdict
    runs: list[Run]
    name: str = "nsreport"
    reasons: list[Reason] = []
    """Why the verdict is not `pass`, worst first."""
    error: str | None = None
    """What stopped the run before any backend was measured."""
    options: dict[str, JsonValue] = {}
    """By their keys in the configuration file."""
    command: list[str] = []
    """The words of a command that makes this report again; empty for live models."""
    commit: str | None = None
    dirty: bool = False
    base: Base | None = None
    inputs: Inputs = Inputs()
    notes: list[str] = []
    team_notes: str | None = None
    """The Markdown of `--notes`: the one string that is not plain text."""

    def save(self, folder: str | Path) -> None:
        """Writes report.json, report.md, comment.md and report.html."""
        from nsreport.rendering import write_reports

        write_reports(self, Path(folder))

    def _repr_html_(self) -> str:
        from nsreport.rendering.page import notebook_frame

        return notebook_frame(self)

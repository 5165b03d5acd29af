"""One candidate against its reference."""

from collections.abc import Sequence
from typing import Any, Literal

from pydantic import model_validator

from nsreport.report.schema.language import Generation
from nsreport.report.schema.latency import Latency
from nsreport.report.schema.layers import (
    Layer,
    MeasuredLayer,
    Unmatched,
)
from nsreport.report.schema.outputs import (
    MeasuredOutput,
    Output,
    Sample,
    SkippedOutput,
)
from nsreport.report.schema.recipes import MeasuredRecipe, Recipe
from nsreport.report.schema.records import Record, Sums
from nsreport.report.schema.sampling import Sampling
from nsreport.report.schema.scores import Accuracy, MeasuredAccuracy, Metric, Score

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
    "bias-overflow",
    "bias-differs",
    "scale-floor",
    "reused-observer",
    "constants-differ",
]
Flow = Literal[
    "float",
    "cast",
    "eager",
    "dynamic",
    "fx",
    "qat",
    "pt2e",
    "torchao",
    "torchscript",
    "custom",
    "torchao-qat",
    "quanto",
    "bitsandbytes",
    "hqq",
    "compressed-tensors",
    "brevitas",
    "gguf",
    "onnx-static",
    "onnx-dynamic",
    "onnx-blocks",
    "onnx-float16",
]

# In such a report, the doubts that arose while the models ran start with these words.
_OBSERVED = ("The reference", "The candidate", "The baseline", "A plain call")


class Finding(Record):
    cause: Cause
    layers: list[str]
    evidence: str = ""
    variant: str = ""
    """Which advice fits, where a cause has several."""
    explains: float | None = None
    """An estimate of the share of the outputs' error."""
    new: bool = False
    setting: float | None = None
    """A value for the advice to set: for `bias-overflow`, a floor for the weights' scales."""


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
    """Of the candidate: packed bits and scales, and a tied weight once."""
    held_bytes: int | None = None
    """What the candidate really holds for them, which is more where it does not pack its integers."""


class MeasuredBlame(Record):
    method: Literal["gradient", "local-error"]
    """With `local-error` there are no shares, and `reason` says why."""
    reason: str = ""
    batches: list[int] = []
    samples: int = 0
    steps: int = 0
    draws: int = 0
    """Random vectors times samples, behind each harm. Without any there are no harms."""
    signal: float = 0
    error: float = 0


class Blame(MeasuredBlame):
    unexplained: float | None = None
    """One minus the sum of the shares."""


class BatchDependence(Record):
    """The error of the same samples, inside their batches and run one at a time."""

    samples: int
    together: float
    alone: float
    ruined_samples: int = 0
    """Those that lose two bits or more to their batch."""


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


class MeasuredTwin(Record):
    """The model whose layers were watched, where another one ships and is gated."""

    outputs: Sequence[MeasuredOutput]
    """Against the reference."""
    gaps: dict[str, Sums]
    """By output: what ships, against the twin."""


class Twin(MeasuredTwin):
    outputs: list[Output]


class Measured(Record):
    """One candidate against its reference, as sums. Shards of it add up, and all figures are made from it."""

    samples: int
    outputs: Sequence[MeasuredOutput]
    layers: Sequence[MeasuredLayer]
    unmatched: list[Unmatched] = []
    batches: int = 0
    flow: Flow = "custom"
    sampling: Sampling | None = None
    """Null without layers, and in a stored report whose local figures cover every batch."""
    blame: MeasuredBlame | None = None
    accuracy: MeasuredAccuracy | None = None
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
    reference_ops: list[ReferenceOp] = []
    reference_fingerprint: Fingerprint = Fingerprint()
    fingerprint: Fingerprint = Fingerprint()
    observed_doubts: list[str] = []
    """Those of `doubts` that arose while the models ran."""
    why_no_layers: str | None = None
    """Set where the candidate was measured on its outputs alone."""
    generations: list[Generation] = []
    latency: Latency | None = None
    recipes: Sequence[MeasuredRecipe] = []
    failures: list[str] = []
    """What was asked for beside the figures, and could not be done."""
    twin: MeasuredTwin | None = None


class Measurement(Measured):
    """With the figures and findings that judging makes of the sums."""

    outputs: list[Output]
    layers: list[Layer]
    recipes: list[Recipe] = []
    findings: list[Finding] = []
    coverage: Coverage = Coverage()
    blame: Blame | None = None
    worst_samples: list[Sample] = []
    accuracy: Accuracy | None = None
    metric: Metric | None = None
    """The first of `metrics`."""
    twin: Twin | None = None
    runtime_gap_db: float | None = None
    """The SQNR of what ships against its twin, on the output where it is lowest."""
    doubts: list[str] = []
    """Reasons to distrust some of the layers' figures."""

    @model_validator(mode="before")
    @classmethod
    def _complete(cls, fields: Any) -> Any:
        """A report may have been stored without `metrics` and `observed_doubts`."""
        if not isinstance(fields, dict):
            return fields
        added: dict[str, object] = {}
        if "metrics" not in fields and fields.get("metric"):
            totals = Metric.model_validate(fields["metric"])
            added["metrics"] = [Score(name=totals.name, reference=0, candidate=0).with_totals(totals)]
        if "observed_doubts" not in fields and isinstance(fields.get("doubts"), list):
            added["observed_doubts"] = [d for d in fields["doubts"] if str(d).startswith(_OBSERVED)]
        return fields | added

    @property
    def worst_output(self) -> Output | None:
        """Of those that an SQNR gates, the lowest; one whose figure cannot be told is worse than any."""
        gated = (output for output in self.outputs if output.has_sqnr)
        return min(gated, key=lambda o: -999 if o.gated_db is None else o.gated_db, default=None)

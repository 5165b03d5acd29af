"""One candidate against its reference."""

from collections.abc import Sequence
from typing import Annotated, Literal

from nsreport.report.schema.language import Generation
from nsreport.report.schema.layers import Layer, MeasuredLayer, Unmatched
from nsreport.report.schema.outputs import MeasuredOutput, Output, Sample, SkippedOutput
from nsreport.report.schema.recipes import Latency, MeasuredRecipe, Recipe
from nsreport.report.schema.records import (
    ADDED,
    BY_NAME,
    EITHER,
    LARGEST,
    UNION,
    Count,
    Decibels,
    Merged,
    Record,
    Sums,
    Total,
    Verified,
    add,
    by_key,
    each_value,
    first_by,
    in_batch_order,
)
from nsreport.report.schema.scores import Accuracy, MeasuredAccuracy, Score

DECODED = "decoded_logits"
"""The output of a candidate that reads its own cache back."""
# The cache then makes more of the error than all the layers together.
_DOUBLES_DB = 3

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
    "weight-rounding",
    "input-rounding",
    "output-rounding",
    "export-differs",
    "runtime-differs",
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
    "openvino-static",
    "openvino-weights",
    "openvino-float16",
]


class BatchWeight(Record):
    """What a batch's sums were multiplied by, in the local figures and in the blame."""

    batch: int
    local: float = 1
    blame: float = 1


class Sampling(Record):
    batches: Annotated[list[int], first_by(int)] = []
    """Those that the local pass took. `Blame.batches` are among them."""
    added: Annotated[list[int], first_by(int)] = []
    """Those that were run again after the first phase, for their error or for layers that few batches run."""
    is_by_error: bool = False
    """The batches were chosen for their error, and the cumulative figures cover only them."""
    weights: Annotated[list[BatchWeight], in_batch_order()] = []
    """A batch that is not listed has the weight 1."""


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
    method: Annotated[Literal["gradient", "local-error"], Merged(lambda a, b: b if a == "gradient" else a)]
    """With `local-error` there are no shares, and `reason` says why."""
    reason: Annotated[str, EITHER] = ""
    batches: Annotated[list[int], ADDED] = []
    samples: Count = 0
    steps: Annotated[int, LARGEST] = 0
    draws: Count = 0
    """Random vectors times samples, behind each estimated harm."""
    signal: Total = 0
    error: Total = 0


class Blame(MeasuredBlame):
    unexplained: float | None = None
    """One minus the sum of the shares."""


class BatchDependence(Record):
    """The error of the same samples, inside their batches and run one at a time."""

    samples: Count
    together: Total
    alone: Total
    ruined_samples: Count = 0
    """Those that lose two bits or more to their batch."""


class Optimiser(Record):
    """The outputs' error on one batch, with a runtime's optimiser on and off."""

    signal: Total
    on: Total
    off: Total


class ReferenceOp(Record):
    name: str
    kind: str
    shape: list[int]
    digest: str = ""
    """Of its weights."""


class Fingerprint(Record):
    """Hashes of the tensors that a model read, and of its quantization settings."""

    weights: str = ""
    settings: str = ""


class MeasuredTwin(Record):
    """The model whose layers were watched, where another one ships and is gated."""

    outputs: Annotated[Sequence[MeasuredOutput], BY_NAME]
    """Against the reference."""
    gaps: Annotated[dict[str, Sums], each_value(add)]
    """By output: what ships, against the twin."""


class Twin(MeasuredTwin):
    outputs: list[Output]


class Measured(Record):
    """One candidate against its reference, as sums. Shards of it add up, and all figures are made from it."""

    samples: Annotated[int, ADDED, Verified()]
    outputs: Annotated[Sequence[MeasuredOutput], BY_NAME]
    layers: Annotated[Sequence[MeasuredLayer], BY_NAME]
    unmatched: Annotated[list[Unmatched], by_key(lambda each: (each.name, each.side))] = []
    batches: Count = 0
    flow: Flow = "custom"
    is_explained: bool = True
    """If not, the layers have their settings, weights and sizes, and no figures of their values."""
    sampling: Sampling | None = None
    """Null without layers, and in a stored report whose local figures cover every batch."""
    blame: MeasuredBlame | None = None
    accuracy: MeasuredAccuracy | None = None
    has_unfit_labels: Annotated[bool, EITHER] = False
    """Some batch's labels are not one class for each prediction, so there is no accuracy."""
    metrics: Annotated[list[Score], BY_NAME] = []
    skipped_outputs: Annotated[list[SkippedOutput], BY_NAME] = []
    sample_names: Annotated[dict[str, str], each_value(max)] = {}
    """By `BATCH:INDEX`, the text or file name of each sample that the report names."""
    keeps_state: Annotated[bool, EITHER] = False
    is_own_reference: bool = False
    """The reference and the candidate are one object."""
    batch_dependence: BatchDependence | None = None
    optimiser: Optimiser | None = None
    missed_fusions: list[list[str]] = []
    """Runs of layers that the backend could fuse and the candidate does not."""
    notes: Annotated[list[str], UNION] = []
    """What was done to the models to measure them, or left out."""
    reference_ops: list[ReferenceOp] = []
    reference_fingerprint: Fingerprint = Fingerprint()
    fingerprint: Fingerprint = Fingerprint()
    observed_doubts: Annotated[list[str], UNION] = []
    """Those of `doubts` that arose while the models ran."""
    why_no_layers: str | None = None
    """Set where the candidate was measured on its outputs alone."""
    generations: list[Generation] = []
    latency: Latency | None = None
    recipes: Annotated[Sequence[MeasuredRecipe], BY_NAME] = []
    failures: Annotated[list[str], UNION] = []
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
    twin: Twin | None = None
    runtime_gap_db: Decibels = None
    """The SQNR of what ships against its twin, on the output where it is lowest."""
    doubts: list[str] = []
    """Reasons to distrust some of the layers' figures."""

    @property
    def gated_outputs(self) -> list[Output]:
        return [output for output in self.outputs if output.reading.is_gated]

    @property
    def suffers_from_cache(self) -> bool:
        figures = {output.name: output.gated_db or 0 for output in self.gated_outputs}
        return DECODED in figures and figures[DECODED] < figures.get("logits", 0) - _DOUBLES_DB

    @property
    def worst_output(self) -> Output | None:
        """Of those that an SQNR gates, the lowest; one whose figure cannot be told is worse than any."""
        gated = (output for output in self.gated_outputs if output.has_sqnr)
        return min(gated, key=lambda o: -999 if o.gated_db is None else o.gated_db, default=None)

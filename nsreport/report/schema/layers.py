"""A pair of layers: its settings, its weights and its sums."""

from collections.abc import Sequence
from typing import Annotated, Literal

from nsreport.report.schema.clues import LayerEvidence, WeightEvidence
from nsreport.report.schema.records import (
    ADDED,
    LARGEST,
    Count,
    Decibels,
    Merged,
    Record,
    Sums,
    Total,
    Verified,
    add,
    close,
    close_db,
    each_place,
)

HISTOGRAM_BINS = 64
Granularity = Literal["per-tensor", "per-channel", "per-group", "per-token", "cast", "unknown"]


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
    axis: Literal["inputs", "outputs"] | None = None
    """The axis of a weight along which the values that share a scale lie."""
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
    sqnr_db: Decibels
    worst_channel_sqnr_db: Decibels
    shape: list[int] = []
    channel_sqnr_db: list[float] = []
    """By output channel. Past 64 channels, the worst of each of 64 runs of neighbours."""
    starved_channels: int | None = None
    """Channels to which one shared scale leaves under a sixteenth of the levels."""
    per_channel_worst_sqnr_db: float | None = None
    """What the worst channel would reach with a scale of its own."""
    beyond_rounding: float | None = None
    """The part of the error that rounding and clipping cannot explain; null if the step is unknown."""
    clipped: float | None = None
    """The part of the error that is in values over a step outside the range."""
    evidence: WeightEvidence | None = None


class MeasuredInput(Record):
    argument: str
    index_of_arg: int = 0
    index_within_arg: int = 0
    producer: str | None = None
    sums: Sums = Sums()


class LayerInput(MeasuredInput):
    sqnr_db: Decibels = None


class Histogram(Record):
    """Bin i counts values from (first + i) * 2**exponent up to the next edge."""

    exponent: int
    first: int
    counts: list[int]


def _add_histograms(left: Histogram, right: Histogram) -> Histogram:
    exponent = max(left.exponent, right.exponent)
    while True:
        bins = [
            ((part.first + i) >> (exponent - part.exponent), count)
            for part in (left, right)
            for i, count in enumerate(part.counts)
        ]
        first, last = min(bins)[0], max(bins)[0]
        if last - first < HISTOGRAM_BINS:
            break
        exponent += 1
    counts = [0] * (last - first + 1)
    for position, count in bins:
        counts[position - first] += count
    return Histogram(exponent=exponent, first=first, counts=counts)


class GridEvidence(Record):
    """How a tensor's float values sit on its integer grid."""

    signal: Total = 0
    rounding_error: Total = 0
    clipping_error: Total = 0
    fitted_error: Total = 0
    """The rounding error that a range fitted to these values would leave."""
    values: Count = 0
    clipped_values: Count = 0
    masked_values: Count = 0
    """Those that an additive mask has put far down. They are in none of the other sums."""
    levels: Annotated[float, ADDED] = 0
    """Summed over `batches`: the levels that 99% of the non-zero values span."""
    busy_levels: Annotated[float, ADDED] = 0
    """Summed over `batches`: the fewest levels that hold 90% of them."""
    available_levels: Annotated[int, LARGEST] = 0
    batches: Count = 0


class ErrorSources(Record):
    """A layer's squared local error, by the operand that makes it. A part is negative if it cancels."""

    weights: Total = 0
    bias: Total = 0
    input: Total = 0
    output: Total = 0
    other: Total = 0
    """What no operand explains: the kernel's, or the graph's."""


class Sampled(Record):
    """What is gathered on the blame's batches only."""

    local_signal: Total = 0
    local_error: Total = 0
    blamed_error: Total = 0
    """The part of `Blame.error` that this layer made."""
    harm_error: Total = 0
    """The error, on the scale of `Blame.error`, that this layer's own error makes alone."""
    estimated_error: Total = 0
    """The part of `harm_error` that no injection has checked."""
    error_sources: ErrorSources | None = None
    """They sum to `local_error`."""
    kernel_error: Total = 0
    """The kernel's result against exact arithmetic on the same operands."""
    input: GridEvidence | None = None
    output: GridEvidence | None = None
    histogram: Annotated[Histogram | None, Merged(_add_histograms)] = None
    """The reference layer's output, computed from the candidate's inputs."""


class MeasuredLayer(Record):
    name: str
    kind: str
    quantized: bool
    weights: list[Weight] = []
    inputs: Annotated[Sequence[MeasuredInput], each_place(add)] = []
    settings: Settings = Settings()
    scope: str = ""
    module_class: str = ""
    source: Source | None = None
    shape: list[int] = []
    ops: list[str] = []
    """The names of the reference's ops that the layer fuses."""
    candidate_ops: list[str] = []
    """The functions that the candidate calls for them."""
    nodes: list[str] = []
    """In an exported model, the names that the layer's nodes had before they were quantized."""
    paired_by: Literal["scope", "dataflow", "position", "identity", "weights", "values"] = "scope"
    scale_owner: str | None = None
    """The layer whose scale this one inherits."""
    fixed_range: bool = False
    """The backend fixes the output's range, so calibration cannot change it."""
    rounds_apart: bool = False
    """The reference works in half precision here, and the candidate in another one or at another scale."""
    float_island: bool = False
    """Runs in float between two statically quantized layers."""
    unsupported: str | None = None
    """Why the backend's rules keep this layer in float or refuse its settings."""
    evidence: LayerEvidence | None = None
    weight_count: int = 0
    """Zero where an earlier call of the same module has counted them."""
    reference_weight_bytes: int = 0
    """Zero where `tied_to` has counted them."""
    weight_bytes: int = 0
    """Packed. Zero where the candidate shares the stored weight with an earlier layer."""
    held_bytes: int | None = None
    """What the candidate really holds, where that is not `weight_bytes`."""
    tied_to: str | None = None
    """The first layer that reads the same weight in the reference."""
    calls: Annotated[int, LARGEST] = 1
    """Over 1 where a loop calls the layer many times. Its sums, share and harm are those of all the calls."""
    cumulative: Sums = Sums()
    local: Sums = Sums()
    sampled: Sampled | None = None


class Layer(MeasuredLayer):
    cumulative_sqnr_db: Decibels
    local_sqnr_db: Annotated[float | None, Verified(close_db, rests_on="local")]
    harm: Annotated[float | None, Verified(close(1e-3), rests_on="draws")] = None
    """The outputs' error that this layer's own error makes alone, as a part of the whole; with that of the
    layers that inherit this layer's scale. Harms need not add up to 1."""
    own_harm: float | None = None
    """The same, before inherited scales are charged to their owner."""
    harm_is_measured: bool = False
    """By injecting the layer's error. Otherwise it is estimated from gradients."""
    error_sources: ErrorSources | None = None
    """As parts of 1. Null except for culprits and the three layers with the most harm."""
    share: Annotated[float | None, Verified(close(1e-3), rests_on="blame")] = None
    """Of the outputs' error, with that of the layers that inherit this layer's scale."""
    own_share: float | None = None
    """The same, before inherited scales are charged to their owner."""
    inputs: list[LayerInput] = []


class Unmatched(Record):
    name: str
    side: Literal["reference", "candidate"]
    reason: str
    weight_count: int = 0
    weight_bytes: int = 0

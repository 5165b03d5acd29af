"""What the causes need to know of a layer, beside its figures. None of it depends on the batch."""

from nsreport.report.schema.records import Record


class WeightEvidence(Record):
    factor_part: float = 0
    """The part of the error that one factor for each output channel explains, if it leaves little."""
    factors: tuple[float, float] | None = None
    """The smallest and the largest of those factors."""
    floor: float | None = None
    """A least scale that holds up the scales of `floored_channels`. Zero if those have no usable scale."""
    floored_channels: int = 0
    floored_part: float = 0
    """The part of the error that is in those channels."""


class Constant(Record):
    """An argument of an op, or the op itself, on which the two models disagree."""

    what: str
    reference: str
    candidate: str


class BiasEvidence(Record):
    sqnr_db: float
    is_lost: bool = False
    overflowing_channels: int = 0
    """Those whose bias does not fit int32 at the input's scale times the weight's."""
    least_weight_scale: float | None = None
    """The weight scale at which all of them would."""


class LayerEvidence(Record):
    constants: list[Constant] = []
    bias: BiasEvidence | None = None
    """Null where the biases agree and fit, or cannot be read."""
    is_folded: bool = False
    """One model has a norm or a factor in this layer's weights, and the other applies it afterwards."""
    is_head: bool = False
    """It has a weight matrix, and no other such layer reads its result."""
    idle_quantizer: str | None = None
    """The attribute that switches one of its quantizers off, or `observer` if one only watches."""

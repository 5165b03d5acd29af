"""The base of every record, and the sums that an SQNR is made from."""

from pydantic import BaseModel, ConfigDict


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

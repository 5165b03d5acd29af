"""The base of every record, and the sums that an SQNR is made from."""

from collections.abc import Mapping
from typing import TypeVar

from pydantic import BaseModel, ConfigDict


class Record(BaseModel):
    model_config = ConfigDict(
        frozen=True, allow_inf_nan=False, defer_build=True, use_attribute_docstrings=True
    )

    def replace(self: "R", **changes: object) -> "R":
        """A copy with these fields changed, validated like any other record."""
        return self._validated(vars(self), changes)

    @classmethod
    def extending(cls: type["R"], record: "Record", **added: object) -> "R":
        """From a record of the kind that this one extends. Figures that it has already are not kept."""
        (measured,) = (base for base in cls.__bases__ if issubclass(base, Record))
        return cls._validated({name: getattr(record, name) for name in measured.model_fields}, added)

    @classmethod
    def _validated(cls: type["R"], fields: Mapping[str, object], changes: Mapping[str, object]) -> "R":
        if unknown := changes.keys() - cls.model_fields.keys():
            raise TypeError(f"{cls.__name__} has no field {unknown.pop()}")
        return cls(**{**fields, **changes})


R = TypeVar("R", bound=Record)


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

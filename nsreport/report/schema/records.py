"""The base of every record, and how a field declares that it merges across batches and is verified."""

import math
import operator
from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Annotated, Any, Literal, TypeVar

from pydantic import BaseModel, ConfigDict

# Past this only float rounding is left, and a difference there is no drop.
EXACT_DB = 100.0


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
        return cls._validated({name: getattr(record, name) for name in _inherited_fields(cls)}, added)

    @classmethod
    def _validated(cls: type["R"], fields: Mapping[str, object], changes: Mapping[str, object]) -> "R":
        if unknown := changes.keys() - _fields(cls):
            raise TypeError(f"{cls.__name__} has no field {unknown.pop()}")
        return cls(**{**fields, **changes})


@cache
def _fields(record: type[Record]) -> frozenset[str]:
    return frozenset(record.model_fields)


@cache
def _inherited_fields(record: type[Record]) -> frozenset[str]:
    (extended,) = (base for base in record.__bases__ if issubclass(base, Record))
    return _fields(extended)


R = TypeVar("R", bound=Record)
_Rule = TypeVar("_Rule")
_Name = TypeVar("_Name", bound=Hashable)


@dataclass(frozen=True)
class Merged:
    """How two parts of a run join in this field.

    Unmarked, a record merges and anything else is the first's.
    """

    join: Callable[[Any, Any], Any]
    is_weighted: bool = False
    """A sampled batch counts in it as often as the batches that it stands for."""


@dataclass(frozen=True)
class Verified:
    """`nsreport verify` compares this field."""

    agree: Callable[[Any, Any], bool] = operator.eq
    rests_on: Literal["all", "local", "blame", "draws"] = "all"
    """The batches or the random vectors behind it. Two runs that took others cannot be compared in it."""


@cache
def rules_of(record: type[Record], kind: type[_Rule]) -> dict[str, _Rule]:
    """By field. A field that is declared again keeps the rule that it had."""
    bases = [base for base in reversed(record.__mro__) if issubclass(base, Record)]
    fields = [item for base in bases for item in base.model_fields.items()]
    return {name: mark for name, field in fields for mark in field.metadata if isinstance(mark, kind)}


def add(left: R, right: R) -> R:
    """What one run over both sets of batches would have given."""
    rules, merged = rules_of(type(left), Merged), {}
    for name, first in left.__dict__.items():
        if (second := right.__dict__.get(name)) is None:
            continue
        if first is None:
            merged[name] = second
        elif rule := rules.get(name):
            merged[name] = rule.join(first, second)
        elif isinstance(first, Record):
            merged[name] = add(first, second)
    return left.model_copy(update=merged)  # sums of valid sums, for every layer and batch


def add_optional(left: R | None, right: R | None) -> R | None:
    return left or right if left is None or right is None else add(left, right)


def scaled(record: R, weight: float) -> R:
    """With its weighted sums multiplied. Counts stay as counted."""
    if weight == 1:
        return record
    rules, changed = rules_of(type(record), Merged), dict[str, object]()
    for name, value in record.__dict__.items():
        if isinstance(value, Record):
            changed[name] = scaled(value, weight)
        elif name in rules and rules[name].is_weighted:
            changed[name] = coarse(value * weight)
    return record.model_copy(update=changed)


def coarse(value: float) -> float:
    """Rounded to 28 bits, so that adding such values in float64 is exact and their order cannot matter."""
    mantissa, exponent = math.frexp(value)
    return math.ldexp(round(mantissa * 2**28), exponent - 28)


def interleave(known: Sequence[_Name], other: Sequence[_Name]) -> list[_Name]:
    """`known`, with each name that only `other` has placed after the name that it follows there."""
    present = set(known)
    following: defaultdict[_Name | None, list[_Name]] = defaultdict(list)
    last = None
    for name in other:
        if name in present:
            last = name
        else:
            following[last].append(name)
    return [*following[None], *(each for name in known for each in (name, *following[name]))]


def by_key(key: Callable[[Any], Hashable]) -> Merged:
    """Records with one key merge. One that only the second part has keeps its place among the others."""

    def join(left: Sequence[R], right: Sequence[R]) -> list[R | None]:
        first, second = ({key(each): each for each in side} for side in (left, right))
        return [add_optional(first.get(k), second.get(k)) for k in interleave(list(first), list(second))]

    return Merged(join)


def first_by(key: Callable[[Any], Any], most: int | None = None) -> Merged:
    return Merged(lambda left, right: sorted([*left, *right], key=key)[:most])


def in_batch_order(most: int | None = None) -> Merged:
    return first_by(operator.attrgetter("batch"), most)


def each_place(join: Callable[[Any, Any], Any] = operator.add) -> Merged:
    """For lists, of which one may be the longer."""
    return Merged(lambda left, right: [*map(join, left, right), *left[len(right) :], *right[len(left) :]])


def each_value(join: Callable[[Any, Any], Any]) -> Merged:
    """For mappings."""
    return Merged(
        lambda left, right: left | {k: join(left[k], v) if k in left else v for k, v in right.items()}
    )


def close(absolute: float = 1e-9) -> Callable[[float, float], bool]:
    """Sums added in another order, as in merged shards, differ by far less than a thousandth."""
    return lambda a, b: math.isclose(a, b, rel_tol=1e-3, abs_tol=absolute)


def close_db(a: float, b: float) -> bool:
    return abs(min(a, EXACT_DB) - min(b, EXACT_DB)) <= 0.01


ADDED, LARGEST, SMALLEST = Merged(operator.add), Merged(max), Merged(min)
EITHER = Merged(lambda left, right: left or right)
UNION = Merged(lambda left, right: list(dict.fromkeys([*left, *right])))
BY_NAME = by_key(operator.attrgetter("name"))

Count = Annotated[int, ADDED]
Total = Annotated[float, Merged(operator.add, is_weighted=True)]
Decibels = Annotated[float | None, Verified(close_db)]
Real = Annotated[float | None, Verified(close())]


class Sums(Record):
    """What an SQNR is made from."""

    signal: Total = 0
    error: Total = 0
    count: Count = 0
    non_finite: Count = 0
    """Values that are inf or NaN in the candidate and finite in the reference."""
    incomparable: Count = 0
    """Batches that could not be compared: another shape or routing, or NaN in the reference."""


class Interval(Record):
    """A 95% bootstrap interval over samples."""

    low: float
    high: float

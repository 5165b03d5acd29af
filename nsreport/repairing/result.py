"""What `nsreport tune` found. Imports no torch."""

from typing import Literal

from pydantic import Field

from nsreport.report.schema import Record

Outcome = Literal["already", "confirmed", "unconfirmed", "unreached"]


class Goal(Record):
    """One of the first two is set."""

    target_db: float | None = None
    max_bytes: int | None = None
    most_rebuilds: int = 8


class Trial(Record):
    """One build of the candidate, or of a recipe."""

    name: str
    keep_float: list[str] = Field(default_factory=list)
    recipe_of: dict[str, str] = Field(default_factory=dict)
    weight_bytes: int
    sqnr_db: float
    """On the search's batches, as `kl` is."""
    kl: float | None = None
    estimated_db: float | None = None
    held_out_db: float | None = None


class Tuning(Record):
    outcome: Outcome
    goal: Goal
    starts: list[Trial]
    """The model as it is, or each recipe throughout."""
    trials: list[Trial]
    chosen: Trial | None
    margin_db: float
    """How far past the target the search aimed."""
    search_samples: int
    held_out_samples: int
    note: str = ""

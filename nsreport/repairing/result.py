"""What `nsreport tune` found. Imports no torch."""

from typing import Literal

from pydantic import Field

from nsreport.report.schema import Record

Outcome = Literal["already", "confirmed", "unconfirmed", "unreached"]


class Trial(Record):
    keep_float: list[str]
    weight_bytes: int
    sqnr_db: float
    """On the search's batches."""


class Tuning(Record):
    outcome: Outcome
    target_db: float
    trials: list[Trial]
    """The model as it is, then each rebuild."""
    chosen: Trial
    search_samples: int
    held_out_samples: int
    held_out_before_db: float
    held_out_db: float
    note: str = ""
    margin_db: float = 0
    """How far past the target the search aimed."""


class MixGoal(Record):
    """One of the first two is set."""

    target_db: float | None = None
    max_bytes: int | None = None
    most_rebuilds: int = 8


class Mix(Record):
    """A recipe throughout, or one for each layer."""

    name: str
    recipe_of: dict[str, str] = Field(default_factory=dict)
    weight_bytes: int
    sqnr_db: float
    """On the search's batches, as `kl` is."""
    kl: float | None = None
    estimated_db: float | None = None
    held_out_db: float | None = None


class Mixing(Record):
    outcome: Outcome
    goal: MixGoal
    recipes: list[Mix]
    trials: list[Mix]
    chosen: Mix | None
    margin_db: float
    search_samples: int
    held_out_samples: int
    note: str = ""

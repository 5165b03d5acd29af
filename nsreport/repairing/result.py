"""What `nsreport tune` found. Imports no torch."""

from typing import Literal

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

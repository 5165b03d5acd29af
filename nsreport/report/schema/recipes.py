"""What is never gated: other ways to quantize the same reference, and the time of a call."""

from collections.abc import Sequence
from typing import Annotated

from nsreport.report.schema.language import Generation
from nsreport.report.schema.outputs import MeasuredOutput, Output
from nsreport.report.schema.records import BY_NAME, LARGEST, Interval, Record, Verified
from nsreport.report.schema.scores import MeasuredAccuracy


class Latency(Record):
    """Medians over rounds of plain calls on the first batch. No other record differs from run to run."""

    reference_seconds: float
    candidate_seconds: float
    ratio: float
    """The candidate's time to the reference's, round by round. Above 1 is slower."""
    interval: Interval
    """Of the ratio, from the rounds' order statistics."""
    rounds: int
    samples: int


class MeasuredRecipe(Record):
    name: str
    outputs: Annotated[Sequence[MeasuredOutput], BY_NAME]
    weight_bytes: Annotated[int, LARGEST, Verified()] = 0
    """Zero where its layers cannot be seen."""
    accuracy: MeasuredAccuracy | None = None
    generations: list[Generation] = []
    latency: Latency | None = None


class Recipe(MeasuredRecipe):
    outputs: list[Output]
    is_unbeaten: bool = False
    """No other, nor the candidate, is at least as small and as good, and better in one of the two."""

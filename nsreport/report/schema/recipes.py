"""Other ways to quantize the same reference, beside the candidate. They are never gated."""

from collections.abc import Sequence
from typing import Annotated

from nsreport.report.schema.language import Generation
from nsreport.report.schema.latency import Latency
from nsreport.report.schema.outputs import MeasuredOutput, Output
from nsreport.report.schema.records import BY_NAME, LARGEST, Record, Verified
from nsreport.report.schema.scores import MeasuredAccuracy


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

"""What is measured of a language model: its perplexity, its worst positions and the text that it writes."""

from typing import Annotated

from nsreport.report.schema.records import Count, Interval, Record, Total, Verified, close, first_by

MOST_POSITIONS = 10


class Token(Record):
    id: int
    text: str | None = None
    """Null without a tokenizer."""
    probability: float = 0


class Position(Record):
    """A place in a sample, and the token that each model finds likeliest to follow it."""

    kl: float
    batch: int
    index: int
    position: int
    context_tokens: list[int]
    """The last few, up to and with this position's."""
    context_text: str | None = None
    reference: Token
    candidate: Token


class TokenSums(Record):
    """Over the real tokens that follow a real token. A loss is minus the log of the token's probability."""

    count: Count = 0
    reference_loss: Total = 0
    candidate_loss: Total = 0
    squared_difference: Total = 0
    """Of the two models' losses."""
    worst_positions: Annotated[
        list[Position],
        first_by(lambda each: (-each.kl, each.batch, each.index, each.position), MOST_POSITIONS),
    ] = []


class Perplexity(Record):
    reference: Annotated[float, Verified(close())]
    candidate: Annotated[float, Verified(close())]
    tokens: int
    ratio_interval: Interval | None = None
    """Of the candidate's to the reference's, with the tokens taken as independent."""


class Generation(Record):
    """Both models' greedy tokens after one prompt. The texts are null without a tokenizer."""

    batch: int
    index: int
    reference_tokens: Annotated[list[int], Verified()]
    candidate_tokens: Annotated[list[int], Verified()]
    prompt_tokens: list[int] = []
    """The last few."""
    prompt_text: str | None = None
    reference_text: str | None = None
    candidate_text: str | None = None
    shared_text: str | None = None
    """What both texts start with, up to the first token that differs."""

    @property
    def is_same(self) -> bool:
        return self.reference_tokens == self.candidate_tokens

    @property
    def shared_tokens(self) -> int:
        pairs = list(zip(self.reference_tokens, self.candidate_tokens, strict=False))
        return next((at for at, (left, right) in enumerate(pairs) if left != right), len(pairs))

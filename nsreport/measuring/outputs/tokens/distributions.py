"""Rows of logits as distributions: each row's KL, and for a language model its losses and likeliest token."""

from typing import NamedTuple

from torch import Tensor

from nsreport.report.schema import MOST_POSITIONS, Position, Token, TokenSums
from nsreport.report.schema.kl_bins import BINS_PER_DOUBLING, ZERO_BIN
from nsreport.report.sums import coarse, significant

CONTEXT_TOKENS = 16
# Under it, no probability that has vanished in float32 can be raised to one that matters.
_SAFE_EXPONENT = 30


class RowFigures(NamedTuple):
    """One entry for each row. The last three have a column for the reference and one for the candidate."""

    counted: Tensor
    kl: Tensor
    likeliest: Tensor
    likeliest_log: Tensor
    next_log: Tensor
    """The log of the probability of the token that really follows."""


def row_figures(
    logits: Tensor, error: Tensor, counted: Tensor, likeliest: Tensor, next_tokens: Tensor | None
) -> RowFigures:
    """`logits` are the reference's. Without `next_tokens`, only the KL is filled in.

    With the error centred under the reference's distribution, the KL is the log of its mean exponential.
    Taken from the error in this way, a small KL is not lost in the rounding of two log-probabilities.
    """
    probabilities, top = logits.softmax(1), likeliest[:, :1]
    offset = probabilities.gather(1, top).double().log() - logits.gather(1, top)
    error = error - (probabilities * error).sum(1, keepdim=True)
    if error.amax() < _SAFE_EXPONENT:
        kl = error.expm1().sub_(error).mul_(probabilities).sum(1).double().log1p()
    else:
        kl = (logits.double() + error).logsumexp(1) + offset[:, 0]
    kl = kl.nan_to_num_(0, 0, 0).clamp_min_(0)
    if next_tokens is None:
        return RowFigures(counted, kl, *[kl.new_empty(len(kl), 0)] * 3)

    def logs(tokens: Tensor) -> Tensor:
        """Of a token for the reference, and one for the candidate."""
        found = logits.gather(1, tokens) + offset
        found[:, 1] += error.gather(1, tokens)[:, 1] - kl
        return found

    return RowFigures(counted, kl, likeliest, logs(likeliest), logs(next_tokens[:, None].expand(-1, 2)))


def distribution_sums(rows: RowFigures, tokens: Tensor | None, batch: int) -> dict[str, object]:
    """Fields of `OutputSums`. `tokens` are a language model's inputs."""
    kl = rows.kl[rows.counted]
    bins, counts = (
        (kl.log2() * BINS_PER_DOUBLING).floor().clamp_min(ZERO_BIN).long().unique(return_counts=True)
    )
    return {
        "kl": coarse(float(kl.sum())),
        "kl_bins": list(zip(bins.tolist(), counts.tolist(), strict=True)),
        "max_kl": float(kl.max()) if len(kl) else 0,
        "tokens": None if tokens is None else _token_sums(rows, tokens, batch),
    }


def _token_sums(rows: RowFigures, tokens: Tensor, batch: int) -> TokenSums:
    real = rows.counted.reshape(tokens.shape)
    losses = -rows.next_log.reshape(*tokens.shape, 2)[:, :-1][real[:, :-1] & real[:, 1:]]
    # A token that both models mask has no finite loss in either.
    reference, candidate = losses[losses.isfinite().all(1)].unbind(1)
    order = (rows.kl * rows.counted).sort(descending=True, stable=True)
    worst = order.indices[order.values > 0][:MOST_POSITIONS].tolist()
    return TokenSums(
        count=len(reference),
        reference_loss=coarse(float(reference.sum())),
        candidate_loss=coarse(float(candidate.sum())),
        squared_difference=coarse(float((candidate - reference).square().sum())),
        worst_positions=[_position(rows, row, tokens, real, batch) for row in worst],
    )


def _position(rows: RowFigures, row: int, tokens: Tensor, real: Tensor, batch: int) -> Position:
    index, position = divmod(row, tokens.shape[1])
    context = tokens[index, : position + 1][real[index, : position + 1]]
    reference, candidate = (
        Token(id=token, probability=significant(probability))
        for token, probability in zip(
            rows.likeliest[row].tolist(), rows.likeliest_log[row].exp().tolist(), strict=True
        )
    )
    return Position(
        kl=significant(float(rows.kl[row])),
        batch=batch,
        index=index,
        position=position,
        context_tokens=context[-CONTEXT_TOKENS:].tolist(),
        reference=reference,
        candidate=candidate,
    )

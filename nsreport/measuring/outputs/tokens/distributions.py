"""Rows of logits as distributions: each row's KL, and for a language model its losses and likeliest token."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from nsreport.report.schema import MOST_POSITIONS, Position, Token, TokenSums
from nsreport.report.schema.kl_bins import BINS_PER_DOUBLING, ZERO_BIN
from nsreport.report.sums import coarse, significant

CONTEXT_TOKENS = 16


class RowFigures(NamedTuple):
    """One entry for each row. The last three have a column for the reference and one for the candidate."""

    counted: Tensor
    kl: Tensor
    likeliest: Tensor
    likeliest_log: Tensor
    next_log: Tensor
    """The log of the probability of the token that really follows."""


def row_figures(ours: Tensor, theirs: Tensor, counted: Tensor, next_tokens: Tensor | None) -> RowFigures:
    """`ours` and `theirs` are log-probabilities. Without `next_tokens`, only the KL is filled in."""
    kl = (ours - theirs).mul_(ours.exp()).nan_to_num_(0, 0, 0).sum(1).clamp_min(0)
    if next_tokens is None:
        return RowFigures(counted, kl, *[kl.new_empty(len(kl), 0)] * 3)
    logs, tokens = zip(*(rows.max(1) for rows in (ours, theirs)), strict=True)
    following = [rows.gather(1, next_tokens[:, None]) for rows in (ours, theirs)]
    return RowFigures(counted, kl, torch.stack(tokens, 1), torch.stack(logs, 1), torch.cat(following, 1))


def distribution_sums(chunks: Sequence[RowFigures], tokens: Tensor | None, batch: int) -> dict[str, object]:
    """Fields of `OutputSums`. `tokens` are a language model's inputs."""
    rows = RowFigures(*map(torch.cat, zip(*chunks, strict=True)))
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
    ours, theirs = losses[losses.isfinite().all(1)].unbind(1)
    order = (rows.kl * rows.counted).sort(descending=True, stable=True)
    worst = order.indices[order.values > 0][:MOST_POSITIONS].tolist()
    return TokenSums(
        count=len(ours),
        reference_loss=coarse(float(ours.sum())),
        candidate_loss=coarse(float(theirs.sum())),
        squared_difference=coarse(float((theirs - ours).square().sum())),
        worst_positions=[_position(rows, row, tokens, real, batch) for row in worst],
    )


def _position(rows: RowFigures, row: int, tokens: Tensor, real: Tensor, batch: int) -> Position:
    index, position = divmod(row, tokens.shape[1])
    context = tokens[index, : position + 1][real[index, : position + 1]]
    ours, theirs = (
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
        reference=ours,
        candidate=theirs,
    )

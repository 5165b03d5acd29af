"""Which output, if any, is a causal language model's scores for the next token."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from nsreport.errors import InputError
from nsreport.graph.nests import map_tensors
from nsreport.inputs.batch import Batch
from nsreport.measuring.outputs.reader import OutputPair, OutputReader
from nsreport.runtimes.torch.state.keeper import modules_in, owners_of_state

# What another order of float32 sums can move a logit by, relative to the largest.
_ROUNDING = 1e-6


def find_next_token(
    pairs: Sequence[OutputPair],
    batch: Batch,
    reader: OutputReader,
    model: object,
    run_reference: Callable[[Batch], Any],
) -> str | None:
    """The output's name.

    A transformers model's class says so; any other model must show that it cannot see ahead.
    """
    known = reader.model
    for pair in pairs:
        tokens = tokens_for(pair, reader.arguments(batch), batch)
        if tokens is None:
            continue
        if known and known.predicts_next_token:
            if pair.reading.role == "logits":
                return pair.name
        elif _has_a_score_for_each_token(pair, model) and not (known and known.cannot_predict_next_token):
            is_causal = _is_causal(pair, tokens, batch, lambda b: reader.tensors(run_reference(b), b))
            return pair.name if is_causal else None
    return None


def input_tokens(arguments: Mapping[str, Any], batch: Batch) -> Tensor | None:
    """`input_ids`, or else the first tensor, if it holds integers by sample and position."""
    tokens = arguments.get("input_ids", next(iter(batch.tensors), None))
    is_tokens = isinstance(tokens, Tensor) and tokens.ndim == 2 and tokens.dtype in (torch.int32, torch.int64)
    return tokens if is_tokens else None


def tokens_for(pair: OutputPair, arguments: Mapping[str, Any], batch: Batch) -> Tensor | None:
    tokens, scores = input_tokens(arguments, batch), pair.reference.values
    if tokens is None or scores.ndim != 3 or scores.shape[:2] != tokens.shape or not scores.numel():
        return None
    if pair.reading.role not in ("logits", "values") or pair.reading.axis % 3 != 2:
        return None
    if any(str(key).startswith("decoder_") for key in arguments):
        return None
    real = tokens if pair.kept is None else tokens[pair.kept[..., 0]]
    return tokens if bool(((real >= 0) & (real < scores.shape[2])).all()) else None


def _has_a_score_for_each_token(pair: OutputPair, model: object) -> bool:
    embeddings = [each for each in modules_in(owners_of_state(model)) if isinstance(each, nn.Embedding)]
    width = pair.reference.values.shape[2]
    if not embeddings:
        return pair.reading.role == "logits"
    # Hidden states may happen to be as wide as a small vocabulary or a table of positions.
    if pair.reading.role != "logits" and any(each.embedding_dim == width for each in embeddings):
        return False
    return any(each.num_embeddings == width for each in embeddings)


def _is_causal(
    pair: OutputPair, tokens: Tensor, batch: Batch, run: Callable[[Batch], Mapping[str, Tensor]]
) -> bool:
    """Whether another last token leaves the scores of all earlier positions as they were."""
    real = torch.ones_like(tokens, dtype=torch.bool) if pair.kept is None else pair.kept[..., 0]
    is_last = real & (real.cumsum(1) == real.sum(1, keepdim=True))
    scores, earlier = pair.reference.values.detach(), real & ~is_last
    if not earlier.any():
        return False
    changed = torch.where(is_last, (tokens + 1) % scores.shape[2], tokens)
    args, kwargs = map_tensors(lambda each: changed if each is tokens else each, (batch.args, batch.kwargs))
    try:
        after = run(replace(batch, args=args, kwargs=kwargs))[pair.name].detach()
    except InputError:  # its inputs are no tokens that it scores
        return False
    for reference, candidate, kept in zip(scores, after, earlier, strict=True):
        before = reference[kept].nan_to_num(0, 0, 0)
        moved = (candidate[kept].nan_to_num(0, 0, 0) - before).abs()
        if before.numel() and moved.max() > _ROUNDING * before.abs().max():
            return False
    return True

"""Going over a batch one token at a time: to generate a transcript, or to read a cache back."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from nsreport.errors import ComparisonError, first_line
from nsreport.inputs.batch import Batch, Decoding
from nsreport.inputs.encoding.huggingface import warnings_held_back
from nsreport.measuring.loop import Loop
from nsreport.measuring.outputs.leaves import Leaf, Leaves, stack
from nsreport.report.schema import MeasuredOutput
from nsreport.report.schema.measurement import DECODED
from nsreport.runtimes.interface import Runner
from nsreport.tasks import task_of
from nsreport.tasks.speech import NO_TOKEN
from nsreport.tasks.task import TEXT

_MOST_WRITTEN = 224
_CACHED_SAMPLES, _CACHED_STEPS = 8, 16
Processor = Callable[[Tensor, Tensor], Tensor]


def with_decoding(
    loop: Loop, reference: Runner, others: Sequence[Runner | None], head: Sequence[MeasuredOutput] | None
) -> Loop:
    """If one model has a cache of its own, all are measured at the decoded positions."""
    task = task_of(reference.model)
    has_cache = any(each and each.has_own_cache for each in others) or DECODED in (o.name for o in head or ())
    may_be_causal = task is not None and task.scores_each_token and not task.cannot_predict_next_token
    if (has_cache and may_be_causal) or loop.batches[0].decoding:
        return replace(loop, batches=DecodedBatches(loop.batches, reference))
    return loop


class DecodedBatches(Sequence[Batch]):
    """A decoder is fed the reference's tokens, so that one pass of each model gives layers that compare."""

    def __init__(self, batches: Sequence[Batch], reference: Runner) -> None:
        self._batches, self._reference, self._size = batches, reference, batches[0].size
        self.transcripts: dict[int, tuple[Tensor, int]] = {}

    def __len__(self) -> int:
        return len(self._batches)

    def __getitem__(self, index: Any) -> Any:
        batch = self._batches[index]
        if batch.decoding is None:
            left = min(_CACHED_SAMPLES - index * self._size, batch.size)
            return replace(batch, decoding=Decoding(cached_samples=left)) if left > 0 else batch
        if index not in self.transcripts:
            self.transcripts[index] = _transcribe(self._reference, self._reference.model, batch, index)
        tokens, prompt = self.transcripts[index]
        kwargs = {**batch.kwargs, "decoder_input_ids": tokens[:, :-1].clamp_min(0)}
        return replace(batch, kwargs=kwargs, decoding=Decoding(prompt, tokens))


def decoded_outputs(
    runner: Runner, model: object, batch: Batch, index: int, arguments: Mapping[str, Any], *sides: Leaves
) -> tuple[Leaves, Leaves]:
    """The reference's and the candidate's. `model` is the reference, and `sides` are one pass's outputs."""
    assert batch.decoding
    if (written := batch.decoding.written) is not None:
        tokens, prompt = _transcribe(runner, model, batch, index)
        return {TEXT: Leaf(written[:, batch.decoding.prompt :])}, {TEXT: Leaf(tokens[:, prompt:])}
    (reference, candidate), ids = (side.get("logits") for side in sides), arguments.get("input_ids")
    if not (isinstance(reference, Leaf) and isinstance(candidate, Leaf) and isinstance(ids, Tensor)):
        return {}, {}
    mask, rows = arguments.get("attention_mask"), []
    mask = mask if mask is not None and mask.ndim == 2 else torch.ones_like(ids)
    is_whole = reference.values.shape == candidate.values.shape and reference.values.shape[:2] == ids.shape
    for row in range(batch.decoding.cached_samples * is_whole):
        real = mask[row].nonzero()[:, 0]
        # A cache may keep its newest tokens in float, so most of the text goes in as the prompt.
        if steps := min(_CACHED_STEPS, len(real) // 2):
            expected, found = (each.values[row, real[-steps:]].detach() for each in (reference, candidate))
            found = _through_cache(runner, ids[row, real], steps, index) if runner.has_own_cache else found
            rows.append((Leaf(expected), Leaf(found)))
    if not rows:
        return {}, {}
    return {DECODED: stack([row[0] for row in rows])}, {DECODED: stack([row[1] for row in rows])}


def can_generate(runner: Runner) -> bool:
    return hasattr(runner.model, "generate") and hasattr(runner.model, "generation_config")


def generate(
    runner: Runner, arguments: Mapping[str, Any], most: int, *processors: Processor, **more: Any
) -> Any:
    """transformers' own greedy `generate`, which applies the model's settings and makes its cache."""
    model: Any = runner.model
    inputs = {
        key: value.to(model.dtype) if value.is_floating_point() and "mask" not in key else value.clone()
        for key, value in arguments.items()
        if isinstance(value, Tensor) and not key.startswith("decoder_") and key != "position_ids"
    }
    greedy = {"do_sample": False, "num_beams": 1, "num_return_sequences": 1, "use_cache": True}
    more |= {"max_new_tokens": most, "logits_processor": list(processors)}
    try:
        with warnings_held_back(), runner.in_torch.in_state() if runner.in_torch else nullcontext():
            return model.generate(**inputs, **greedy, **more, return_dict_in_generate=True)
    except Exception as error:
        raise ComparisonError(
            f"The {runner.role}'s `generate` fails ({type(error).__name__}: {first_line(error)})."
        ) from error


def end_tokens(model: Any) -> list[int]:
    settings = getattr(model, "generation_config", None) or getattr(model, "config", None)
    ends = getattr(settings, "eos_token_id", None)
    return [ends] if isinstance(ends, int) else list(ends or ())


def _transcribe(runner: Runner, reference: Any, batch: Batch, index: int) -> tuple[Tensor, int]:
    """The tokens, with NO_TOKEN after each sample's end, and how many of them are the prompt."""
    config = reference.config.get_text_config(decoder=True)
    limits = (getattr(config, f"max_{name}", None) for name in ("target_positions", "position_embeddings"))
    most = min([_MOST_WRITTEN, *(limit // 2 for limit in limits if limit)])
    ends, prompts = torch.tensor(end_tokens(reference)), []

    def note_prompt(tokens: Tensor, scores: Tensor) -> Tensor:
        prompts.append(tokens.shape[1])
        return scores

    if can_generate(runner):
        tokens = generate(runner, batch.kwargs, most, note_prompt)["sequences"]
    else:
        assert batch.decoding
        prompts.append(batch.decoding.prompt)
        tokens = _greedy(runner.decoder(batch, index), batch, reference.generation_config, ends, most)
    is_end = torch.isin(tokens, ends) & (torch.arange(tokens.shape[1]) >= prompts[0])
    return tokens.masked_fill(is_end.cumsum(1) > is_end.long(), NO_TOKEN), prompts[0]


def _greedy(feed: Callable[[Tensor], Tensor], batch: Batch, settings: Any, ends: Tensor, most: int) -> Tensor:
    """From the reference's prompt, and without the tokens that its settings forbid."""
    assert batch.decoding
    parts = [batch.kwargs["decoder_input_ids"][:, : batch.decoding.prompt]]
    never, not_first = (list(getattr(settings, f"{n}suppress_tokens", None) or ()) for n in ("", "begin_"))
    is_done = torch.zeros(len(parts[0]), 1, dtype=torch.bool)
    while len(parts) <= most and not is_done.all():
        scores = feed(parts[-1])
        barred = torch.tensor(never + not_first * (len(parts) == 1))
        is_barred = torch.isin(torch.arange(scores.shape[1]), barred)
        parts.append(scores.masked_fill(is_barred, -torch.inf).argmax(1, keepdim=True))
        is_done |= torch.isin(parts[-1], ends)
    return torch.cat(parts, 1)


def _through_cache(runner: Runner, tokens: Tensor, steps: int, index: int) -> Tensor:
    """The logits after each of one sample's last `steps` tokens, which are fed one at a time."""
    prompt = tokens[None, :-steps]
    if not can_generate(runner):
        feed = runner.decoder(Batch(kwargs={"input_ids": prompt}), index)
        feed(prompt)
        return torch.cat([feed(token.reshape(1, 1)) for token in tokens[-steps:]])

    def force_next(fed: Tensor, scores: Tensor) -> Tensor:
        following = tokens[min(fed.shape[1], len(tokens) - 1)].long()
        return torch.full_like(scores, -torch.inf).index_fill(1, following, 0)

    arguments = {"input_ids": prompt, "attention_mask": torch.ones_like(prompt)}
    # A chat has end tokens in its middle, so the end is one that no vocabulary has.
    result = generate(
        runner, arguments, steps + 1, force_next, output_logits=True, eos_token_id=2**31 - 1, pad_token_id=0
    )
    return torch.cat(result.logits[1:])

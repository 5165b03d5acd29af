"""The first samples, each alone and without its padding, as prompts to generate from."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

import torch
from torch import Tensor

from nsreport.errors import ComparisonError
from nsreport.inputs.batch import Batch
from nsreport.inputs.cutting import cut
from nsreport.inputs.parameters import model_config
from nsreport.measuring.outputs import padding
from nsreport.measuring.outputs.reader import OutputReader
from nsreport.measuring.outputs.tokens.next_token import input_tokens
from nsreport.report.schema import Mask

MOST_PROMPTS = 8
_NOT_OF_A_PROMPT = ("labels", "past_key_values", "cache_position")


@dataclass(frozen=True)
class Prompt:
    batch: int
    index: int
    arguments: dict[str, Any]
    """By name, in the order in which the batch gives them."""
    positional: int
    """How many of them the batch gives by position."""
    growing: str
    """The argument that each new token is added to."""
    tokens: list[int]
    """Empty where the prompt is an image or a sound."""

    @property
    def has_decoder(self) -> bool:
        return self.growing.startswith("decoder_")

    def followed_by(self, new: Sequence[int]) -> Batch:
        """The batch on which a model's last position scores the token after these."""
        start, arguments = self.arguments[self.growing], dict(self.arguments)
        for key, value in self.arguments.items():
            is_beside = isinstance(value, Tensor) and value.shape == start.shape
            if is_beside and key.startswith("decoder_") == self.has_decoder:
                added = value[:, -1:].expand(1, len(new))
                if key == self.growing:
                    added = value.new_tensor([list(new)])
                elif key.endswith("position_ids"):
                    added = added + torch.arange(1, len(new) + 1)
                arguments[key] = torch.cat([value, added.to(value.dtype)], 1)
        items = list(arguments.items())
        return Batch(tuple(value for _, value in items[: self.positional]), dict(items[self.positional :]))


def first_prompts(batches: Sequence[Batch], reader: OutputReader, model: object, count: int) -> list[Prompt]:
    """Each leaves room for `count` new tokens in the model's context."""
    context = getattr(model_config(model), "max_position_embeddings", None)
    context = context if isinstance(context, int) and context > 0 else None
    if context and count >= context:
        raise ComparisonError(f"The model has {context:,} positions. Ask for fewer tokens than that.")
    return list(islice(_prompts(batches, reader, context - count if context else None), MOST_PROMPTS))


def _prompts(batches: Sequence[Batch], reader: OutputReader, room: int | None) -> Iterator[Prompt]:
    declared = next((reading.mask for reading in reader.readings.values() if reading.mask), None)
    mask = declared if declared and declared.argument == "attention_mask" else Mask(argument="attention_mask")
    for number in range(len(batches)):
        for index, sample in enumerate(cut(batches[number], 1)):
            named = reader.arguments(sample)
            tokens, arguments = input_tokens(named, sample), _by_name(sample, reader.positional)
            has_decoder = "decoder_input_ids" in arguments or bool(
                reader.model and reader.model.is_encoder_decoder
            )
            growing = next((key for key, value in arguments.items() if value is tokens), None)
            growing = "decoder_input_ids" if has_decoder else growing
            if growing is None or (tokens is None and not has_decoder):
                raise ComparisonError("The batches hold no tokens to go on from. Give them as `input_ids`.")
            if tokens is not None:
                kept = padding.kept_positions(mask, tokens, named)
                places = torch.arange(tokens.shape[1]) if kept is None else kept[0].nonzero()[:, 0]
                places = places[: None if has_decoder else room]
                if not len(places):
                    continue
                arguments = {key: _at(places, key, value, tokens) for key, value in arguments.items()}
                tokens = tokens[:, places]
            if has_decoder:
                arguments = _with_first_token_only(arguments, reader)
            words = [] if tokens is None else tokens[0].tolist()
            yield Prompt(number, index, arguments, len(sample.args), growing, words)


def _by_name(sample: Batch, positional: Sequence[str]) -> dict[str, Any]:
    names = [*positional, *map(str, range(len(positional), len(sample.args)))]
    keywords = {key: value for key, value in sample.kwargs.items() if key not in _NOT_OF_A_PROMPT}
    return dict(zip(names, sample.args, strict=False)) | keywords


def _at(places: Tensor, key: str, value: Any, tokens: Tensor) -> Any:
    if not isinstance(value, Tensor) or value.shape != tokens.shape or key.startswith("decoder_"):
        return value
    return value[:, places] - value[:, places[:1]] if key == "position_ids" else value[:, places]


def _with_first_token_only(arguments: dict[str, Any], reader: OutputReader) -> dict[str, Any]:
    start = getattr(reader.model and reader.model.config, "decoder_start_token_id", None)
    added = {} if "decoder_input_ids" in arguments else {"decoder_input_ids": torch.tensor([[start or 0]])}
    return {
        key: value[:, :1] if key.startswith("decoder_") and isinstance(value, Tensor) else value
        for key, value in (arguments | added).items()
    }

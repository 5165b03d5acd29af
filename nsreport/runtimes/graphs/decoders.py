"""Runs an exporter's files as one model: fills in a decoder's own inputs, and carries its cache."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from nsreport.runtimes.graphs.parts import Parts
from nsreport.runtimes.graphs.session import Arrays, Input, Session

CACHE_SWITCH = "use_cache_branch"
ENCODED = "encoder_last_hidden_state"
_PAST, _PRESENT = "past_key_values.", "present."
_BOOKKEEPING = ("position_ids", "cache_position", "beam_idx", CACHE_SWITCH, "decoder_attention_mask")
# What a decoder's inputs are in the whole model, under the names that transformers gives them.
_WIRES = {
    "input_ids": "decoder_input_ids",
    "attention_mask": "decoder_attention_mask",
    "encoder_attention_mask": "attention_mask",
    "encoder_hidden_states": ENCODED,
}


def can_be_filled(each: Input, is_transformers: bool) -> bool:
    if each.name == "token_type_ids":
        return is_transformers
    if each.name.startswith(_PAST):  # by batch, head, position and channel
        return [isinstance(size, int) for size in (each.shape or ())[1:]] == [True, False, True]
    return each.name in _BOOKKEEPING and len(each.shape or ()) <= 2


def filled(each: Input, feed: Mapping[str, Any], seen: int = 0) -> Any:
    """What such an input is for the tokens in `feed`, after the decoder has `seen` so many."""
    tokens = feed.get("decoder_input_ids", feed.get("input_ids", next(iter(feed.values()))))
    rows, length = tokens.shape[:2]
    if each.shape and each.name.startswith(_PAST):
        return np.zeros((rows, int(each.shape[1]), 0, int(each.shape[3])), each.dtype)
    # As a plain call of the PyTorch model counts them, whatever the padding.
    positions = np.arange(seen, seen + length)
    values = {
        "position_ids": np.tile(positions, (rows, 1)),
        "cache_position": positions,
        "token_type_ids": np.zeros((rows, length)),
        "beam_idx": np.arange(rows),
        CACHE_SWITCH: np.full([1] * len(each.shape or ()), seen > 0),
    }
    return values.get(each.name, np.ones((rows, seen + length))).astype(each.dtype)


def is_cache(output: str) -> bool:
    return output.startswith(_PRESENT)


class Assembly:
    """One file, or an encoder and its decoder."""

    def __init__(self, parts: Parts[Session]) -> None:
        self.parts = parts
        self.wires = _WIRES if parts.encoder else {}
        own = [*parts.encoder.inputs] if parts.encoder else []
        known = {*(each.name for each in own), *([ENCODED] if parts.encoder else [])}
        self.inputs = own + [each for each in self.inputs_of(parts.main) if each.name not in known]

    @property
    def has_cache(self) -> bool:
        last = self.parts.with_past or self.parts.main
        return last.holds_cache or any(each.name.startswith(_PAST) for each in last.inputs)

    def inputs_of(self, decoder: Session) -> list[Input]:
        return [replace(each, name=self.wires.get(each.name, each.name)) for each in decoder.inputs]

    def run(self, feed: Mapping[str, Any]) -> Arrays:
        encoded = {}
        if encoder := self.parts.encoder:
            outputs = encoder.run({each.name: feed[each.name] for each in encoder.inputs})
            encoded[ENCODED] = next(iter(outputs.values()))
        return self.decode(self.parts.main, {**feed, **encoded}) | encoded

    def decode(self, decoder: Session, feed: Mapping[str, Any], continues: bool = False) -> Arrays:
        given = {each.name: feed[self.wires.get(each.name, each.name)] for each in decoder.inputs}
        return decoder.run(given, continues)


class Decoding:
    """Tokens after those of `feed`, through the model's own cache if it has one."""

    def __init__(self, assembly: Assembly, feed: Mapping[str, Any]) -> None:
        self._assembly, self._feed = assembly, dict(feed)
        prefix = "decoder_" if "decoder_input_ids" in feed else ""
        self._tokens, self._mask = f"{prefix}input_ids", f"{prefix}attention_mask"
        self._seen = 0
        self.outputs = assembly.run(feed)
        self._feed |= {ENCODED: self.outputs[ENCODED]} if assembly.parts.encoder else {}

    def step(self, tokens: Any) -> Arrays:
        """`tokens` are by row and position."""
        assembly, feed = self._assembly, self._feed
        for name in filter(is_cache, self.outputs):
            # Only the first step gives the encoder's keys and values. A merged decoder then gives blanks.
            if not (self._seen and ".encoder." in name):
                feed[_PAST + name.removeprefix(_PRESENT)] = self.outputs[name]
        if self._mask in feed:
            feed[self._mask] = np.pad(feed[self._mask], ((0, 0), (0, tokens.shape[1])), constant_values=1)
        before = feed[self._tokens]
        if assembly.has_cache:
            self._seen += before.shape[1]
        else:
            tokens = np.concatenate([before, tokens], 1)
        feed[self._tokens] = tokens.astype(before.dtype)
        decoder = assembly.parts.with_past or assembly.parts.main
        for each in assembly.inputs_of(decoder):
            if each.name in (*_BOOKKEEPING, "token_type_ids") and not (
                each.name == self._mask and self._mask in feed
            ):
                feed[each.name] = filled(each, feed, self._seen)
        self.outputs = assembly.decode(decoder, feed, continues=assembly.has_cache)
        return self.outputs

"""Lines of text to batches of tokens."""

from collections.abc import Callable
from typing import Any

import torch

from nsreport.config.importing import import_object, running_user_code
from nsreport.config.options import InputOptions
from nsreport.config.specs import CodeSpec, HubSpec, parse_spec
from nsreport.errors import InputError
from nsreport.inputs.encoding.huggingface import load_tokenizer
from nsreport.inputs.encoding.padding import may_move_padding
from nsreport.inputs.parameters import Parameters, read_parameters

_MAX_TOKENS = 512


class Tokens(dict[str, torch.Tensor]):
    """Padded on the right, since padding on the left moves a line's positions."""

    lengths: tuple[int, ...] = ()
    """Each line's, if the padding has to be cut off before the model gets it."""


def make_encoder(options: InputOptions, model: object) -> Callable[[list[str]], object]:
    """A function from lines to a batch, by the value of `--tokenizer`."""
    spec = options.tokenizer
    if spec is None:
        raise InputError("The inputs are text. Pass `--tokenizer` with a Hugging Face name or folder.")
    tokenizer = find_tokenizer(spec)
    parameters, config = read_parameters(model), getattr(model, "config", None)
    may_pad = getattr(tokenizer, "padding_side", "right") == "right" or may_move_padding(options, model)

    def encode(lines: list[str]) -> object:
        with running_user_code(f"The tokenizer `{spec}`", InputError):
            if hasattr(tokenizer, "pad_token"):
                return _encode_for_transformers(tokenizer, lines, config, parameters, may_pad)
            return tokenizer(lines)

    return encode


def find_tokenizer(spec: str) -> Any:
    parsed = parse_spec(spec)
    if isinstance(parsed, HubSpec):
        return load_tokenizer(parsed.name, parsed.revision)
    if not isinstance(parsed, CodeSpec):
        return load_tokenizer(parsed.path, None)
    found = import_object(parsed)
    if callable(found) and not hasattr(found, "pad_token") and not read_parameters(found).required:
        with running_user_code(f"Building `{spec}`", InputError):
            return found()
    return found


def _encode_for_transformers(
    tokenizer: Any, lines: list[str], config: object, parameters: Parameters, may_pad: bool
) -> Tokens:
    if tokenizer.pad_token is None:
        tokenizer.pad_token = tokenizer.eos_token or tokenizer.unk_token
    limits = (_MAX_TOKENS, tokenizer.model_max_length, getattr(config, "max_position_embeddings", None))
    longest = min(limit for limit in limits if limit and limit > 0)
    padding = {"padding": True, "padding_side": "right", "return_attention_mask": True}
    encoded = dict(tokenizer(lines, **padding, truncation=True, max_length=longest, return_tensors="pt"))
    lengths = encoded["attention_mask"].sum(1).clamp_min(1)
    if "attention_mask" not in tokenizer.model_input_names:
        del encoded["attention_mask"]
    start = getattr(config, "decoder_start_token_id", None)
    taken = Tokens(parameters.select(encoded))
    is_fed = getattr(config, "is_encoder_decoder", False) and parameters.accepts("decoder_input_ids")
    if is_fed and start is not None:
        # It needs no mask of its own: the padding comes last, and a decoder cannot see ahead.
        first = torch.full((len(lines), 1), start)
        taken["decoder_input_ids"] = torch.cat([first, encoded["input_ids"][:, :-1]], dim=1)
    if not may_pad or "attention_mask" not in taken:
        taken.lengths = tuple(lengths.tolist())
    return taken

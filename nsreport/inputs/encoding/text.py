"""Lines of text to batches of tokens."""

import math
from collections.abc import Callable
from typing import Any

from torch.nn.functional import pad

from nsreport.config.importing import running_user_code
from nsreport.config.options import InputOptions
from nsreport.errors import InputError
from nsreport.inputs.encoding.encoded import Encoded, labels_at
from nsreport.inputs.encoding.huggingface import find_encoder, load_tokenizer
from nsreport.inputs.encoding.padding import may_move_padding
from nsreport.inputs.files.samples import Chat
from nsreport.inputs.parameters import Parameters, read_parameters
from nsreport.tasks import task_of

_DEFAULT_CONTEXT = 512


def make_encoder(
    options: InputOptions, model: object, has_labels: bool
) -> Callable[[list[str], Any], Encoded]:
    """A function from lines and their labels to a batch, by the value of `--tokenizer`."""
    spec = options.tokenizer
    if spec is None:
        raise InputError("The inputs are text. Pass `--tokenizer` with a Hugging Face name or folder.")
    tokenizer, task = find_tokenizer(spec), task_of(model)
    is_transformers = hasattr(tokenizer, "pad_token")
    parameters, config = read_parameters(model), getattr(model, "config", None)
    may_pad = getattr(tokenizer, "padding_side", "right") == "right" or may_move_padding(options, model)
    context = _context(options, tokenizer, model) if is_transformers else 0
    # A label is for the whole text, and so is a classifier's or an embedder's one answer.
    keeps_rest = task.scores_each_token if task else not has_labels

    def encode(lines: list[str], labels: Any) -> Encoded:
        chats = [isinstance(line, Chat) for line in lines]
        if any(chats) and not all(chats):
            raise InputError(
                "The inputs mix chats with plain text, "
                f"such as `{lines[chats.index(False)][:40]}`. Keep to one."
            )
        with running_user_code(f"The tokenizer `{spec}`", InputError):
            texts = [_written_out(tokenizer, line) for line in lines]
            if not is_transformers:
                return Encoded(tokenizer(texts), labels, tuple(lines), is_text=True)
            tokens, rows, notes = _tokenized(tokenizer, texts, context, keeps_rest, is_chat=any(chats))
            lengths = tokens["attention_mask"].sum(1).clamp_min(1).tolist()
            item = _for_the_model(tokenizer, tokens, config, parameters)
        return Encoded(
            item,
            labels_at(labels, rows) if len(rows) > len(lines) else labels,
            tuple(lines[row] for row in rows),
            notes,
            is_text=True,
            has_long_texts=bool(notes),
            lengths=() if may_pad and "attention_mask" in item else lengths,
        )

    return encode


def find_tokenizer(spec: str) -> Any:
    return find_encoder(spec, load_tokenizer)


def _written_out(tokenizer: Any, line: str) -> str:
    if not isinstance(line, Chat):
        return line
    if not getattr(tokenizer, "chat_template", None):
        raise InputError(
            "The inputs are chats, and the tokenizer has no chat template. Give that of the model's "
            "instruction-tuned version with `--tokenizer`, or give plain text."
        )
    is_open = line.messages[-1]["role"] != "assistant"
    return str(tokenizer.apply_chat_template(line.messages, tokenize=False, add_generation_prompt=is_open))


def _context(options: InputOptions, tokenizer: Any, model: object) -> int:
    task, config = task_of(model), getattr(model, "config", None)
    own = task.longest_text() if task else getattr(config, "max_position_embeddings", None)
    longest = min(
        (limit for limit in (tokenizer.model_max_length, own) if limit and limit > 0), default=math.inf
    )
    if options.context and options.context > longest:
        raise InputError(
            f"`--context` is {options.context:,}, and the model takes {longest:,} tokens. Lower it."
        )
    return options.context or int(min(_DEFAULT_CONTEXT, longest))


def _tokenized(
    tokenizer: Any, texts: list[str], context: int, keeps_rest: bool, is_chat: bool
) -> tuple[dict[str, Any], list[int], tuple[str, ...]]:
    """The tensors, the text that each row is of, and a note if any was too long."""
    if tokenizer.pad_token is None:
        tokenizer.pad_token = tokenizer.eos_token or tokenizer.unk_token
    # A chat's template has written its special tokens, and padding on the left would move the positions.
    settings = {"add_special_tokens": not is_chat, "padding_side": "right", "return_attention_mask": True}
    is_long = any(len(ids) > context for ids in tokenizer(texts, **settings, verbose=False)["input_ids"])
    is_cut = is_long and keeps_rest and getattr(tokenizer, "is_fast", False)
    settings |= {"truncation": True, "max_length": context, "return_overflowing_tokens": is_cut}
    encoded = dict(tokenizer(texts, **settings, padding=True, return_tensors="pt"))
    sources = encoded.pop("overflow_to_sample_mapping").tolist() if is_cut else list(range(len(texts)))
    what = "cut into samples of that length" if is_cut else "read only that far"
    note = f"Texts of over {context:,} tokens were {what}. `--context` sets it."
    return encoded, sources, (note,) * is_long


def _for_the_model(
    tokenizer: Any, tokens: dict[str, Any], config: object, parameters: Parameters
) -> dict[str, Any]:
    if "attention_mask" not in tokenizer.model_input_names:
        del tokens["attention_mask"]
    start, taken = getattr(config, "decoder_start_token_id", None), parameters.select(tokens)
    is_fed = getattr(config, "is_encoder_decoder", False) and parameters.accepts("decoder_input_ids")
    if is_fed and start is not None:
        # It needs no mask of its own: the padding comes last, and a decoder cannot see ahead.
        taken["decoder_input_ids"] = pad(tokens["input_ids"], (1, -1), value=start)
    return taken

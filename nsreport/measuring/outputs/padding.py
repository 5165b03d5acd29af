"""Which of a batch's masks belongs to an output, and which positions it keeps."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from nsreport.inputs.batch import Batch
from nsreport.report.schema import Mask, Reading
from nsreport.tasks.task import ANSWER_POSITIONS, Task

_OTHER_STREAMS = ("vision", "image", "audio", "pixel")


def named_arguments(batch: Batch, positional: Sequence[str]) -> dict[str, Any]:
    arguments = dict(zip(positional, batch.args, strict=False))
    for argument in batch.args:
        arguments |= argument if isinstance(argument, Mapping) else {}
    arguments |= batch.kwargs
    if batch.decoding and batch.decoding.written is not None:
        arguments["decoder_attention_mask"] = batch.decoding.written[:, 1:] >= 0
    is_labelled_decoder = "decoder_input_ids" in arguments and isinstance(batch.labels, Tensor)
    return {"labels": batch.labels} | arguments if is_labelled_decoder else arguments


def choose_mask(
    name: str,
    values: Tensor,
    reading: Reading,
    arguments: Mapping[str, Any],
    model: Task | None,
    declared: str,
) -> Mask | None:
    """`declared` is the option `mask`."""
    has_decoder = any(str(key).startswith("decoder_") for key in arguments)
    has_decoder |= model is not None and model.is_encoder_decoder
    is_decoders = has_decoder and not name.rpartition(".")[2].startswith("encoder_")
    is_decoders &= not name.startswith("encoder_")
    key = _decoders_mask(arguments) if is_decoders else "attention_mask"
    mask = _fitted(arguments, key, values)
    is_other_stream = model is not None and any(word in name for word in _OTHER_STREAMS)
    has_no_positions = reading.role in ("text", "detections", "embedding")
    if declared == "none" or mask is None or has_no_positions or is_other_stream:
        return None
    # Two axes may as well be [batch, features], with as many features as there are positions.
    is_named = model is not None and not name.startswith("output.")
    has_classes = reading.role in ("logits", "probabilities", "multilabel")
    are_features = has_classes or is_named or name.endswith("pooler_output")
    if values.ndim == 2 and are_features and name not in ANSWER_POSITIONS:
        return None
    if key == "labels":
        return Mask(argument=key)
    if declared != "auto":
        return Mask(argument=key, zero_keeps=declared == "0-keeps")
    return Mask(argument=key, zero_keeps=bool((mask < 0).any()), guessed=not is_named)


def kept_positions(mask: Mask | None, values: Tensor, arguments: Mapping[str, Any]) -> Tensor | None:
    """True where the output counts, in a shape that broadcasts over it."""
    found = _fitted(arguments, mask.argument, values) if mask else None
    if mask is None or found is None:
        return None
    # An additive mask shows what it is only in a batch that has padding.
    is_additive = mask.guessed and found.is_floating_point() and not (found > 0).any()
    kept = found == 0 if mask.zero_keeps or is_additive else found != 0
    if mask.argument == "labels":
        kept = found >= 0
    return kept[..., None] if values.ndim == 3 else kept


def _decoders_mask(arguments: Mapping[str, Any]) -> str:
    """The argument that marks a decoder's padding. It needs no mask to run, so it often gets none."""
    if arguments.get("decoder_attention_mask") is not None:
        return "decoder_attention_mask"
    source, target, labels = (arguments.get(key) for key in ("input_ids", "decoder_input_ids", "labels"))
    if isinstance(source, Tensor) and isinstance(target, Tensor) and target[..., 1:].equal(source[..., :-1]):
        return "attention_mask"
    if isinstance(labels, Tensor) and labels.ndim == 2 and not labels.is_floating_point():
        return "labels"
    # Given nothing else, a decoder such as BART's reads the source.
    is_fed = any(str(key).startswith("decoder_") for key in arguments)
    return "decoder_attention_mask" if is_fed else "attention_mask"


def _fitted(arguments: Mapping[str, Any], key: str, values: Tensor) -> Tensor | None:
    mask = arguments.get(key)
    if not isinstance(mask, torch.Tensor) or mask.ndim != 2 or values.ndim not in (2, 3):
        return None
    if arguments.get("past_key_values") is not None:  # the mask covers the cached positions too
        mask = mask[:, -values.shape[1] :]
    return mask if mask.shape == values.shape[:2] else None

"""Texts, images and sounds to batches, with their names and labels."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import groupby, islice
from typing import Any

import torch
from torch.utils.data import default_collate

from nsreport.config.options import InputOptions
from nsreport.config.specs import is_sound
from nsreport.errors import InputError
from nsreport.graph.nests import map_tensors, tensors_in
from nsreport.inputs.cutting import is_text
from nsreport.inputs.encoding.images import make_image_encoder
from nsreport.inputs.encoding.sounds import SoundEncoder
from nsreport.inputs.encoding.text import Tokens, make_encoder
from nsreport.inputs.files.classes import read_labels
from nsreport.inputs.files.samples import Samples
from nsreport.inputs.files.tables.columns import find_column, label_names, text_names
from nsreport.inputs.parameters import read_parameters


@dataclass(frozen=True)
class Encoded:
    """One batch in any form that a user may give, and what is known beside it."""

    item: object
    labels: Any = None
    names: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    is_text: bool = False


def encode_samples(samples: Samples, size: int, options: InputOptions, model: object) -> Iterator[Encoded]:
    """Only one batch of images is open at a time."""
    labels = read_labels(samples, model)
    count = min(len(samples.names), options.max_samples or len(samples.names))
    notes = (*samples.notes, *labels.notes, *_one_class_left(labels.values, count))
    if samples.folder and count and is_sound(samples.names[0]):
        yield from _sounds(
            samples,
            labels.values,
            notes,
            size,
            SoundEncoder(options.preprocessor or options.tokenizer, model),
        )
        return
    encode = _encoder(samples, options, model) if count else list
    for start in range(0, count, size):
        rows = slice(start, min(start + size, count))
        names = list(samples.names[rows])
        given = None if labels.values is None else labels.values[rows]
        yield _by_row(Encoded(encode(names), given, (*names,), notes, is_text=samples.folder is None))


def text_encoder(options: InputOptions, model: object) -> Callable[[object], Encoded]:
    """Tokenizes a batch of lines, of lines and labels, or of named columns. Any other stays as it is."""
    tokenize = cache(partial(make_encoder, options, model))
    parameters = read_parameters(model)

    def encode(item: Any) -> Encoded:
        texts, labels = item, None
        if isinstance(item, list | tuple) and len(item) == 2 and is_text(item[0]):
            texts, labels = item
        elif isinstance(item, Mapping) and options.tokenizer and not parameters.holds_inputs(item):
            columns = [key for key in item if isinstance(key, str)]
            texts = item.get(find_column(columns, text_names(options), "A batch"))
            labels = item.get(find_column(columns, label_names(options), "A batch"))
            if is_text(texts) and labels is None and options.label_column and label_names(options):
                raise InputError(
                    f"The inputs have no column `{options.label_column}`. Check `--label-column`."
                )
        if not is_text(texts):
            return Encoded(item)
        return _by_row(Encoded(tokenize(labels is not None)(list(texts)), labels, tuple(texts), is_text=True))

    return encode


def _by_row(encoded: Encoded) -> Encoded:
    """Each part of a long text gets that text's name and label."""
    tokens, labels = encoded.item, encoded.labels
    if not isinstance(tokens, Tokens):
        return encoded
    if len(tokens.sources) > len(encoded.names):
        labels = None if labels is None else _rows(labels, tokens.sources)
    names = tuple(encoded.names[row] for row in tokens.sources)
    return replace(encoded, labels=labels, names=names, notes=encoded.notes + tokens.notes)


def _rows(labels: Any, rows: Sequence[int]) -> Any:
    return labels[list(rows)] if isinstance(labels, torch.Tensor) else [labels[row] for row in rows]


def _sounds(
    samples: Samples, labels: Any, notes: tuple[str, ...], size: int, encoder: SoundEncoder
) -> Iterator[Encoded]:
    """Neighbours share a batch only if they have one shape."""
    assert samples.folder
    pieces = (
        (item, row, is_whole)
        for row, name in enumerate(samples.names)
        for item, is_whole in encoder.pieces(samples.folder / name)
    )
    long = f"Sounds of over {encoder.seconds} seconds were cut into equal samples"
    long += ", which WER leaves out." if samples.transcripts else "."
    for _, alike in groupby(pieces, lambda piece: [each.shape for each in tensors_in(piece[0])]):
        while group := list(islice(alike, size)):
            items, rows, are_whole = zip(*group, strict=True)
            given = None if labels is None else _rows(labels, rows)
            if samples.transcripts:
                given = [samples.transcripts[row] * is_whole for _, row, is_whole in group]
            names = tuple(samples.names[row] for row in rows)
            item = default_collate([map_tensors(lambda each: each[0], one) for one in items])
            yield Encoded(item, given, names, notes + (long,) * (not all(are_whole)))


def _encoder(samples: Samples, options: InputOptions, model: object) -> Callable[[list[str]], object]:
    folder = samples.folder
    if folder is None:
        return make_encoder(options, model, samples.labels is not None)
    encode = make_image_encoder(options.preprocessor or options.tokenizer, model, folder / samples.names[0])
    return lambda names: encode([folder / name for name in names])


def _one_class_left(labels: object, count: int) -> tuple[str, ...]:
    """A table that is sorted by label starts with one class."""
    if (
        isinstance(labels, torch.Tensor)
        and count > 1
        and len(labels[:count].unique()) == 1 < len(labels.unique())
    ):
        return (
            f"The first {count:,} samples all have one label. Shuffle the rows, or raise `--max-samples`.",
        )
    return ()

"""Texts, images and sounds to batches, with their names and labels."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import cache, partial
from typing import Any

from torch import Tensor

from nsreport.config.options import InputOptions
from nsreport.config.specs import is_sound
from nsreport.errors import InputError
from nsreport.inputs.cutting import is_text
from nsreport.inputs.encoding.encoded import Encoded
from nsreport.inputs.encoding.images import make_image_encoder
from nsreport.inputs.encoding.sounds import encode_sounds
from nsreport.inputs.encoding.text import make_encoder
from nsreport.inputs.files.classes import read_labels
from nsreport.inputs.files.samples import Samples
from nsreport.inputs.files.tables.table import Wanted, find_column
from nsreport.inputs.parameters import read_parameters


def encode_samples(samples: Samples, size: int, options: InputOptions, model: object) -> Iterator[Encoded]:
    """Only one batch of images or sounds is open at a time."""
    labels, notes = read_labels(samples, model)
    names = samples.names[: options.max_samples]
    notes = [*samples.notes, *notes, *_one_class_left(labels, len(names))]
    spec = options.preprocessor or options.tokenizer
    if samples.folder and is_sound(names[0]):
        for batch in encode_sounds(samples, labels, size, spec, model):
            yield replace(batch, notes=(*notes, *batch.notes))
    elif names:
        if samples.folder:
            encode = make_image_encoder(spec, model, samples.folder, names[0])
        else:
            encode = make_encoder(options, model, samples.labels is not None)
        for start in range(0, len(names), size):
            rows = slice(start, min(start + size, len(names)))
            batch = encode(list(names[rows]), None if labels is None else labels[rows])
            yield replace(batch, notes=(*notes, *batch.notes))


def text_encoder(options: InputOptions, model: object) -> Callable[[object], Encoded]:
    """Tokenizes a batch of lines, of lines and labels, or of named columns. Any other stays as it is."""
    tokenize = cache(partial(make_encoder, options, model))
    parameters, wanted = read_parameters(model), Wanted.by(options)

    def encode(item: Any) -> Encoded:
        texts, labels = item, None
        if isinstance(item, list | tuple) and len(item) == 2 and is_text(item[0]):
            texts, labels = item
        elif isinstance(item, Mapping) and options.tokenizer and not parameters.holds_inputs(item):
            columns = [key for key in item if isinstance(key, str)]
            texts = item.get(find_column(columns, wanted.text, "A batch"))
            labels = item.get(find_column(columns, wanted.labels, "A batch"))
            if is_text(texts) and labels is None and options.label_column and wanted.labels:
                raise InputError(
                    f"The inputs have no column `{options.label_column}`. Check `--label-column`."
                )
        return tokenize(labels is not None)(list(texts), labels) if is_text(texts) else Encoded(item)

    return encode


def _one_class_left(labels: object, count: int) -> Iterator[str]:
    """A table that is sorted by label starts with one class."""
    if isinstance(labels, Tensor) and count > 1 and len(labels[:count].unique()) == 1 < len(labels.unique()):
        yield f"The first {count:,} samples all have one label. Shuffle the rows, or raise `--max-samples`."

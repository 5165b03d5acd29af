"""Inputs, in whatever form the user has them, to batches."""

from collections.abc import Iterable, Iterator, Sized
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from torch.utils.data import DataLoader, Dataset

from nsreport.config.importing import existing_path, import_object, running_user_code
from nsreport.config.options import InputOptions
from nsreport.config.specs import CodeSpec, PathSpec, parse_spec
from nsreport.errors import ConfigError, InputError
from nsreport.inputs import cutting
from nsreport.inputs.batch import Batch, Decoding
from nsreport.inputs.encoding.encoded import Encoded
from nsreport.inputs.encoding.huggingface import saved_beside
from nsreport.inputs.encoding.padding import needs_padding_moved, padded_on_the_right, without_padding
from nsreport.inputs.encoding.preprocessing import encode_samples, text_encoder
from nsreport.inputs.encoding.text_batches import fit_texts
from nsreport.inputs.files.input_files import NamedArrays, read_input_file
from nsreport.inputs.files.samples import Samples
from nsreport.inputs.grouping import is_one_block, walk
from nsreport.inputs.labels import to_batch, to_labelled_batch
from nsreport.inputs.lists import read_list
from nsreport.inputs.parameters import Parameters, read_parameters
from nsreport.inputs.seeding import seeded
from nsreport.tasks import task_of

DEFAULT_BATCH_SIZE = 16
# Without --batch-size, arrays up to this size stay whole: they may be all that an exported model accepts.
WHOLE_SAMPLES, WHOLE_BYTES = 256, 16 * 10**6
# Without --max-samples, a source of unknown length is taken to be endless beyond these.
ENDLESS_BATCHES, ENDLESS_BYTES = 10_000, 4 * 10**9


def load_batches(options: InputOptions, model: object) -> Iterator[Batch]:
    """The batches of `options.inputs`. The model is only inspected, to tell labels from arguments."""
    if options.inputs is None:
        raise ConfigError("There are no inputs. Pass `--inputs`, or set `inputs` in nsreport.toml.")
    spec = parse_spec(options.inputs)
    if isinstance(spec, PathSpec):
        source: object = Path(spec.path)
    elif isinstance(spec, CodeSpec) and not spec.weights:
        with seeded(options.seed):
            source = import_object(spec)
    else:
        raise InputError(f"`{options.inputs}` names a model. Inputs are a file or `file.py:name`.")
    return as_batches(source, options, model)


def as_batches(source: object, options: InputOptions, model: object) -> Iterator[Batch]:
    """The batches of a Path, tensor, mapping, iterable, Dataset or DataLoader, or of a factory of one."""
    if options.tokenizer is None and options.preprocessor is None:
        options = options.model_copy(update=dict.fromkeys(("tokenizer", "preprocessor"), saved_beside(model)))
    with seeded(options.seed):
        if isinstance(source, Path):
            source = read_input_file(existing_path(str(source), InputError), options, model)
        if isinstance(source, torch.nn.Module):
            raise InputError("The inputs are a model. Expected batches, or a function that returns them.")
        if callable(source) and (isinstance(source, type) or not isinstance(source, Iterable | Dataset)):
            with running_user_code(f"Building `{options.inputs or 'the inputs'}`", InputError):
                source = source()
        for batch in _read(source, options, model):
            yield _ready_to_generate(batch, model)


def _ready_to_generate(batch: Batch, model: object) -> Batch:
    """A transcriber whose decoder is given nothing writes its own text."""
    task = task_of(model)
    is_fed = batch.args[1:] or any(key == "labels" or key.startswith("decoder_") for key in batch.kwargs)
    if not (task and task.transcribes and task.is_encoder_decoder) or is_fed:
        return batch
    start = torch.full((batch.size, 1), task.model.generation_config.decoder_start_token_id or 0)
    named = dict(zip([task.model.main_input_name], batch.args, strict=False))
    return replace(
        batch, args=(), kwargs={**named, **batch.kwargs, "decoder_input_ids": start}, decoding=Decoding()
    )


def _read(source: Any, options: InputOptions, model: object) -> Iterator[Batch]:
    parameters, moves_padding = read_parameters(model), needs_padding_moved(options, model)
    is_block = is_one_block(source, parameters, options.labels)
    group_size = options.batch_size or DEFAULT_BATCH_SIZE
    if isinstance(source, Samples):
        task = task_of(model)
        size = options.batch_size or (task and task.batch_size) or group_size
        items = encode_samples(source, size, options, model)
    else:
        given = [source] if is_block else walk(source, group_size, options.max_samples)
        items = map(text_encoder(options, model), given)
    # A generator may fill one buffer again and again.
    copy = not is_block and not isinstance(source, list | tuple)
    allowance = _Allowance(options.max_samples, may_be_endless=not _has_length(source))
    list_reading = None
    for index, encoded in enumerate(items):
        item, labels = cutting.to_tensors((encoded.item, encoded.labels), copy=copy)
        with _naming("The input" if is_block else f"Batch {index} of the inputs"):
            if labels is None:
                batch = to_batch(item, parameters, options.labels)
            else:
                batch = to_labelled_batch(item, labels, parameters)
            cutting.check_has_data(batch)
            if isinstance(encoded.item, NamedArrays):
                batch = _by_position(batch, parameters)
            list_reading = list_reading or read_list(batch, parameters)
            batch = _with_names_and_notes(list_reading.apply(batch), encoded)
            batch = padded_on_the_right(batch) if moves_padding else batch
            size = options.batch_size or (_default_size(batch) if is_block else batch.size)
            if encoded.is_text and not options.batch_size:
                batch, fitting = fit_texts(batch, model, options.max_memory)
                size = min(size, fitting, group_size if encoded.has_long_texts else size)
            for part in without_padding(batch, encoded.lengths) if encoded.lengths else [batch]:
                yield from allowance.take(part, size)
                if allowance.samples_left == 0:
                    return


def _with_names_and_notes(batch: Batch, encoded: Encoded) -> Batch:
    names = encoded.names or batch.names
    # A tokenizer that splits long texts gives more rows, and then no name is sure to be the right one.
    names = names if len(names) == batch.size else ()
    return replace(batch, names=_printable(names), notes=_printable(encoded.notes + batch.notes))


def _printable(texts: Iterable[str]) -> tuple[str, ...]:
    """A file name that is not UTF-8 holds lone surrogates, which a report cannot be saved with."""
    return tuple(text.encode(errors="replace").decode() for text in texts)


@dataclass
class _Allowance:
    """How much more may be read."""

    samples_left: int | None
    may_be_endless: bool
    batches: int = 0
    size_bytes: int = 0

    def take(self, batch: Batch, size: int) -> Iterator[Batch]:
        if self.may_be_endless and (self.samples_left is None or not batch.size):
            self.batches += 1
            self.size_bytes += cutting.count_bytes(batch)
        if self.batches > ENDLESS_BATCHES or self.size_bytes > ENDLESS_BYTES:
            raise InputError(
                f"is past the limit of {ENDLESS_BATCHES:,} batches or {ENDLESS_BYTES / 1e9:g} GB for inputs "
                "of unknown length. Pass `--max-samples` to say how many samples to read."
            )
        for piece in cutting.cut(batch, size) if batch.size else ():
            if self.samples_left is not None:
                piece = next(cutting.cut(piece, self.samples_left))
                self.samples_left -= piece.size
            yield piece
            if self.samples_left == 0:
                return


def _by_position(batch: Batch, parameters: Parameters) -> Batch:
    """A lone array is the first argument: quantizing may rename it, as `QuantWrapper` does."""
    if len(batch.kwargs) == 1 and (len(parameters.named) <= 1 or parameters.named.isdisjoint(batch.kwargs)):
        return replace(batch, args=tuple(batch.kwargs.values()), kwargs={})
    return batch


def _default_size(block: Batch) -> int:
    is_small = block.size <= WHOLE_SAMPLES and cutting.count_bytes(block) <= WHOLE_BYTES
    return block.size if is_small or cutting.odd_length(block) is not None else DEFAULT_BATCH_SIZE


def _has_length(source: object) -> bool:
    if not isinstance(source, DataLoader):
        return isinstance(source, Sized | Samples)
    try:
        return len(source) >= 0
    except TypeError:
        return False


@contextmanager
def _naming(subject: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{subject} {error}") from None

"""Batches on disk, so that every backend and commit reads the same tensors in flat memory."""

import hashlib
import io
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import overload

import torch

from nsreport.errors import InputError, explaining
from nsreport.graph.nests import map_tensors
from nsreport.inputs.batch import Batch
from nsreport.report.schema import Inputs


def write_batches(batches: Iterable[Batch], folder: Path) -> Inputs:
    folder.mkdir(parents=True, exist_ok=True)
    for stale in folder.glob("batch-*.pt"):
        stale.unlink()
    return describe_batches(_write(batch, _path(folder, index)) for index, batch in enumerate(batches))


def describe_batches(batches: Iterable[Batch]) -> Inputs:
    """The hash covers values, types, shapes and structure, not the layout in memory or the samples' names."""
    digest, of_labels, count, samples = hashlib.sha256(), hashlib.sha256(), 0, 0
    notes: dict[str, None] = {}
    for batch in batches:
        for piece in _pieces((batch.args, batch.kwargs, batch.labels)):
            digest.update(piece)
        is_listed = isinstance(batch.labels, list | tuple) or getattr(batch.labels, "ndim", 0) > 0
        for label in batch.labels if is_listed else [batch.labels] * (batch.labels is not None):
            for piece in _pieces(label.item() if getattr(label, "ndim", 1) == 0 else label):
                of_labels.update(piece)
        count, samples = count + 1, samples + batch.size
        notes.update(dict.fromkeys(batch.notes))
    if not count:
        raise InputError("The inputs hold no batches. Give at least one; a used-up iterator gives none.")
    labels = "" if of_labels.digest() == hashlib.sha256().digest() else of_labels.hexdigest()
    return Inputs(
        sha256=digest.hexdigest(), batches=count, samples=samples, notes=list(notes), labels_sha256=labels
    )


class SpooledBatches(Sequence[Batch]):
    """What `write_batches` wrote. Each access reads the batch anew."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._count = sum(1 for _ in folder.glob("batch-*.pt"))

    def __len__(self) -> int:
        return self._count

    @overload
    def __getitem__(self, index: int) -> Batch: ...
    @overload
    def __getitem__(self, index: slice) -> Sequence[Batch]: ...
    def __getitem__(self, index: int | slice) -> Batch | Sequence[Batch]:
        if isinstance(index, slice):
            return [self[position] for position in range(self._count)[index]]
        # This run wrote the file itself, and a batch may hold the user's own classes.
        batch: Batch = torch.load(_path(self._folder, range(self._count)[index]), weights_only=False)
        return batch


def _path(folder: Path, index: int) -> Path:
    return folder / f"batch-{index}.pt"


def _write(batch: Batch, path: Path) -> Batch:
    # torch.save writes all of a view's storage; a clone has only its own values.
    args, kwargs, labels = map_tensors(torch.clone, (batch.args, dict(batch.kwargs), batch.labels))
    content = io.BytesIO()
    advice = "Keep to tensors, numbers and strings, in lists, tuples and mappings."
    with explaining(InputError, "A batch cannot be saved for the workers", advice):
        torch.save(replace(batch, args=args, kwargs=kwargs, labels=labels, notes=()), content)
    try:
        path.write_bytes(content.getbuffer())
    except OSError as problem:
        raise InputError(
            f"The inputs cannot be written to the temporary folder: {problem.strerror}. "
            "Free some space, point TMPDIR elsewhere, or lower `--max-samples`."
        ) from problem
    return batch


def _pieces(value: object, depth: int = 0) -> Iterator[bytes | memoryview]:
    if depth > 20:  # An object that refers to itself.
        return
    if isinstance(value, torch.Tensor):
        yield from _tensor_pieces(value.detach().cpu())
    elif isinstance(value, Mapping):
        yield f"mapping {len(value)};".encode()
        for key in sorted(value, key=str):
            yield from _pieces((key, value[key]), depth + 1)
    elif isinstance(value, list | tuple):
        yield f"sequence {len(value)};".encode()
        for item in value:
            yield from _pieces(item, depth + 1)
    elif hasattr(value, "__dict__"):
        # The default repr holds an address, which differs from run to run.
        public = {key: item for key, item in vars(value).items() if not key.startswith("__")}
        yield from _pieces((type(value).__name__, {} if callable(value) else public), depth + 1)
    else:
        yield f"{value!r};".encode()


def _tensor_pieces(tensor: torch.Tensor) -> Iterator[bytes | memoryview]:
    if tensor.is_nested:
        yield from _pieces(tensor.unbind())
        return
    yield f"{tensor.dtype} {list(tensor.shape)};".encode()
    dense = tensor.dequantize() if tensor.is_quantized else tensor.to_dense()
    flat = torch.empty(dense.numel(), dtype=dense.dtype)
    flat.view(dense.shape).copy_(dense)
    yield flat.view(torch.uint8).numpy().data

"""Holds logged tensors in memory up to a budget, and on disk past it."""

import itertools
import shutil
import tempfile
import weakref
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path

import torch
from torch import Tensor
from torch.nn.parameter import is_lazy

from nsreport.config.memory import DEFAULT_MEMORY_BYTES, memory_beside
from nsreport.errors import ComparisonError, is_out_of_memory
from nsreport.graph.tensors import storage_of
from nsreport.graph.weights import inner_tensors
from nsreport.measuring.layers.allocator import returning_freed_memory

# Comparing one layer holds both outputs, their difference and a replacement.
_WORKING_COPIES = 4
_SMALL_BYTES = 4096


class LoggedTensor:
    """A logged tensor. Dropping this frees it."""

    def __init__(self, content: Tensor | Path) -> None:
        self._content = content

    def get(self) -> Tensor:
        """Do not write to it."""
        if isinstance(self._content, Tensor):
            return self._content
        loaded: Tensor = torch.load(self._content, weights_only=False)  # this run wrote it
        return loaded

    @property
    def is_on_disk(self) -> bool:
        """Then `get` gives a new tensor each time, which may be written to."""
        return isinstance(self._content, Path)


class Store:
    def __init__(self, max_memory: int | None) -> None:
        self._max_memory = max_memory
        self._budget_bytes = max_memory or DEFAULT_MEMORY_BYTES
        self._held_bytes = self._reserved_bytes = 0
        self._model_bytes: dict[int, int] = {}
        self._folder: tempfile.TemporaryDirectory[str] | None = None
        self._numbers = itertools.count()
        self._allocator = ExitStack()

    def close(self) -> None:
        self._allocator.close()
        if self._folder:
            self._folder.cleanup()

    def make_room_for(self, weights: Iterable[Tensor]) -> None:
        """Unless --max-memory says otherwise, the larger the models, the less is held beside them."""
        parts = (part for weight in weights if not is_lazy(weight) for part in inner_tensors(weight))
        self._model_bytes |= {storage_of(part): part.numel() * part.element_size() for part in parts}
        left_bytes = memory_beside(sum(self._model_bytes.values()))
        self._budget_bytes = self._max_memory or left_bytes
        if left_bytes < DEFAULT_MEMORY_BYTES:
            self._allocator.enter_context(returning_freed_memory())

    def reserve(self, largest_bytes: int, logged_bytes: int, batch_size: int) -> None:
        """Keeps room to work on the largest layer, and refuses a batch that cannot fit."""
        working = _WORKING_COPIES * largest_bytes
        if self._max_memory is not None and working > self._max_memory:
            raise ComparisonError(
                f"Comparing the largest layer takes {_size(working)} for a batch of {batch_size}, and "
                f"--max-memory is {_size(self._max_memory)}. "
                + _advice(batch_size * self._max_memory // working)
            )
        self._reserved_bytes = working
        room = max(self._budget_bytes - working, 0) + shutil.disk_usage(tempfile.gettempdir()).free
        if logged_bytes > room:
            raise ComparisonError(
                f"A batch of {batch_size} logs {_size(logged_bytes)}, and --max-memory and the temporary "
                f"folder's disk have {_size(room)} together. {_advice(batch_size * room // logged_bytes)}"
            )

    def hold(self, tensor: Tensor, *, copy: bool = True) -> LoggedTensor:
        """`copy` is needed unless nothing else can write to the tensor."""
        tensor = tensor.detach()
        size = tensor.numel() * tensor.element_size()
        if self._held_bytes + size <= self._budget_bytes - self._reserved_bytes or size < _SMALL_BYTES:
            held = LoggedTensor(_copy(tensor) if copy else tensor)
            self._held_bytes += size
            weakref.finalize(held, self._release, size)
            return held
        self._folder = self._folder or tempfile.TemporaryDirectory(prefix="nsreport-")
        path = Path(self._folder.name, str(next(self._numbers)))
        try:
            own = tensor.clone() if tensor.untyped_storage().nbytes() > size else tensor
            torch.save(own, path, _use_new_zipfile_serialization=False)  # no checksum, so twice as fast
        except (OSError, RuntimeError) as error:
            if is_out_of_memory(error):
                raise
            raise ComparisonError(
                "The temporary folder's disk is full, so activations past --max-memory cannot be kept. "
                "Free some space, raise --max-memory or use smaller batches."
            ) from error
        held = LoggedTensor(path)
        weakref.finalize(held, path.unlink, missing_ok=True)
        return held

    def _release(self, size: int) -> None:
        self._held_bytes -= size


def _copy(tensor: Tensor) -> Tensor:
    """Quantized kernels put channels last and float ones first: reorder the bytes once, while copying."""
    return tensor.contiguous() if tensor.is_quantized and not tensor.is_contiguous() else tensor.clone()


def _size(count: int) -> str:
    return f"{count / 1e6:,.1f} MB"


def _advice(batch_size: int) -> str:
    if batch_size:
        return f"A batch size of {batch_size} would fit."
    return "Even a batch size of 1 would not fit: raise --max-memory or use shorter samples."

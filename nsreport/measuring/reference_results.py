"""The reference's results, from the head's worker to those of other commits."""

import math
import shutil
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from nsreport.graph.differences import INCOMPARABLE, compare, energy
from nsreport.graph.nests import tensors_in
from nsreport.inputs.batch import Batch
from nsreport.measuring.outputs.leaves import Leaf, LeafFinder
from nsreport.report.renaming import renamed
from nsreport.report.schema import Sums
from nsreport.report.sums import add

_SKETCH_WIDTH = 4093
_MOST_SAVED_BYTES = 4 * 10**9


class ReferenceResults:
    """Saves a sketch of every result, and the results themselves while there is room."""

    def __init__(self, folder: Path, is_whole: bool = True) -> None:
        self._folder = folder
        self._room_bytes = min(_MOST_SAVED_BYTES, shutil.disk_usage(folder).free // 4) * is_whole

    def stand_in(self, index: int) -> Any:
        """A result that saves running the reference, or None."""
        return None

    def add(self, result: Any, batch: Batch, index: int) -> None:
        torch.save(_sketch(result, batch.size), self._folder / f"sketch-{index}.pt")
        if batch.decoding and batch.decoding.written is not None:
            torch.save((batch.decoding.written, batch.decoding.prompt), self._folder / f"tokens-{index}.pt")
        path = self._folder / f"reference-{index}.pt"
        if self._room_bytes > 0:
            try:
                torch.save(
                    result, path, _use_new_zipfile_serialization=False
                )  # no checksum, so twice as fast
                self._room_bytes -= path.stat().st_size
            except Exception:  # a user's class may refuse in any way
                self._room_bytes = 0
                path.unlink(missing_ok=True)


class HeadsResults(ReferenceResults):
    """In another commit's worker: how far the head's reference is from this one."""

    def __init__(self, folder: Path) -> None:
        super().__init__(folder)
        self.drift = Sums()
        self.is_shared = False

    def stand_in(self, index: int) -> Any:
        return self._saved(index) if self.is_shared else None

    def transcripts(self) -> dict[int, tuple[Tensor, int]]:
        """What the head's reference generated for each batch, and the length of its prompt."""
        files = self._folder.glob("tokens-*.pt")
        return {int(file.stem.partition("-")[2]): torch.load(file, weights_only=True) for file in files}

    def equals(self, result: Any, index: int) -> bool:
        saved = self._saved(index)
        if type(saved) is not type(result):
            return False
        both = [LeafFinder().find(each, 0) for each in (saved, result)]
        left, right = (tensors_in([k.values for k in each.values() if isinstance(k, Leaf)]) for each in both)
        return list(both[0]) == list(both[1]) and bool(left) and all(map(torch.equal, left, right))

    def add(self, result: Any, batch: Batch, index: int) -> None:
        of_head, own = (
            torch.load(self._folder / f"sketch-{index}.pt", weights_only=True),
            _sketch(result, batch.size),
        )
        names = renamed(*({name: (name, None) for name in each} for each in (own, of_head)))
        self.drift = add(self.drift, Sums() if names or not own else INCOMPARABLE)
        for at_head, name in names.items():
            self.drift = add(self.drift, compare(own[name], of_head[at_head]))

    def _saved(self, index: int) -> Any:
        # This run wrote the file. A class that this commit lacks only means that the reference is run.
        with suppress(Exception):
            return torch.load(self._folder / f"reference-{index}.pt", weights_only=False)
        return None


def _sketch(result: Any, batch_size: int) -> dict[str, Tensor]:
    """Folds each output onto a few thousand values with random signs, which keeps distances on average."""
    sketches = {}
    for name, leaf in LeafFinder().find(result, batch_size).items():
        if isinstance(leaf, Leaf):
            flat = leaf.values.detach().reshape(-1).float()
            if not math.isfinite(energy(flat)):
                flat = flat.nan_to_num(0, 0, 0)
                flat = flat.masked_fill(flat.abs() > 1e30, 0)
            count = len(flat) // _SKETCH_WIDTH
            rows, rest = flat.split([count * _SKETCH_WIDTH, len(flat) % _SKETCH_WIDTH])
            signs = torch.randint(2, (count,), generator=torch.Generator().manual_seed(0)) * 2.0 - 1
            sketches[name] = torch.cat([signs @ rows.view(count, -1), rest]) if count else rest.clone()
    return sketches

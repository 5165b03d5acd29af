"""Hashes of a model, and small sketches of its outputs that another process can compare with."""

import hashlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from nsreport.graph.differences import INCOMPARABLE, compare
from nsreport.graph.nests import tensors_in
from nsreport.graph.trace import Trace
from nsreport.graph.weights import inner_tensors, is_subclass
from nsreport.measuring.outputs.leaves import Leaf, LeafFinder
from nsreport.report.schema import Fingerprint, Sums
from nsreport.report.sums import add
from nsreport.runtimes.torch.quantization.coding import coding_of

_SKETCH_WIDTH = 4093
Sketch = dict[str, Tensor]


def digest(tensors: Iterable[Tensor]) -> str:
    sha = hashlib.sha256()
    for tensor in tensors:
        for part in _plain_parts(tensor):
            sha.update(f"{part.dtype}{tuple(part.shape)}".encode())
            sha.update(part.contiguous().reshape(-1).view(torch.uint8).numpy().data)
    return sha.hexdigest()


def _plain_parts(tensor: Any) -> list[Tensor]:
    if is_subclass(tensor):
        return [part for item in inner_tensors(tensor) for part in _plain_parts(item)]
    if tensor.is_quantized and (coding := coding_of(tensor)):
        return tensors_in([tensor.int_repr(), coding.scale, coding.zero_point])
    return [tensor.detach().to_dense()]


def fingerprint(traced: Trace) -> Fingerprint:
    grids = [(op.function, op.grid, op.input_grid) for op in traced.graph.ops if op.grid or op.input_grid]
    codings = [
        (weight.coding.dtype, weight.coding.granularity(weight.shape))
        for weights in traced.weights.values()
        for weight in weights
        if weight.coding
    ]
    settings = hashlib.sha256(repr((grids, codings)).encode()).hexdigest()
    return Fingerprint(weights=digest(traced.constants), settings=settings)


def sketch(result: Any, batch_size: int) -> Sketch:
    """Folds each output onto a few thousand values with random signs, which keeps distances on average."""
    sketches = {}
    for name, leaf in LeafFinder().find(result, batch_size).items():
        if isinstance(leaf, Leaf):
            flat = leaf.values.detach().reshape(-1).float().nan_to_num(0, 0, 0)
            flat = flat.masked_fill(flat.abs() > 1e30, 0)
            rows = torch.nn.functional.pad(flat, (0, -len(flat) % _SKETCH_WIDTH)).reshape(-1, _SKETCH_WIDTH)
            signs = torch.randint(2, (len(rows),), generator=torch.Generator().manual_seed(0)) * 2.0 - 1
            sketches[name] = (signs @ rows)[: len(flat)].clone()
    return sketches


def save_sketches(folder: Path, index: int, batch_size: int, reference: Any, candidate: Any) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    hashes = [_exact(result, batch_size) for result in (reference, candidate)]
    torch.save((sketch(reference, batch_size), *hashes), folder / f"{index}.pt")


def compare_sketches(
    folder: Path, index: int, batch_size: int, reference: Any, candidate: Any
) -> tuple[Sums, bool]:
    """How far the saved reference is from this one, and whether both models' outputs are the very same."""
    saved, *hashes = torch.load(folder / f"{index}.pt", weights_only=True)
    ours = sketch(reference, batch_size)
    # Renamed outputs are compared in their order. The gate names those that came or went.
    gone, new = [name for name in ours if name not in saved], [name for name in saved if name not in ours]
    names = [(name, name) for name in ours if name in saved]
    names += zip(gone, new, strict=False) if len(gone) == len(new) else ()
    drift = Sums() if names or not ours else INCOMPARABLE
    for name, saved_name in names:
        drift = add(drift, compare(ours[name], saved[saved_name]))
    is_same = None not in hashes and hashes == [_exact(each, batch_size) for each in (reference, candidate)]
    return drift, is_same


def _exact(result: Any, batch_size: int) -> str | None:
    """None if a part of the result cannot be read, since a metric may read it."""
    found = LeafFinder().find(result, batch_size)
    if any(not isinstance(each, Leaf) and each.why == "unreadable" for each in found.values()):
        return None
    leaves = [each for each in found.values() if isinstance(each, Leaf)]
    return f"{list(found)}{digest(tensors_in([(leaf.values, leaf.present) for leaf in leaves]))}"

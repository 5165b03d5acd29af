"""Hashes of a model."""

import hashlib
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor
from xxhash import xxh3_128

from nsreport.graph.nests import tensors_in
from nsreport.graph.trace import Trace
from nsreport.graph.weights import inner_tensors, is_subclass
from nsreport.report.schema import Fingerprint
from nsreport.runtimes.torch.quantization.coding import coding_of


def digest(tensors: Iterable[Tensor], algorithm: Callable[[], Any] = hashlib.sha256) -> str:
    hashed = algorithm()
    for tensor in tensors:
        for part in _plain_parts(tensor):
            hashed.update(f"{part.dtype}{tuple(part.shape)}".encode())
            hashed.update(part.contiguous().reshape(-1).view(torch.uint8).numpy().data)
    return str(hashed.hexdigest())


def _plain_parts(tensor: Any) -> list[Tensor]:
    if is_subclass(tensor):
        return [part for item in inner_tensors(tensor) for part in _plain_parts(item)]
    if tensor.is_quantized and (coding := coding_of(tensor)):
        return tensors_in([tensor.int_repr(), coding.scale, coding.zero_point])
    return [tensor.detach().to_dense()]


def fingerprint(traced: Trace) -> Fingerprint:
    grids = [(op.function, op.grid, op.input_grid) for op in traced.graph.ops if op.grid or op.input_grid]
    codings = [
        (weight.coding.dtype, weight.coding.granularity(weight.shape), weight.bytes)
        for weights in traced.weights.values()
        for weight in weights
        if weight.coding
    ]
    settings = hashlib.sha256(repr((grids, codings)).encode()).hexdigest()
    # SHA-256 of all the weights would take as long as a call of the model.
    return Fingerprint(weights=digest(traced.constants, xxh3_128), settings=settings)

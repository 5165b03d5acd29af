"""The matrix product of the passes that nsreport adds, which need not round as the model's own does."""

import platform

import torch
from torch import Tensor

# On AMD's CPUs, torch's usual kernel takes up to twice as long as oneDNN's.
_HAS_ONEDNN = platform.machine() in ("x86_64", "AMD64") and torch.backends.mkldnn.is_available()
# With a smaller matrix, preparing the kernel takes longer than running it.
LARGE_MATRIX = 1 << 16


def times_transposed(values: Tensor, matrix: Tensor) -> Tensor:
    """`values @ matrix.T`, with no gradient."""
    is_dense = matrix.is_contiguous() or matrix.T.is_contiguous()
    is_large = matrix.numel() >= LARGE_MATRIX and values.ndim > 1 and values.numel() > 0
    if _HAS_ONEDNN and is_dense and is_large and values.dtype == matrix.dtype == torch.float32:
        product: Tensor = torch.ops.mkldnn._linear_pointwise(values, matrix, None, "none", [], "")
        return product
    return values @ matrix.T

"""The weights of a module that no reader knows, whose inner ops may not show their scale."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor, nn

from nsreport.graph.differences import energy
from nsreport.graph.tensors import dtype_name, real_values
from nsreport.graph.weights import UNKNOWN, Coding, StoredWeight, bytes_in, probe_linear
from nsreport.matching.layers import Pair
from nsreport.runtimes.torch import modules
from nsreport.runtimes.torch.model import TorchModel
from nsreport.runtimes.torch.quantization import readers

# The error of a probe, as a part of the energy, that float16 arithmetic explains.
_LINEAR = 1e-4
# And that which rounding the inputs to a few bits does.
_ROUNDED = 0.02


def read_weights(
    subject: TorchModel, pair: Pair, reference: Sequence[StoredWeight], traced: Sequence[StoredWeight]
) -> tuple[list[StoredWeight], int] | None:
    """The weights and the bytes stored. None unless the candidate's layer is such a module."""
    if not pair.candidate.ops or not pair.candidate.ops[0].opaque:
        return None
    op = pair.candidate.ops[0]
    module = subject.modules[op.scope.path]
    if modules.is_from_torch(module) or modules.class_name(module) == pair.base.scope.module_class:
        return None
    if readers.kinds_of_module(module):
        return None
    state = [tensor for tensor in module.state_dict().values() if isinstance(tensor, Tensor)]
    size = bytes_in(*state) or sum(weight.bytes for weight in traced)
    if pair.kind != "linear" or len(reference) != 1:
        return [weight for weight in traced if weight.coding is None or weight.coding.scale is not None], size
    matrix = _probed(module, reference[0].matrix_shape[1], subject.weight_dtype)
    if matrix is None:
        return [weight for weight in traced[:1] if _applies(module, weight, subject.weight_dtype)], size
    coding = _stored_coding(state, matrix) or (Coding(UNKNOWN) if op.quantized_weights else None)
    return [StoredWeight("", matrix, coding)], size


def _probed(module: nn.Module, features: int, dtype: torch.dtype) -> Tensor | None:
    """None unless the module is linear in a lone input, which a fixed grid on that input prevents."""
    try:
        matrix = probe_linear(module, features, dtype)
        with torch.no_grad():
            first = torch.eye(2, features, dtype=dtype)
            first[1] = 0
            results = real_values(module(first * 0.37))
    except Exception:  # the user's module may need more than a matrix of inputs
        return None
    column = matrix[:, 0] * float(first[0, 0] * 0.37)
    tolerance = max(_LINEAR, 16 * torch.finfo(dtype).eps ** 2) * (energy(column) + energy(results[1]))
    return matrix if energy(results[0] - results[1] - column) <= tolerance else None


def _applies(module: nn.Module, weight: StoredWeight, dtype: torch.dtype) -> bool:
    """Whether the module multiplies by this matrix, for inputs of some size that suits its grid."""
    matrix = weight.values()
    noise = torch.randn(8, matrix.shape[1], generator=torch.Generator().manual_seed(0))
    for size in 4.0 ** torch.arange(-4, 5):
        inputs = (noise * size).to(dtype)
        try:
            with torch.no_grad():
                given = (real_values(module(inputs)) - real_values(module(-inputs))) / 2
            if energy(given - inputs.float() @ matrix.T) < _ROUNDED * energy(given):
                return True
        except Exception:  # as in `_probed`
            return False
    return False


def _stored_coding(state: Sequence[Tensor], matrix: Tensor) -> Coding | None:
    """A dtype is known only where the module keeps one small number for each weight."""
    largest = max(state, key=Tensor.numel, default=None)
    if largest is None or (largest.is_floating_point() and largest.element_size() > 1):
        return None
    if largest.numel() != matrix.numel() or largest.element_size() > 1:
        return Coding(UNKNOWN)
    coding = Coding(dtype_name(largest.dtype))
    if largest.is_floating_point():
        return coding
    integers = largest.int_repr() if largest.is_quantized else largest
    return replace(coding, narrowed_bits=max(int(integers.max()) - int(integers.min()), 1).bit_length())

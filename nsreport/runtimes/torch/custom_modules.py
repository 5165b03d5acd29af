"""The weights of a module that a user or a library wrote, whose inner ops may not show their scale."""

from collections.abc import Sequence

from torch import Tensor

from nsreport.matching.layers import Pair
from nsreport.runtimes.torch import modules
from nsreport.runtimes.torch.coding import coding_of
from nsreport.runtimes.torch.subject import Subject
from nsreport.runtimes.weights import Coding, StoredWeight, probe_linear


def read_weights(
    subject: Subject, pair: Pair, reference: Sequence[StoredWeight], traced: Sequence[StoredWeight]
) -> tuple[list[StoredWeight], int] | None:
    """The weights and the bytes stored. None unless the candidate's layer is such a module."""
    if not pair.candidate.ops or not pair.candidate.ops[0].opaque:
        return None
    module = subject.modules[pair.candidate.ops[0].scope.path]
    if modules.is_from_torch(module) or modules.class_name(module) == pair.base.scope.module_class:
        return None
    state = [tensor for tensor in module.state_dict().values() if isinstance(tensor, Tensor)]
    size = sum(tensor.numel() * tensor.element_size() for tensor in state) or sum(w.bytes for w in traced)
    if pair.kind != "linear" or len(reference) != 1:
        return [weight for weight in traced if weight.coding is None or weight.coding.scale is not None], size
    features = reference[0].tensor.shape[0 if reference[0].layout == "in-first" else 1]
    try:
        matrix = probe_linear(module, features, subject.weight_dtype)
    except Exception:  # the user's module may need more than a matrix of inputs
        return [], size
    stored = coding_of(max(state, key=Tensor.numel)) if state else None
    simulated = Coding("int8") if pair.candidate.ops[0].quantized_weights else None
    return [StoredWeight("", matrix, Coding(stored.dtype) if stored else simulated)], size

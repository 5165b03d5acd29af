"""Finds SmoothQuant's factors: a product on a layer's input, which the layer's weights undo."""

from collections.abc import Sequence

from torch import Tensor

from nsreport.graph import kinds
from nsreport.graph.ops import Op
from nsreport.graph.trace import Trace
from nsreport.graph.weights import StoredWeight
from nsreport.matching.by_values.weighted_layers import sampled_rows, weights_db
from nsreport.matching.wiring import Wiring

# With the factor, the weights must be clearly nearer to the reference's than without, and than zeros are.
_LEAST_DB, _GAIN_DB = 0.1, 3


def smoothed_layers(reference: Trace, candidate: Trace) -> dict[int, tuple[Op, StoredWeight]]:
    """By the layer's op: the product before it, and its weight with that factor taken in.

    A norm that is spelt out ends in the same product, so only the reference's weights can tell the two apart.
    """
    wiring, found = Wiring(candidate.graph), {}
    known = [weights[0] for weights in reference.weights.values() if weights]
    rows: dict[int, Tensor] = {}

    def nearest_db(weight: StoredWeight, alike: Sequence[StoredWeight]) -> float:
        sample = sampled_rows(weight)
        rows.update({id(each): sampled_rows(each) for each in alike if id(each) not in rows})
        return max(weights_db(rows[id(each)], sample) for each in alike)

    for op in candidate.graph.ops:
        if op.kind not in ("conv", "linear") or not op.has_weights or not op.operands:
            continue
        product, weight = wiring.source(op.operands[0], kinds.TRANSPARENT), candidate.weights[op.index][0]
        factor = candidate.factors.get(product.index) if product.kind in ("mul", "div") else None
        alike = [each for each in known if each.matrix_shape == weight.matrix_shape]
        if factor is None or not alike or weight.layout != "out-first" or len(factor) != weight.shape[1]:
            continue
        columns = factor.repeat_interleave(weight.matrix_shape[1] // len(factor)).reshape(1, -1)
        whole = weight.times(columns=columns)
        with_db, without_db = nearest_db(whole, alike), nearest_db(weight, alike)
        # Weights that are mostly rounded away have little to gain.
        if with_db > max(without_db + min(_GAIN_DB, with_db / 2), _LEAST_DB):
            found[op.index] = product, whole
    return found

"""How well a candidate's weight is the reference's, times a factor for each row and one for each input."""

import torch
from torch import Tensor

from nsreport.graph.weights import StoredWeight, WeightRows

_ROUNDS = 20
# Rounding shrinks some rows more than others, so a factor counts only if it explains this much more.
_CLEARLY = 1.25
# As a part of the energy: float32 products in another order.
_ROUNDING = 1e-10


class Fit:
    """Least squares on some rows. A factor that is not given is fitted."""

    def __init__(
        self, reference: StoredWeight, candidate: StoredWeight, inputs: int, groups: int, most_rows: int
    ) -> None:
        """`inputs` is the number of the layer's input channels."""
        self._weights, self._groups = (reference, candidate), groups
        rows = slice(0, None, -(-reference.matrix_shape[0] // most_rows) if groups == 1 else 1)
        left, right = (WeightRows(weight).applied(rows).double() for weight in self._weights)
        self._count = left.numel()
        shape = groups, len(left) // groups, inputs // groups, -1
        # Each is [group, row, input], summed over a convolution's kernel.
        self._products, self._reference, self._candidate = (
            (a * b).nan_to_num_(0, 0, 0).reshape(shape).sum(-1)
            for a, b in ((left, right), (left, left), (right, right))
        )
        self.ones = torch.ones(inputs, dtype=torch.float64)
        self.columns = self.ones
        for _ in range(_ROUNDS):
            before, self.columns = self.columns, self.fitted_columns(self.fitted_rows(self.columns))
            if torch.allclose(before, self.columns, rtol=1e-6):
                break

    def keep_inputs(self, kept: Tensor) -> None:
        """Leaves the others out of all later errors."""
        kept = self._by_group(kept)
        self._products, self._reference, self._candidate = (
            x * kept for x in (self._products, self._reference, self._candidate)
        )

    def fitted_rows(self, columns: Tensor) -> Tensor:
        columns = self._by_group(columns)
        return _ratio((self._products * columns).sum(2, True), (self._reference * columns**2).sum(2, True))

    def fitted_columns(self, rows: Tensor | float = 1.0) -> Tensor:
        return _ratio((self._products * rows).sum(1), (self._reference * rows**2).sum(1)).flatten()

    def error(self, columns: Tensor, rows: Tensor | float | None = None) -> float:
        factors = self._by_group(columns) * (self.fitted_rows(columns) if rows is None else rows)
        error = (self._candidate - 2 * factors * self._products + factors**2 * self._reference).sum()
        return max(float(error), _ROUNDING * float(self._candidate.sum()))

    @property
    def is_related(self) -> bool:
        """Whether any factors make it the reference's weight."""
        return self.error(self.columns) < float(self._candidate.sum()) / 2

    def is_as_good_as_any(self, error: float) -> bool:
        _, rows, inputs = self._products.shape
        fitted_part = (rows + inputs) * self._groups / self._count
        return error <= (_CLEARLY + 3 * fitted_part) * self.error(self.columns)

    def is_better(self, error: float, than: float) -> bool:
        """By more than chance: four standard deviations of one weight's rounding."""
        return than - error > max(16 * error / self._count, _ROUNDING * float(self._candidate.sum()))

    def all_rows(self, columns: Tensor) -> Tensor:
        """The factor of every row, given those of the inputs."""
        reference, candidate = (WeightRows(weight) for weight in self._weights)
        by_element, found = per_weight(columns.float(), reference.weight, self._groups), []
        for rows in reference.chunks():
            left = reference.applied(rows) * (by_element[rows] if len(by_element) > 1 else by_element)
            found.append(_ratio((left * candidate.applied(rows)).sum(1), left.square().sum(1)))
        return torch.cat(found).double()

    def _by_group(self, columns: Tensor) -> Tensor:
        return columns.reshape(self._groups, 1, -1)


def per_weight(by_input: Tensor, weight: StoredWeight, groups: int) -> Tensor:
    """A factor for each input channel, so that it broadcasts over the weight's rows."""
    height, width = weight.matrix_shape
    by_group = by_input.reshape(groups, -1)
    by_group = by_group.repeat_interleave(width // by_group.shape[1], 1)
    return by_group.repeat_interleave(height // groups, 0) if groups > 1 else by_group


def _ratio(above: Tensor, below: Tensor) -> Tensor:
    return (above / below).nan_to_num_(1, 1, 1)

"""Which factors are undone by the weights that read them."""

from collections.abc import Mapping

import torch
from torch import Tensor

from nsreport.matching.layers import Pair
from nsreport.measuring.layers.moved_scales.channels import ChannelFollower
from nsreport.measuring.layers.moved_scales.fits import Fit
from nsreport.measuring.layers.moved_scales.producers import Matrices, Producer, usable


class Vote:
    def __init__(self, follower: ChannelFollower, readers: Mapping[Pair, Tensor], matrices: Matrices) -> None:
        """`readers` has, for each linear or convolution, the number of each of its input channels."""
        self._readers, self._matrices = readers, matrices
        self._numbers = {each.pair: follower.merged[numbers] for each, numbers in follower.numbers.items()}
        # Of the terms of a sum, the first proposes the factor.
        self._proposers = {
            each.pair: each
            for each, numbers in follower.numbers.items()
            if numbers.equal(self._numbers[each.pair])
        }
        self._ones = torch.ones(len(follower.merged), dtype=torch.float64)
        self._is_returned = torch.zeros_like(self._ones, dtype=torch.bool)
        for op, numbers in follower.dead_ends:
            self._is_returned[follower.merged[numbers]] |= op is None

    def factors(self) -> Tensor:
        """By number, what the candidate's channel is the reference's times; 1 where nothing undoes that."""
        table = self._ones
        for producer in self._proposers.values():
            decided = self._decide(producer, table)
            table = table if decided is None else decided
        return table

    def _decide(self, producer: Producer, table: Tensor) -> Tensor | None:
        """The table with this producer's factors; None if it has none, or if no reader undoes them."""
        numbers = self._numbers[producer.pair]
        proposed = None if self._is_returned[numbers].any() else self._proposal(producer, table)
        if proposed is None:
            return None
        proposal = table.index_put((numbers,), proposed)
        decided, fallback = None, None
        for pair, read in self._readers.items():
            is_read = torch.isin(read, numbers)
            fit = self._matrices.fit(pair) if is_read.any() else None
            if fit is None:
                continue
            fit.keep_inputs(is_read)
            if not fit.is_related:
                continue
            if self._undoes(pair, fit, proposal):
                decided = (table if decided is None else decided).index_put(
                    (read[is_read],), proposal[read[is_read]]
                )
            elif fallback is None and fit.error(fit.columns) < fit.error(fit.ones) / 2:
                expected = _expected(fit, proposal[read], is_read)
                fallback = table.index_put((read[is_read],), expected[is_read])
        # If the readers expect another factor than the one that is given, the producer is the odd one.
        return fallback if decided is None else decided

    def _proposal(self, producer: Producer, table: Tensor) -> Tensor | None:
        if producer.factor is not None:
            return producer.factor
        fit = self._matrices.fit(producer.pair)
        if fit is None:
            return None
        columns = 1 / table[self._readers[producer.pair]] if producer.pair in self._readers else fit.ones
        if not fit.is_as_good_as_any(fit.error(columns)) or fit.is_as_good_as_any(fit.error(columns, 1)):
            return None
        return usable(fit.all_rows(columns))

    def _undoes(self, pair: Pair, fit: Fit, proposal: Tensor) -> bool:
        columns = 1 / proposal[self._readers[pair]]
        error, alone = fit.error(columns), fit.error(columns, 1)
        if not fit.is_as_good_as_any(error):
            return False
        if fit.is_better(error, fit.error(fit.ones)):
            return True
        # One factor for all inputs, or a depthwise layer's, looks like a factor on the rows.
        if fit.is_as_good_as_any(alone):
            return fit.is_better(alone, fit.error(fit.ones, 1))
        return pair in self._proposers and self._decide(self._proposers[pair], proposal) is not None


def _expected(fit: Fit, proposed: Tensor, is_read: Tensor) -> Tensor:
    """The factors that a reader's weights undo."""
    columns = fit.fitted_columns()
    if fit.is_as_good_as_any(fit.error(columns, 1)):
        return usable(1 / columns)
    # Its rows have factors too, which leaves a common one open.
    expected = usable(1 / fit.columns)
    return expected * (proposed / expected)[is_read].median()

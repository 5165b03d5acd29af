"""A weight's figures, which are summed a few rows at a time."""

import pytest
import torch
from pytest import approx
from torch.utils._python_dispatch import TorchDispatchMode

from nsreport.graph.nests import tensors_in
from nsreport.graph.weights import Coding, StoredWeight
from nsreport.measuring.weights.errors import compare_weights
from nsreport.runtimes.torch.quantization.coding import coding_of
from tests.oracle import sqnr

ROWS, WIDTH = 12_000, 256


class LargestNewTensor(TorchDispatchMode):
    size = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **kwargs or {})
        for tensor in () if function.is_view else tensors_in(result):
            self.size = max(self.size, tensor.numel() * tensor.element_size())
        return result


def by_row(table):
    return torch.quantize_per_channel(table, table.abs().amax(1) / 127, torch.zeros(ROWS), 0, torch.qint8)


def as_one(table):
    return torch.quantize_per_tensor(table, table.abs().max().item() / 127, 0, torch.qint8)


@pytest.mark.parametrize("store", [by_row, as_one, torch.Tensor.bfloat16])
def test_a_large_weight_is_never_copied_as_float32(store):
    table = torch.randn(ROWS, WIDTH)
    stored = store(table)
    theirs = StoredWeight("", stored, coding_of(stored) or Coding("bfloat16"))
    with LargestNewTensor() as largest:
        figure, _ = compare_weights("table", StoredWeight("", table, None), theirs)
    assert largest.size <= table.numel()  # the integers themselves
    assert figure.sqnr_db == approx(sqnr([table], [stored]), abs=0.01)
    rows = 10 * (table.square().sum(1) / (stored.dequantize() - table).square().sum(1)).log10()
    assert figure.worst_channel_sqnr_db == approx(rows.min().item(), abs=0.01)
    assert figure.beyond_rounding == 0


def test_other_values_in_the_last_rows_are_beyond_rounding():
    table = torch.randn(ROWS, WIDTH)
    stored = by_row(torch.cat([table[:-100], table[-100:].flip(1)]))
    figure, _ = compare_weights(
        "table", StoredWeight("", table, None), StoredWeight("", stored, coding_of(stored))
    )
    assert figure.beyond_rounding > 0.9


def test_a_weight_that_is_the_same_in_both_models_takes_no_arithmetic():
    table = torch.randn(ROWS, WIDTH)
    for same in (table, table.clone()):
        with LargestNewTensor() as largest:
            figure, _ = compare_weights("table", StoredWeight("", table, None), StoredWeight("", same, None))
        assert (figure.sqnr_db, largest.size) == (200, 0)

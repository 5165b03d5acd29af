"""Rows that come in any order or number. They are paired before their values are compared."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from nsreport.config.importing import import_extra
from nsreport.errors import ComparisonError
from nsreport.inputs.batch import Batch
from nsreport.measuring.outputs.leaves import Leaf, stack
from nsreport.measuring.outputs.reader import OutputPair
from nsreport.report.schema import AnswerSums, BatchAnswers

# Pairing takes the square of this in memory, and its cube in time.
_MOST_ROWS = 4096
# Among narrower rows, some other one is near by chance.
_LEAST_WIDTH = 4
_FAR_NEARER = 4
Paired = tuple[Tensor, Tensor]


def assign(costs: Tensor) -> Paired:
    """The rows and columns, each at most once, whose costs sum to the least."""
    solve = import_extra("scipy.optimize", ComparisonError, "detection").linear_sum_assignment
    rows, columns = solve(costs.double().nan_to_num(1e30, 1e30, -1e30).numpy())
    return torch.from_numpy(rows), torch.from_numpy(columns)


def distances(reference: Tensor, candidate: Tensor) -> Tensor:
    rows = [each.detach().unsqueeze(-1).flatten(1).double() for each in (reference, candidate)]
    return torch.cdist(rows[0], rows[1])


def rows_of(leaf: Leaf, sample: int) -> Tensor:
    return leaf.values[:0] if leaf.values.ndim < 2 else leaf.values[sample].detach()[leaf.own_rows(sample)]


def in_pairs(pair: OutputPair, paired: Sequence[Paired]) -> OutputPair:
    """With only these rows of each sample, in this order."""
    reference, candidate = (
        stack([Leaf(rows_of(leaf, sample)[places[side]]) for sample, places in enumerate(paired)])
        for side, leaf in enumerate(pair.sides)
    )
    return replace(pair, reference=reference, candidate=candidate, kept=None)


def as_set(pair: OutputPair, index: int, batch: Batch) -> tuple[OutputPair, AnswerSums | None]:
    """Pairs the rows that are each other's nearest, if their number follows from the values."""
    leaves = pair.sides
    is_by_sample = all(k.is_listed and k.values.ndim > 1 and len(k.values) == batch.size for k in leaves)
    shapes = {leaf.values.shape[1 + is_by_sample :] for leaf in leaves if leaf.values.numel()}
    if len(shapes) > 1 or any(shape.numel() < _LEAST_WIDTH for shape in shapes):
        return pair, None
    if pair.is_alike and not is_by_sample and pair.per_sample:
        return pair, None
    samples = range(batch.size if is_by_sample else 1)
    groups = [[rows_of(k, at) if is_by_sample else k.values.detach() for k in leaves] for at in samples]
    totals, wrong = [len(reference) + len(candidate) for reference, candidate in groups], [0] * len(groups)
    if not pair.is_alike or (_is_count_of_values(pair, batch) and any(_has_moved(*each) for each in groups)):
        if max(totals) > 2 * _MOST_ROWS or not all(leaf.values.isfinite().all() for leaf in leaves):
            return pair, None
        paired = [_nearest(*group) for group in groups]
        wrong = [total - 2 * len(places[0]) for total, places in zip(totals, paired, strict=True)]
        if is_by_sample:
            pair = in_pairs(pair, paired)
        else:
            reference, candidate = (Leaf(rows[at]) for rows, at in zip(groups[0], paired[0], strict=True))
            pair = replace(pair, reference=reference, candidate=candidate)
    sums = AnswerSums(kind="detections", batches=[BatchAnswers(batch=index, total=totals, wrong=wrong)])
    return pair, sums.replace(count=sum(len(rows) for rows, _ in groups), total=sum(totals), wrong=sum(wrong))


def _is_count_of_values(pair: OutputPair, batch: Batch) -> bool:
    """Where the inputs' shapes give the number of rows, each row has its place."""
    shapes = [each.shape for each in batch.tensors]
    if pair.reference.is_listed:
        return pair.reference.present is not None and pair.kept is None and len(shapes) == 1
    rows = len(pair.reference.values)
    is_given = any(rows in shape for shape in shapes) or (batch.size > 1 and rows % batch.size == 0)
    return pair.reference.values.ndim == 2 and not is_given


def _has_moved(reference: Tensor, candidate: Tensor) -> bool:
    """Whether some row is far nearer to another than to the one in its place."""
    if not 1 < len(reference) <= _MOST_ROWS:
        return False
    apart = distances(reference, candidate)
    return bool((apart.amin(1) < apart.diagonal() / _FAR_NEARER).any())


def _nearest(reference: Tensor, candidate: Tensor) -> Paired:
    if not len(reference) or not len(candidate):
        return torch.arange(0), torch.arange(0)
    apart = distances(reference, candidate)
    is_nearest = (apart <= apart.amin(0, keepdim=True)) & (apart <= apart.amin(1, keepdim=True))
    rows, columns = assign(-is_nearest.double())  # rows may be equal
    return rows[is_nearest[rows, columns]], columns[is_nearest[rows, columns]]

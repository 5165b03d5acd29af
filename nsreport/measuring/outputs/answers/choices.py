"""Counts the answers of one batch: by sample, for a paired test, and by class."""

from collections.abc import Callable

import torch
from torch import Tensor

from nsreport.report.schema import AnswerKind, AnswerSums, BatchAnswers


def batch_answers(index: int, samples: int, counted: Tensor, wrong: Tensor) -> BatchAnswers:
    """The tensors hold a count for each answer, with each sample's answers together."""
    total, missed = (
        each.reshape(samples, each.numel() // samples).sum(1).tolist() for each in (counted, wrong)
    )
    return BatchAnswers(batch=index, total=total, wrong=missed)


def class_sums(
    kind: AnswerKind,
    batch: BatchAnswers,
    classes: Tensor,
    given: Tensor,
    wrong: Tensor,
    shown: Callable[[int], object] = str,
) -> AnswerSums:
    """`classes` are the reference's answers, which count where `given` is set."""
    samples = len(batch.total)
    owners = torch.arange(samples).repeat_interleave(classes.numel() // samples)
    given = given.flatten()
    names, inverse = classes.flatten()[given].unique(return_inverse=True)
    occurrences = (inverse * samples + owners[given]).unique() // samples
    columns = (inverse, inverse[wrong.flatten()[given]], occurrences)
    tallies = torch.stack([each.bincount(minlength=len(names)) for each in columns], 1)
    return AnswerSums(
        kind=kind,
        count=len(inverse),
        total=sum(batch.total),
        wrong=sum(batch.wrong),
        batches=[batch],
        classes={str(shown(name)): row for name, row in zip(names.tolist(), tallies.tolist(), strict=True)},
    )


def choice_sums(
    kind: AnswerKind, index: int, samples: int, reference: Tensor, candidate: Tensor, counted: Tensor
) -> AnswerSums:
    """Each row picks one class."""
    wrong = counted & (reference != candidate)
    return class_sums(kind, batch_answers(index, samples, counted, wrong), reference, counted, wrong)


def decision_sums(
    index: int, samples: int, reference: Tensor, candidate: Tensor, counted: Tensor
) -> AnswerSums:
    """Each column is a class, and each row says yes or no to every one."""
    expected, found = (counted & side.bool() for side in (reference, candidate))
    batch = batch_answers(index, samples, expected.long() + found, expected != found)
    columns = torch.arange(expected.shape[1]).expand_as(expected)
    return class_sums("decisions", batch, columns, expected, ~found).replace(rows=int(counted.any(1).sum()))

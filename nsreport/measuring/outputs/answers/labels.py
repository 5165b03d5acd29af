"""The sums of an output that holds labels: integers, bools or strings."""

from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from nsreport.measuring.outputs.answers.choices import batch_answers, class_sums
from nsreport.measuring.outputs.leaves import Leaf, filled
from nsreport.measuring.outputs.reader import OutputPair
from nsreport.measuring.outputs.slices import Layout
from nsreport.measuring.outputs.values import value_sums
from nsreport.report.schema import MOST_DIFFERENCES, AnswerKind, LabelDifference, OutputSums, Reading, Sums
from nsreport.report.sums import coarse

_LONGEST_TEXT = 200


def label_sums(pair: OutputPair, index: int) -> OutputSums:
    """A position that only one model has, as in a longer sequence, differs."""
    (reference, candidate), (in_reference, in_candidate) = filled(pair.sides)
    reference, candidate = reference.detach().double(), candidate.detach().double()
    is_same = in_reference & in_candidate & (((reference - candidate).abs() < 0.5) | (reference == candidate))
    either = in_reference | in_candidate
    kept = pair.kept if pair.kept is not None and pair.is_alike else torch.tensor(True)
    counted, padded = either & kept, either & ~kept
    differs = counted & ~is_same
    per_sample = reference.ndim > 0 and len(reference) == pair.batch_size
    first = [
        LabelDifference(
            batch=index,
            index=place[0] if per_sample else None,
            position=place[per_sample:],
            reference=_shown(pair.reference, reference[tuple(place)], in_reference[tuple(place)]),
            candidate=_shown(pair.candidate, candidate[tuple(place)], in_candidate[tuple(place)]),
        )
        for place in differs.nonzero()[:MOST_DIFFERENCES].tolist()
    ]
    batch = batch_answers(index, pair.batch_size if per_sample else 1, counted, differs)
    kind: AnswerKind = "token" if reference.ndim == 2 else "class"
    classes, given = reference.nan_to_num(-1, -1, -1).round().long(), counted & in_reference
    answers = class_sums(kind, batch, classes, given, differs, partial(_named, pair.reference))
    numbers = _as_numbers(pair)
    fraction = coarse(float((candidate - reference)[counted & is_same].nan_to_num(0).square().sum()))
    return OutputSums(
        raw=numbers,
        answers=answers.replace(differences=first),
        padding=_as_sums(padded, padded & ~is_same) if padded.any() else None,
        fraction=None if pair.reference.is_discrete else numbers.replace(error=fraction),
    )


def _as_numbers(pair: OutputPair) -> Sums:
    """Integers may be quantities after all, such as pixels."""
    if pair.reference.texts or pair.candidate.texts:
        return Sums()
    return value_sums(replace(pair, reading=Reading()), 0, Layout()).raw


def _as_sums(counted: Tensor, differs: Tensor) -> Sums:
    return Sums(signal=int(counted.sum()), error=int(differs.sum()), count=int(counted.sum()))


def _shown(leaf: Leaf, value: Tensor, is_present: Tensor) -> str:
    if not is_present:
        return "nothing"
    return _named(leaf, round(float(value))) if value.isfinite() else str(float(value))


def _named(leaf: Leaf, label: int) -> str:
    return str(leaf.shown(label))[:_LONGEST_TEXT]

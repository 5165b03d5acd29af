"""Each sample's nearest others by cosine, and how many of them the candidate finds too."""

import base64
import heapq
from collections.abc import Iterable
from itertools import accumulate
from typing import Any

import numpy as np

from nsreport.report.schema import MOST_EXAMPLES, Answer, AnswerSums, BatchAnswers, Example

NEAREST = 10
# Equal samples tie, and then any of them will do.
_TIE = 1e-7


def with_neighbours(sums: AnswerSums) -> AnswerSums:
    """The counts, from the vectors that are there. Once all of them are, they are dropped."""
    places = [(each.batch, row) for each in sums.vectors for row in range(each.samples)]
    if not places:
        return sums
    vectors = [] if len(sums.vectors) == sums.vector_batches else sums.vectors
    empty = AnswerSums(kind="neighbours", vectors=vectors, vector_batches=sums.vector_batches)
    if len(places) <= NEAREST + 1:
        return empty
    reference, candidate = (
        _cosines([getattr(k, side) for k in sums.vectors], len(places)) for side in ("reference", "candidate")
    )
    expected, found = (
        np.argsort(-each, axis=1, kind="stable")[:, :NEAREST] for each in (reference, candidate)
    )
    least = np.take_along_axis(reference, expected[:, -1:], 1) - _TIE
    wrong = (np.take_along_axis(reference, found, 1) < least).sum(1).tolist()

    def shown(row: int, cosines: Any, own: Any, other: Any) -> list[Answer]:
        return [
            Answer(
                sample="{}:{}".format(*places[k]), score=round(cosines[row, k], 4), is_shared=k in other[row]
            )
            for k in own[row]
        ]

    examples = [
        Example(
            batch=places[row][0],
            index=places[row][1],
            total=NEAREST,
            wrong=wrong[row],
            reference=shown(row, reference, expected, found),
            candidate=shown(row, candidate, found, expected),
        )
        for row in heapq.nlargest(MOST_EXAMPLES, range(len(wrong)), key=wrong.__getitem__)
        if wrong[row]
    ]
    batches = [
        BatchAnswers(batch=each.batch, total=[NEAREST] * each.samples, wrong=wrong[end - each.samples : end])
        for each, end in zip(sums.vectors, accumulate(each.samples for each in sums.vectors), strict=True)
    ]
    count = NEAREST * len(places)
    return empty.replace(
        count=count, total=count, wrong=sum(wrong), rows=len(places), batches=batches, examples=examples
    )


def _cosines(packed: Iterable[str], samples: int) -> Any:
    rows = np.frombuffer(b"".join(map(base64.b64decode, packed)), "<i2").reshape(samples, -1).astype(float)
    rows /= np.linalg.norm(rows, axis=1, keepdims=True).clip(1)
    cosines = rows @ rows.T
    np.fill_diagonal(cosines, -2)
    return cosines

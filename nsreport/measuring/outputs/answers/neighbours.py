"""Keeps the embeddings, whose nearest neighbours can be found only once all are there."""

import base64
from collections.abc import Sequence

from torch import Tensor

from nsreport.inputs.batch import Batch
from nsreport.measuring.outputs.reader import OutputPair
from nsreport.report.schema import AnswerSums, Vectors

MOST_SAMPLES = 2048


def searched_batches(batches: Sequence[Batch]) -> int:
    """How many of the first batches the neighbours are sought in."""
    samples = 0
    for index, batch in enumerate(batches):
        samples += batch.size
        if samples > MOST_SAMPLES:
            return max(index, 1)
    return len(batches)


def vector_sums(pair: OutputPair, index: int, searched: int) -> AnswerSums | None:
    if not pair.is_alike or not pair.per_sample:
        return None
    sums = AnswerSums(kind="neighbours", vector_batches=searched)
    if index >= searched:
        return sums
    reference, candidate = (_packed(leaf.values[:MOST_SAMPLES]) for leaf in pair.sides)
    samples = min(pair.batch_size, MOST_SAMPLES)
    vectors = Vectors(batch=index, samples=samples, reference=reference, candidate=candidate)
    return sums.replace(vectors=[vectors])


def _packed(values: Tensor) -> str:
    rows = values.detach().reshape(len(values), -1).double()
    levels = (rows / rows.abs().amax(1, keepdim=True) * 32767).nan_to_num(0).round()
    return base64.b64encode(levels.numpy().astype("<i2").tobytes()).decode()

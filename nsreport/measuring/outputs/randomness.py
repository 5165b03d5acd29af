"""Noise that the reference draws and the candidate does not share, behind which any error could hide."""

from collections.abc import Iterator
from typing import Any

from nsreport.graph.differences import compare
from nsreport.inputs.batch import Batch
from nsreport.measuring.outputs.leaves import Leaf, LeafFinder
from nsreport.measuring.outputs.reader import OutputReader
from nsreport.report.sums import SAME_RESULT_DB, figure_db
from nsreport.runtimes.interface import Runner


def is_random(reference: Runner, result: Any, first: Batch) -> bool:
    """Whether the first batch's plain result changes with the seed, or by itself."""
    if reference.keeps_state:
        return False
    before, after = (LeafFinder().find(each, first.size) for each in (result, reference.run_reseeded(first)))
    pairs = [(leaf, after.get(name)) for name, leaf in before.items()]
    return any(
        isinstance(a, Leaf) and isinstance(b, Leaf) and _distance_db(a, b) is not None for a, b in pairs
    )


def unshared_randomness(
    reference: Runner, candidate: Runner, reader: OutputReader, first: Batch
) -> Iterator[tuple[str, float]]:
    """By output, the reference against itself under another seed."""
    plain = reference.run_plain(first, 0), candidate.run_plain(first, 0)
    reseeded = reference.run_reseeded(first), candidate.run_reseeded(first)
    before, after = (
        {p.name: p for p in reader.copy().pairs(*each, first) if p.is_alike} for each in (plain, reseeded)
    )
    for name, old in before.items():
        if (new := after.get(name)) and (figure := _distance_db(old.reference, new.reference)) is not None:
            sides = (old.reference, new.reference), (old.candidate, new.candidate)
            move, echo = ((b.values.double() - a.values).nan_to_num(0, 0, 0) for a, b in sides)
            # A candidate that draws the same noise moves with the reference.
            if (figure_db(compare(move, echo)) or 0) <= 1:
                yield name, figure


def _distance_db(left: Leaf, right: Leaf) -> float | None:
    """None if they are the same, or do not compare."""
    if left.values.shape != right.values.shape or left.values.equal(right.values):
        return None
    figure = figure_db(compare(left.values.double(), right.values.double()))
    return figure if figure is not None and figure < SAME_RESULT_DB else None

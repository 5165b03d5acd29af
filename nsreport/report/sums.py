"""The figures that are made from sums. Imports no torch."""

import math
from collections.abc import Sequence

from nsreport.report.schema import Layer, Sums
from nsreport.report.schema.records import EXACT_DB as EXACT_DB
from nsreport.report.schema.records import add as add
from nsreport.report.schema.records import add_optional as add_optional
from nsreport.report.schema.records import coarse as coarse
from nsreport.report.schema.records import scaled as scaled

IDENTICAL_DB = 200.0
# A refactoring that only reorders float32 arithmetic stays above this.
SAME_RESULT_DB = 80


def sqnr_db(signal: float, error: float) -> float:
    if error <= 0:
        return IDENTICAL_DB
    if signal <= 0:
        return -IDENTICAL_DB
    return round(max(-IDENTICAL_DB, min(IDENTICAL_DB, 10 * (math.log10(signal) - math.log10(error)))), 4)


def figure_db(sums: Sums) -> float | None:
    """Null where it cannot be told."""
    if sums.non_finite or sums.incomparable or not sums.count:
        return None
    return sqnr_db(sums.signal, sums.error)


def drop_db(before_db: float, after_db: float) -> float:
    return round(min(before_db, EXACT_DB) - min(after_db, EXACT_DB), 4)


def local_noise(layer: Layer) -> float:
    """The power of a layer's own error, relative to its output's. It stands in where there are no shares."""
    return 0 if layer.local_sqnr_db is None else 10 ** (-layer.local_sqnr_db / 10)


def noise_parts(layers: Sequence[Layer]) -> dict[str, float]:
    """Each layer's part of all local noise."""
    total = sum(map(local_noise, layers)) or 1
    return {layer.name: local_noise(layer) / total for layer in layers}


def significant(value: float) -> float:
    return float(f"{value:.6g}")


def is_same_reference(drift: Sums) -> bool:
    """`drift` compares the outputs of two commits' references."""
    return drift == Sums() or (figure_db(drift) or 0) >= SAME_RESULT_DB

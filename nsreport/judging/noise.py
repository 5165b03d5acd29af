"""How far the gated figures move between rebuilds that differ only in their seed."""

import math
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import permutations

import numpy

from nsreport.judging.chance import SIGNIFICANT
from nsreport.judging.change.drops import drops_of
from nsreport.report.schema import Measurement, Output


@dataclass(frozen=True)
class SeedSpread:
    """Of one output's gated figure."""

    output: str
    figures_db: Mapping[int, float]  # by seed

    @property
    def deviation_db(self) -> float:
        return statistics.stdev(self.figures_db.values())


@dataclass(frozen=True)
class Noise:
    spreads: Sequence[SeedSpread]
    """The widest first."""
    drops_db: Sequence[float]
    """For each ordered pair of seeds, the largest drop that the gate would judge."""
    supported_db: float
    """The `max-drop` that such a rebuild exceeds less than once in a hundred times."""
    depends_on_seed: bool
    reference_depends_on_seed: bool


def noise_of(by_seed: Mapping[int, Measurement]) -> Noise:
    outputs = {seed: {o.name: o for o in each.outputs} for seed, each in by_seed.items()}
    first = next(iter(outputs.values()))
    all_sums = [[output.sums for output in each.outputs] for each in by_seed.values()]
    spreads = []
    for name in first:
        figures = {seed: each[name].gated_db for seed, each in outputs.items() if name in each}
        known = {seed: figure for seed, figure in figures.items() if figure is not None}
        if len(known) == len(outputs) and first[name].has_sqnr:
            spreads.append(SeedSpread(name, known))
    spreads.sort(key=lambda spread: -spread.deviation_db)
    drops_db = [_largest_drop(before, after) for before, after in permutations(outputs.values(), 2)]
    # A few seeds understate the range, so the bound is Student's, for the difference of two draws.
    factor = math.sqrt(2) * student_quantile(1 - SIGNIFICANT / max(len(spreads), 1), len(by_seed) - 1)
    bound_db = max([*drops_db, *(factor * spread.deviation_db for spread in spreads)])
    return Noise(
        spreads,
        drops_db,
        supported_db=math.ceil(10 * bound_db) / 10,
        depends_on_seed=any(sums != all_sums[0] for sums in all_sums),
        reference_depends_on_seed=len({each.reference_fingerprint.weights for each in by_seed.values()}) > 1,
    )


def student_quantile(probability: float, freedom: int) -> float:
    """With t = sqrt(freedom) tan(angle), the density is a power of the angle's cosine."""
    edges = numpy.linspace(-math.pi / 2, math.pi / 2, 100_001)
    mass = numpy.cumsum(numpy.cos((edges[1:] + edges[:-1]) / 2) ** (freedom - 1))
    return math.sqrt(freedom) * math.tan(float(numpy.interp(probability, mass / mass[-1], edges[1:])))


def _largest_drop(before: Mapping[str, Output], after: Mapping[str, Output]) -> float:
    drops = (drop for name in before if name in after for drop in drops_of(before[name], after[name]))
    judged = (drop for drop in drops if drop.kind in ("whole", "part", "labels") and drop.beyond_chance)
    return max((drop.drop_db for drop in judged), default=0)

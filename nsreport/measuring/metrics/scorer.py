"""The metrics over all batches. A figure is that of one call on all samples."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from nsreport.errors import ConfigError, SpecError, first_line
from nsreport.matching.names import numbered
from nsreport.measuring.metrics.metric import Figures, Metric
from nsreport.measuring.metrics.probes import is_mean, measured_directions
from nsreport.measuring.metrics.scored import Scored, gathered
from nsreport.report.schema import MeanSums, Score
from nsreport.report.sums import add_optional, coarse
from nsreport.runtimes.torch.state.copies import held_by

MOST_HELD_BYTES = 256 * 10**6


class Scorer:
    """Holds the results until it has them all, or as many as it may."""

    def __init__(self, metrics: Sequence[tuple[str | None, Any]], is_shard: bool = False) -> None:
        """Each metric comes with the user's name for it, if any."""
        self._tallies = [_Tally(Metric(name, metric)) for name, metric in metrics]
        self._is_shard, self._held_bytes = is_shard, 0
        self._held: list[Scored] | None = []
        for metric in (each.metric for each in self._tallies if is_shard and each.metric.is_object):
            raise ConfigError(
                f"The metric `{metric.name}` is computed over all samples, so its shards cannot be merged. "
                "Run without `--shard`, or give a function that is a mean over samples."
            )

    def add(self, part: Scored) -> None:
        for tally in self._tallies:
            if tally.states or self._held is None:
                tally.add(part)
        if self._held is not None:
            self._held.append(part)
            arrays = (each for each in held_by(part.results) if isinstance(each, Tensor | np.ndarray))
            self._held_bytes += sum(each.nbytes for each in arrays if not getattr(each, "is_sparse", False))
            if self._held_bytes > MOST_HELD_BYTES:
                self._release(f"the outputs take over {MOST_HELD_BYTES // 10**6} MB")

    def scores(self) -> list[Score]:
        if self._held:
            self._release("the run is a shard" if self._is_shard else None)
        counts: Counter[str] = Counter()
        scores = [score for tally in self._tallies for score in tally.scores()]
        return [score.replace(name=numbered(score.name, counts)) for score in scores]

    def _release(self, why_not_all: str | None) -> None:
        held, self._held = self._held or [], None
        for tally in self._tallies:
            tally.settle(held, why_not_all)


class _Tally:
    def __init__(self, metric: Metric) -> None:
        self.metric = metric
        self.states = [metric.fresh_state() for _ in range(2 * metric.is_object)]
        self._whole: list[Figures] = []
        self._means: dict[str | None, MeanSums | None] = {}
        self._directions: dict[str | None, bool] = {}

    def add(self, part: Scored) -> None:
        for side, state in enumerate(self.states):
            self.metric.update(state, part, side)
        figures = [] if self.states else [self.metric.on([part], side) for side in (0, 1)]
        for key, *values in self.metric.pairs(*figures) if figures else ():
            reference, candidate = (coarse(value * part.size) for value in values)
            sums = MeanSums(reference_total=reference, candidate_total=candidate, samples=part.size)
            self._means[key] = add_optional(self._means.get(key), sums)

    def settle(self, held: Sequence[Scored], why_not_all: str | None) -> None:
        """`held` are all the batches, unless there is a reason."""
        metric = self.metric
        if not self.states and not why_not_all and (whole := held[0] if len(held) == 1 else gathered(held)):
            with suppress(SpecError):  # it may read what only a batch has, such as its loss
                self._whole = [metric.on([whole], side) for side in (0, 1)]
        if not self.states and not self._whole:
            if not is_mean(metric, held):
                raise SpecError(
                    f"The metric `{metric.name}` is no mean over samples, and it cannot be called on all of "
                    f"them at once, since {why_not_all or 'the batches differ in shape'}. "
                    "Give an object with "
                    "`update` and `compute`, as in torchmetrics, and run without `--shard`."
                )
            for part in held:
                self.add(part)
        if any(metric.declared_direction(key) is None for key, *_ in self._figures()):
            self._directions = measured_directions(metric, held)

    def scores(self) -> list[Score]:
        scores = []
        for key, reference, candidate in self._figures():
            declared = self.metric.declared_direction(key)
            score = Score(
                name=key or self.metric.name,
                reference=reference,
                candidate=candidate,
                higher_is_better=self._directions.get(key) if declared is None else declared,
                totals=self._means.get(key),
            )
            scores.append(score.as_mean())
        return scores

    def _figures(self) -> list[tuple[str | None, float, float]]:
        whole = self._whole or [self.metric.compute(state) for state in self.states]
        return list(self.metric.pairs(*whole)) if whole else [(key, 0, 0) for key in self._means]


class SavedResults(Scorer):
    """Keeps a base commit's results on disk, for the head's metrics to score."""

    def __init__(self, folder: Path) -> None:
        super().__init__([])
        self._folder, self._count = folder, 0
        self.problem: str | None = None

    def add(self, part: Scored) -> None:
        try:
            if self.problem is None:
                torch.save(part, self._folder / f"results-{self._count}.pt")
                self._count += 1
        except Exception as error:  # a result may hold any object
            self.problem = f"Its outputs cannot be saved: {first_line(error)}."

    def replay(self, scorer: Scorer) -> None:
        while (path := self._folder / f"results-{self._count}.pt").exists():
            # This run wrote the file itself.
            scorer.add(torch.load(path, weights_only=False))
            path.unlink()
            self._count += 1

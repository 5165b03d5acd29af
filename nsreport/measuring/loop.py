"""The one loop over the batches."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

from nsreport.config.backends import engine_of
from nsreport.config.options import MeasuringOptions
from nsreport.inputs.batch import Batch
from nsreport.matching.backend_rules import BackendRules
from nsreport.matching.patterns import BUILT_IN, Patterns
from nsreport.progress import Progress, silent
from nsreport.runtimes.interface import Runner
from nsreport.runtimes.torch.quantization.backend_config import rules_for

Meter = Callable[[Batch, int], None]
"""Runs its models on a batch, whose index it gets too, and adds to its sums."""


@dataclass(frozen=True)
class Loop:
    """The batches of a run, and how they are measured."""

    batches: Sequence[Batch]
    options: MeasuringOptions
    backend: str
    progress: Progress = silent
    backend_config: object | None = None

    @property
    def indices(self) -> range:
        """Those of this shard's batches."""
        shard, shards = self.options.shard or (1, 1)
        return range(shard - 1, len(self.batches), shards)

    @cached_property
    def rules(self) -> BackendRules:
        return rules_for(engine_of(self.backend), self.backend_config)

    @cached_property
    def patterns(self) -> Patterns:
        return Patterns((*BUILT_IN, *self.rules.fusions, *self.options.patterns))

    def drive(
        self, label: str, runners: Iterable[Runner], meter: Meter, only: Sequence[int] | None = None
    ) -> None:
        """Each model meets a batch in the state that the batches before it leave."""
        indices, runners = self.indices if only is None else only, list(dict.fromkeys(runners))
        for done, index in enumerate(indices):
            self.progress(label, done, len(indices))
            for runner in runners:
                runner.before_batch(self.batches, index)
            meter(self.batches[index], index)
            for runner in runners:
                runner.after_batch(self.batches, index, is_shard=len(self.indices) < len(self.batches))
            self.progress(label, done + 1, len(indices))

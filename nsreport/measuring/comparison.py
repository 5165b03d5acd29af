"""Measures live models against a reference: trace, match, then the passes over every batch."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from nsreport.config.backends import engine_of
from nsreport.config.options import Options
from nsreport.errors import InputError
from nsreport.inputs.batch import Batch
from nsreport.inputs.parameters import read_parameters
from nsreport.measuring import digests
from nsreport.measuring.blame import blame_batches
from nsreport.measuring.candidate import Candidate
from nsreport.measuring.metrics import Metrics, Scorer
from nsreport.measuring.passes import Watcher, run_batch
from nsreport.measuring.store import Store
from nsreport.models.exported import Model
from nsreport.progress import Progress, silent
from nsreport.report.schema import Measured, MeasuredOutput, Sums
from nsreport.report.sums import add
from nsreport.runtimes.choice import runner_for
from nsreport.runtimes.interface import SHIPPED, Runner
from nsreport.runtimes.torch.backend_config import rules_for


@dataclass(frozen=True)
class Comparison:
    reference: Runner
    candidates: Sequence[Candidate]
    batches: Sequence[Batch]
    options: Options

    @property
    def indices(self) -> range:
        """Those of this shard's batches."""
        shard, shards = self.options.shard or (1, 1)
        return range(shard - 1, len(self.batches), shards)

    def measure(self, progress: Progress = silent, sketches: Path | None = None) -> list[Measured]:
        batches, indices = self.batches, self.indices
        runners = [
            self.reference,
            *dict.fromkeys(r for each in self.candidates for r in (each.runner, each.gated)),
        ]
        watched = [each.layers.watcher if each.layers else each.runner for each in self.candidates]
        # Chosen among all the batches, so that shards together blame what one run would.
        blamed = blame_batches(len(batches), batches[0].size, self.options.blame_batches)
        for each in self.candidates:
            if each.layers:
                each.layers.batches = len(blamed)
        for done, index in enumerate(indices):
            progress("Measuring", done, len(indices))
            for runner in runners:
                runner.before_batch(batches, index)
            runs = run_batch(self.reference, watched, batches[index], index, index in blamed)
            for candidate, run in zip(self.candidates, runs, strict=True):
                results = candidate.add(run)
                if sketches is not None and candidate is self.candidates[0]:
                    digests.save_sketches(sketches, index, run.batch.size, *results)
                del run, results  # or their tensors would live through the next batch
            for runner in runners:
                runner.after_batch(batches, index, is_shard=len(indices) < len(batches))
        progress("Measuring", len(indices), len(indices))
        for runner in runners:
            runner.finish(batches)
        return [candidate.measured() for candidate in self.candidates]


def measure_models(
    reference: Model,
    candidates: Sequence[Model],
    batches: Sequence[Batch],
    options: Options,
    *,
    backend: str,
    progress: Progress = silent,
    metrics: Sequence[tuple[str | None, object]] = (),
    backend_config: object | None = None,
    sketches: Path | None = None,
    shipped: Model | None = None,
) -> list[Measured]:
    """Raw sums for each candidate; a second one is the baseline, and `shipped` is gated for the first."""
    progress("Tracing", 0, 0)
    scorers = [Metrics(metrics, options) for _ in candidates]
    with open_comparison(
        reference, candidates, batches, options, backend, backend_config, scorers, shipped=shipped
    ) as opened:
        return opened.measure(progress, sketches)


def measure_base(
    reference: Model,
    candidate: Model,
    batches: Sequence[Batch],
    options: Options,
    *,
    backend: str,
    head: Measured,
    sketches: Path,
    progress: Progress = silent,
    scorer: Scorer | None = None,
    backend_config: object | None = None,
    shipped: Model | None = None,
) -> tuple[Measured, Sums]:
    """The base commit's measurement, and how far the head's reference is from its own."""
    progress("Tracing the base", 0, 0)
    with open_comparison(
        reference,
        [candidate],
        batches,
        options,
        backend,
        backend_config,
        [scorer or Scorer()],
        head.outputs,
        shipped,
    ) as opened:
        runners, drift = (opened.reference, opened.candidates[0].gated), Sums()
        is_unchanged = _same_models(opened.candidates[0].measured(), head)
        for done, index in enumerate(opened.indices):
            progress("Comparing the base's outputs", done, len(opened.indices))
            batch, results = batches[index], [None, None]
            for position, runner in enumerate(runners[: 1 + is_unchanged]):
                runner.before_batch(batches, index)
                results[position] = runner.run_plain(batch, index)
            distance, is_same = digests.compare_sketches(sketches, index, batch.size, *results)
            drift, is_unchanged = add(drift, distance), is_unchanged and is_same
        return head if is_unchanged else opened.measure(progress)[0], drift


def _same_models(base: Measured, head: Measured) -> bool:
    def identity(measurement: Measured) -> tuple[object, ...]:
        return (
            measurement.fingerprint,
            measurement.reference_fingerprint,
            measurement.reference_ops,
            measurement.twin is None,
        )

    return identity(base) == identity(head)


@contextmanager
def open_comparison(
    reference: Model,
    candidates: Sequence[Model],
    batches: Sequence[Batch],
    options: Options,
    backend: str,
    backend_config: object | None,
    scorers: Sequence[Scorer] = (Scorer(),),
    head: Sequence[MeasuredOutput] | None = None,
    shipped: Model | None = None,
) -> Iterator[Comparison]:
    if not batches:
        raise InputError("The inputs have no batches. Give at least one.")
    rules, first = rules_for(engine_of(backend), backend_config), batches[0]
    with ExitStack() as stack:
        store = Store(options.max_memory)
        stack.callback(store.close)
        ours = stack.enter_context(runner_for(reference, "reference", options))
        parameters = read_parameters(reference)
        runners = [
            stack.enter_context(runner_for(model, role, options, parameters))
            for model, role in zip(candidates, ("candidate", "baseline"), strict=False)
        ]
        ships = (
            None
            if shipped is None
            else stack.enter_context(runner_for(shipped, SHIPPED, options, parameters))
        )
        result = ours.start(first)
        opened = [
            Candidate(
                ours,
                result,
                Watcher(ours, runner, options, rules, store),
                first,
                options,
                scorer,
                head,
                ships if runner is runners[0] else None,
            )
            for runner, scorer in zip(runners, scorers, strict=True)
        ]
        del result
        yield Comparison(ours, opened, batches, options)

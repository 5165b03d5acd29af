"""Measures live models against a reference: trace, match, then the passes over every batch."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from torch import nn

from nsreport.config.backends import engine_of
from nsreport.config.options import MeasuringOptions
from nsreport.errors import InputError
from nsreport.inputs.batch import Batch
from nsreport.inputs.parameters import read_parameters
from nsreport.measuring import digests
from nsreport.measuring.candidate import Candidate
from nsreport.measuring.metrics.scorer import Scorer
from nsreport.measuring.outputs.randomness import is_random, unshared_randomness
from nsreport.measuring.passes import Watcher, run_batch
from nsreport.measuring.plain_runs import with_plain_runs
from nsreport.measuring.recipes import RecipeMeter, open_recipes
from nsreport.measuring.sampling import Spread, choose_sample
from nsreport.measuring.store import Store
from nsreport.progress import Progress, silent
from nsreport.report.schema import Measured, MeasuredOutput, Sampling, Sums
from nsreport.report.sums import add
from nsreport.runtimes.interface import SHIPPED, Runner
from nsreport.runtimes.opening import reference_runner, runner_for
from nsreport.runtimes.runtime import Model
from nsreport.runtimes.torch.backend_config import rules_for


@dataclass(frozen=True)
class Comparison:
    reference: Runner
    candidates: Sequence[Candidate]
    batches: Sequence[Batch]
    options: MeasuringOptions
    spread: Spread

    @property
    def indices(self) -> range:
        """Those of this shard's batches."""
        shard, shards = self.options.shard or (1, 1)
        return range(shard - 1, len(self.batches), shards)

    @property
    def runners(self) -> list[Runner]:
        theirs = (runner for each in self.candidates for runner in (each.runner, each.gated))
        return [self.reference, *dict.fromkeys(theirs)]

    def measure(
        self,
        progress: Progress = silent,
        sketches: Path | None = None,
        sampling: Sampling | None = None,
        recipes: Sequence[RecipeMeter] = (),
    ) -> list[Measured]:
        """All candidates are sampled alike: as `sampling` says, or else by the first one's error."""
        self._run_every_batch(progress, sketches, recipes)
        if sampling is None:
            first = self.candidates[0]
            other_paths = first.layers.other_paths() if first.layers else []
            sampling = choose_sample(self.spread, self.indices, first.errors.outstanding(), other_paths)
        self._run_again(sampling.added, progress)
        for runner in self.runners:
            runner.finish(self.batches)
        return [candidate.measured(sampling) for candidate in self.candidates]

    def _run_every_batch(
        self, progress: Progress, sketches: Path | None, recipes: Sequence[RecipeMeter]
    ) -> None:
        watched = [each.layers.watcher if each.layers else each.runner for each in self.candidates]
        for done, index in enumerate(self.indices):
            progress("Measuring", done, len(self.indices))
            with self._at(index, self.runners) as batch:
                runs = run_batch(self.reference, watched, batch, index, index in self.spread.blamed)
                for candidate in self.candidates:
                    results = candidate.add(next(runs))
                    if sketches is not None and candidate is self.candidates[0]:
                        digests.save_sketches(sketches, index, batch.size, *results)
                    for recipe in recipes if candidate is self.candidates[0] else ():
                        recipe.add(results[0], self.batches, index, len(self.indices) < len(self.batches))
                    del results  # or its tensors would live through the next batch
                del runs
        progress("Measuring", len(self.indices), len(self.indices))

    def _run_again(self, indices: Sequence[int], progress: Progress) -> None:
        meters = [each.layers for each in self.candidates if each.layers]
        watchers = [meter.watcher for meter in meters]
        for done, index in enumerate(indices if meters else ()):
            progress("Measuring the batches that stand out", done, len(indices))
            with self._at(index, [self.reference, *(watcher.candidate for watcher in watchers)]) as batch:
                runs = run_batch(self.reference, watchers, batch, index, bool(self.spread.blamed))
                for meter in meters:
                    meter.add_again(next(runs))
                del runs

    @contextmanager
    def _at(self, index: int, runners: Sequence[Runner]) -> Iterator[Batch]:
        """The batch, with each model in the state that the batches before it leave."""
        for runner in runners:
            runner.before_batch(self.batches, index)
        yield self.batches[index]
        for runner in runners:
            runner.after_batch(self.batches, index, is_shard=len(self.indices) < len(self.batches))


def measure_models(
    reference: Model,
    candidates: Sequence[Model],
    batches: Sequence[Batch],
    options: MeasuringOptions,
    *,
    backend: str,
    progress: Progress = silent,
    metrics: Sequence[tuple[str | None, object]] = (),
    backend_config: object | None = None,
    sketches: Path | None = None,
    shipped: Model | None = None,
    recipes: Mapping[str, Model] | None = None,
) -> list[Measured]:
    """Raw sums for each candidate; a second one is the baseline, and `shipped` is gated for the first."""
    progress("Tracing", 0, 0)
    scorers = [Scorer(metrics, options.is_partial) if metrics else None for _ in candidates]
    with open_comparison(
        reference, candidates, batches, options, backend, backend_config, scorers, shipped=shipped
    ) as opened:
        ours, first, rules = (
            opened.reference,
            opened.candidates[0],
            rules_for(engine_of(backend), backend_config),
        )
        with open_recipes(recipes or {}, ours, first, batches, options, rules) as others:
            current, *previous = opened.measure(progress, sketches, recipes=others)
            return [with_plain_runs(current, ours, first, others, batches, options, progress), *previous]


def measure_base(
    reference: Model,
    candidate: Model,
    batches: Sequence[Batch],
    options: MeasuringOptions,
    *,
    backend: str,
    head: Measured,
    sketches: Path | None,
    progress: Progress = silent,
    scorer: Scorer | None = None,
    backend_config: object | None = None,
    shipped: Model | None = None,
) -> tuple[Measured, Sums | None]:
    """The base commit's measurement, and how far the head's reference is from its own.

    `sketches` are of the head's outputs. There are none to compare with if the batches are the base's own.
    """
    progress("Tracing the base", 0, 0)
    with open_comparison(
        reference,
        [candidate],
        batches,
        options,
        backend,
        backend_config,
        [scorer],
        head.outputs,
        shipped,
    ) as opened:
        if sketches is None:
            return opened.measure(progress)[0], None
        runners, drift = (opened.reference, opened.candidates[0].gated), Sums()
        is_unchanged = _same_models(opened.candidates[0].measured(Sampling()), head)
        for done, index in enumerate(opened.indices):
            progress("Comparing the base's outputs", done, len(opened.indices))
            batch, results = batches[index], [None, None]
            for position, runner in enumerate(runners[: 1 + is_unchanged]):
                runner.before_batch(batches, index)
                results[position] = runner.run_plain(batch, index)
            distance, is_same = digests.compare_sketches(sketches, index, batch.size, *results)
            drift, is_unchanged = add(drift, distance), is_unchanged and is_same
        return head if is_unchanged else opened.measure(progress, sampling=head.sampling)[0], drift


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
    options: MeasuringOptions,
    backend: str,
    backend_config: object | None,
    scorers: Sequence[Scorer | None] = (None,),
    head: Sequence[MeasuredOutput] | None = None,
    shipped: Model | None = None,
) -> Iterator[Comparison]:
    if not batches:
        raise InputError("The inputs have no batches. Give at least one.")
    rules, first = rules_for(engine_of(backend), backend_config), batches[0]
    spread = Spread(len(batches), first.size, options)
    with ExitStack() as stack:
        store = Store(options.max_memory)
        stack.callback(store.close)
        # Before the first call, since a large model's first passes would already fragment the heap.
        for model in (reference, *candidates):
            if isinstance(model, nn.Module):
                store.make_room_for([*model.parameters(), *model.buffers()])
        ours = stack.enter_context(reference_runner(reference, candidates, shipped, first, options))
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
        has_noise = is_random(ours, ours.start(first), first)
        opened = [
            Candidate(
                ours,
                Watcher(ours, runner, options, rules, store),
                batches,
                spread,
                options,
                scorer,
                head,
                ships if runner is runners[0] else None,
            )
            for runner, scorer in zip(runners, scorers, strict=True)
        ]
        for each in opened if has_noise else ():
            each.outputs.randomness_db = dict(
                unshared_randomness(ours, each.gated, each.outputs.reader, first)
            )
        yield Comparison(ours, opened, batches, options, spread)

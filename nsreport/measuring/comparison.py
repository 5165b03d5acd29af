"""Measures live models against a reference: trace, match, then the passes over every batch."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from torch import nn

from nsreport.errors import InputError
from nsreport.inputs.batch import Batch
from nsreport.inputs.parameters import read_parameters
from nsreport.measuring import digests
from nsreport.measuring.candidate import Candidate
from nsreport.measuring.layers.passes import Watcher, run_batch
from nsreport.measuring.layers.sampling import Spread, choose_sample
from nsreport.measuring.layers.store import Store
from nsreport.measuring.loop import Loop
from nsreport.measuring.metrics.scorer import Scorer
from nsreport.measuring.outputs.randomness import is_random, unshared_randomness
from nsreport.measuring.plain.extras import with_plain_runs
from nsreport.measuring.plain.recipes import RecipeMeter, naming
from nsreport.report.schema import Measured, MeasuredOutput, Sampling, Sums
from nsreport.report.sums import add
from nsreport.runtimes.interface import SHIPPED, Runner
from nsreport.runtimes.opening import reference_runner, runner_for
from nsreport.runtimes.runtime import Model


@dataclass(frozen=True)
class Models:
    reference: Model
    candidate: Model
    baseline: Model | None = None
    """Measured beside the candidate, as its previous model."""
    shipped: Model | None = None
    """Gated in the candidate's place."""
    recipes: Mapping[str, Model] = field(default_factory=dict)


@dataclass(frozen=True)
class Comparison:
    reference: Runner
    candidates: Sequence[Candidate]
    recipes: Sequence[RecipeMeter]
    loop: Loop
    spread: Spread

    def measure(self, sketches: Path | None = None, sampling: Sampling | None = None) -> list[Measured]:
        """All candidates are sampled alike: as `sampling` says, or else by the first one's error."""
        own = [runner for each in self.candidates for runner in (each.runner, each.gated)]
        runners = [self.reference, *own, *(each.runner for each in self.recipes)]
        self.loop.drive("Measuring", runners, partial(self._add, sketches))
        first = self.candidates[0]
        if sampling is None:
            other_paths = first.layers.other_paths() if first.layers else []
            sampling = choose_sample(self.spread, self.loop.indices, first.errors.outstanding(), other_paths)
        if watched := [each.runner for each in self.candidates if each.layers]:
            label = "Measuring the batches that stand out"
            self.loop.drive(label, [self.reference, *watched], self._add_again, sampling.added)
        for runner in dict.fromkeys([self.reference, *own]):
            runner.finish(self.loop.batches)
        return [candidate.measured(sampling) for candidate in self.candidates]

    def _add(self, sketches: Path | None, batch: Batch, index: int) -> None:
        watched = [each.layers.watcher if each.layers else each.runner for each in self.candidates]
        runs = run_batch(self.reference, watched, batch, index, index in self.spread.blamed)
        results = self.candidates[0].add(next(runs))
        if sketches is not None:
            digests.save_sketches(sketches, index, batch.size, *results)
        for recipe in self.recipes:
            recipe.add(results[0], batch, index)
        del results
        for candidate in self.candidates[1:]:
            candidate.add(next(runs))

    def _add_again(self, batch: Batch, index: int) -> None:
        meters = [each.layers for each in self.candidates if each.layers]
        runs = run_batch(
            self.reference, [each.watcher for each in meters], batch, index, bool(self.spread.blamed)
        )
        for meter in meters:
            meter.add_again(next(runs))


def measure_models(
    models: Models,
    loop: Loop,
    metrics: Sequence[tuple[str | None, object]] = (),
    sketches: Path | None = None,
    has_layers: bool = True,
) -> list[Measured]:
    """Raw sums for the candidate, and then for the baseline if there is one."""
    loop.progress("Tracing", 0, 0)
    scorers = [Scorer(metrics, loop.options.is_partial) if metrics else None for _ in range(2)]
    with open_comparison(models, loop, scorers, has_layers=has_layers) as opened:
        current, *previous = opened.measure(sketches)
        return [
            with_plain_runs(current, opened.reference, opened.candidates[0], opened.recipes, loop),
            *previous,
        ]


def measure_base(
    models: Models, loop: Loop, head: Measured, sketches: Path | None, scorer: Scorer | None = None
) -> tuple[Measured, Sums | None]:
    """The base commit's measurement, and how far the head's reference is from its own.

    `sketches` are of the head's outputs. There are none to compare with if the batches are the base's own.
    """
    loop.progress("Tracing the base", 0, 0)
    with open_comparison(models, loop, [scorer], head.outputs) as opened:
        if sketches is None:
            return opened.measure()[0], None
        reference, gated, drift = opened.reference, opened.candidates[0].gated, Sums()
        is_unchanged = _same_models(opened.candidates[0].measured(Sampling()), head)

        def compare(batch: Batch, index: int) -> None:
            nonlocal drift, is_unchanged
            results = (
                reference.run_plain(batch, index),
                gated.run_plain(batch, index) if is_unchanged else None,
            )
            distance, is_same = digests.compare_sketches(sketches, index, batch.size, *results)
            drift, is_unchanged = add(drift, distance), is_unchanged and is_same

        loop.drive("Comparing the base's outputs", [reference, gated][: 1 + is_unchanged], compare)
        return head if is_unchanged else opened.measure(sampling=head.sampling)[0], drift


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
    models: Models,
    loop: Loop,
    scorers: Sequence[Scorer | None] = (None, None),
    head: Sequence[MeasuredOutput] | None = None,
    has_layers: bool = True,
) -> Iterator[Comparison]:
    if not loop.batches:
        raise InputError("The inputs have no batches. Give at least one.")
    options, first = loop.options, loop.batches[0]
    spread = Spread(len(loop.batches), first.size, options)
    compared = [models.candidate, *([] if models.baseline is None else [models.baseline])]
    with ExitStack() as stack:
        store = Store(options.max_memory)
        stack.callback(store.close)
        # Before the first call, since a large model's first passes would already fragment the heap.
        for model in (models.reference, *compared):
            if isinstance(model, nn.Module):
                store.make_room_for([*model.parameters(), *model.buffers()])
        reference = stack.enter_context(
            reference_runner(models.reference, compared, models.shipped, first, options)
        )
        parameters = read_parameters(models.reference)

        def opened(model: Model, role: str) -> Runner:
            return stack.enter_context(runner_for(model, role, options, parameters))

        runners = [*map(opened, compared, ("candidate", "baseline"))]
        shipped = None if models.shipped is None else opened(models.shipped, SHIPPED)
        has_noise = is_random(reference, reference.start(first), first)
        candidates = [
            Candidate(reference, runner, ships, loop, scorer)
            for runner, ships, scorer in zip(runners, (shipped, None), scorers, strict=False)
        ]
        for each in candidates:
            each.start(Watcher(reference, each.runner, loop, store) if has_layers else None, spread, head)
            if has_noise:
                each.outputs.randomness_db = dict(
                    unshared_randomness(reference, each.gated, each.outputs.reader, first)
                )
        recipes = []
        for name, model in models.recipes.items():
            with naming(name):
                recipes.append(RecipeMeter(name, opened(model, "recipe"), reference, candidates[0], loop))
        yield Comparison(reference, candidates, recipes, loop, spread)

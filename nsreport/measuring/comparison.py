"""Measures live models against a reference: trace, match, then the passes over every batch."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Literal

from torch import nn

from nsreport.errors import InputError
from nsreport.inputs.batch import Batch
from nsreport.inputs.parameters import read_parameters
from nsreport.measuring.candidate import Candidate
from nsreport.measuring.layers.passes import BatchRun, Watcher, run_batch
from nsreport.measuring.layers.sampling import Spread, choose_sample
from nsreport.measuring.layers.store import Store
from nsreport.measuring.loop import Loop
from nsreport.measuring.metrics.scorer import Scorer
from nsreport.measuring.outputs.randomness import is_random, unshared_randomness
from nsreport.measuring.outputs.tokens.decoding import with_decoding
from nsreport.measuring.plain.extras import with_plain_runs
from nsreport.measuring.plain.recipes import RecipeMeter, naming
from nsreport.measuring.reference_results import ReferenceResults
from nsreport.report.schema import Measured, Sampling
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


Detail = Literal["outputs", "settings", "layers"]


@dataclass
class Comparison:
    reference: Runner
    candidates: Sequence[Candidate]
    recipes: Sequence[RecipeMeter]
    loop: Loop
    spread: Spread
    first_results: list[Any]
    """The reference's and each candidate's, from the calls that started them."""
    results: list[Measured] = field(default_factory=list)

    def gate(self, shared: ReferenceResults | None = None) -> list[Measured]:
        """One plain call of each model on each batch."""
        self.loop.drive("Measuring", self._runners, partial(self._add_plain, shared))
        self.results = [candidate.measured(None) for candidate in self.candidates]
        return self.results

    def explain(self, batches: Sequence[int], blamed: Sequence[int]) -> list[Measured]:
        """What `gate` gave, with the layers' figures on these batches."""
        self.spread.choose(batches, blamed)
        watched = [each for each in self.candidates if each.layers]

        def add(batch: Batch, index: int) -> None:
            watchers = [each.layers.watcher for each in watched if each.layers]
            runs = run_batch(self.reference, watchers, batch, index, index in blamed)
            for candidate in watched:
                candidate.explain(next(runs))

        runners = [self.reference, *(each.runner for each in watched)]
        self.loop.drive("Measuring the layers", runners, add, sorted(batches) if watched else ())
        sampling = Sampling(batches=sorted(batches), is_by_error=len(batches) < len(self.loop.batches))
        return [
            each.with_layers(measured, sampling)
            for each, measured in zip(self.candidates, self.results, strict=True)
        ]

    def measure(
        self, shared: ReferenceResults | None = None, sampling: Sampling | None = None
    ) -> list[Measured]:
        """The gate and the layers at once.

        All are sampled as `sampling` says, or by the first one's error.
        """
        self.loop.drive("Measuring", self._runners, partial(self._add_watched, shared))
        first = self.candidates[0]
        if sampling is None:
            other_paths = first.layers.other_paths() if first.layers else []
            sampling = choose_sample(self.spread, self.loop.indices, first.errors.outstanding(), other_paths)
        if watched := [each.runner for each in self.candidates if each.layers]:
            label = "Measuring the batches that stand out"
            self.loop.drive(label, [self.reference, *watched], self._add_again, sampling.added)
        for runner in self._runners:
            runner.finish(self.loop.batches)
        self.results = [candidate.measured(sampling) for candidate in self.candidates]
        return self.results

    def with_extras(self) -> list[Measured]:
        """Adds what only the head is asked for."""
        self.results[0] = with_plain_runs(
            self.results[0], self.reference, self.candidates[0], self.recipes, self.loop
        )
        return self.results

    @property
    def _runners(self) -> list[Runner]:
        own = (runner for each in self.candidates for runner in (each.runner, each.gated))
        return list(dict.fromkeys([self.reference, *own, *(each.runner for each in self.recipes)]))

    def _add_plain(self, shared: ReferenceResults | None, batch: Batch, index: int) -> None:
        known = self.first_results if index == 0 else []
        result = known.pop(0) if known else shared.stand_in(index) if shared else None
        result = self.reference.run_plain(batch, index) if result is None else result
        own = (known.pop(0) if known else each.runner.run_plain(batch, index) for each in self.candidates)
        self._add((BatchRun(batch, index, (result, each), None) for each in own), shared)

    def _add_watched(self, shared: ReferenceResults | None, batch: Batch, index: int) -> None:
        watched = [each.layers.watcher if each.layers else each.runner for each in self.candidates]
        self._add(run_batch(self.reference, watched, batch, index, index in self.spread.blamed), shared)

    def _add(self, runs: Iterator[BatchRun], shared: ReferenceResults | None) -> None:
        run = next(runs)
        batch, index, result = run.batch, run.index, self.candidates[0].add(run)[0]
        del run
        if shared:
            shared.add(result, batch, index)
        for recipe in self.recipes:
            recipe.add(result, batch, index)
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
    models: Models, loop: Loop, metrics: Sequence[tuple[str | None, object]] = (), detail: Detail = "layers"
) -> list[Measured]:
    """Raw sums for the candidate, and then for the baseline if there is one."""
    with open_comparison(models, loop, scorers_for(metrics, loop), detail=detail) as opened:
        (opened.measure if detail == "layers" else opened.gate)()
        return opened.with_extras()


def scorers_for(metrics: Sequence[tuple[str | None, object]], loop: Loop) -> list[Scorer | None]:
    return [Scorer(metrics, loop.options.is_partial) if metrics else None for _ in ("candidate", "baseline")]


@contextmanager
def open_comparison(
    models: Models,
    loop: Loop,
    scorers: Sequence[Scorer | None] = (None, None),
    head: Measured | None = None,
    detail: Detail = "layers",
) -> Iterator[Comparison]:
    if not loop.batches:
        raise InputError("The inputs have no batches. Give at least one.")
    loop.progress("Tracing", 0, 0)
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
        for runner in (reference, *runners):
            runner.traces_first = bool(head and head.layers and not head.observed_doubts and not options.skip)
        head_outputs = head.outputs if head else None
        loop = with_decoding(loop, reference, [*runners, shipped], head_outputs)
        first = loop.batches[0]
        # Only a gate needs these. Beside the passes over the layers, a language model's would be large.
        results = [reference.start(first)][: detail != "layers"]
        candidates = [
            Candidate(reference, runner, ships, loop, scorer)
            for runner, ships, scorer in zip(runners, (shipped, None), scorers, strict=False)
        ]
        for each in candidates:
            watcher = Watcher(reference, each.runner, loop, store) if detail != "outputs" else None
            results += each.start(watcher, spread, head_outputs, results[:1])
        # A trace has called the reference a second time, and would have raised a doubt.
        is_steady = candidates[0].layers and not (reference.may_draw or reference.doubts)
        if not is_steady and is_random(
            reference, results[0] if results else reference.run_plain(first, 0), first
        ):
            for each in candidates:
                each.outputs.randomness_db = dict(
                    unshared_randomness(reference, each.gated, each.outputs.reader, first)
                )
        recipes = []
        for name, model in models.recipes.items():
            with naming(name):
                recipes.append(RecipeMeter(name, opened(model, "recipe"), reference, candidates[0], loop))
        yield Comparison(reference, candidates, recipes, loop, spread, results)

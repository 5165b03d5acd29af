"""Everything that is summed of one candidate."""

from collections.abc import Sequence
from typing import Any

from nsreport.matching.description import NoLayers
from nsreport.measuring.layers.meter import LayerMeter
from nsreport.measuring.layers.passes import BatchRun, Watcher
from nsreport.measuring.layers.sampling import BatchErrors, Spread
from nsreport.measuring.loop import Loop
from nsreport.measuring.metrics.scored import Scored
from nsreport.measuring.metrics.scorer import Scorer
from nsreport.measuring.outputs.meter import OutputMeter
from nsreport.measuring.plain.twin import TwinMeter
from nsreport.report.schema import Measured, MeasuredOutput, Sampling
from nsreport.runtimes.interface import Runner


class Candidate:
    def __init__(
        self, reference: Runner, runner: Runner, shipped: Runner | None, loop: Loop, scorer: Scorer | None
    ) -> None:
        self.runner, self.gated = runner, shipped or runner
        """The second one's plain outputs are judged."""
        self.layers: LayerMeter | None = None
        self.why_no_layers: str | None = None
        self.errors = BatchErrors()
        self._runners = list(dict.fromkeys([reference, self.runner, self.gated]))
        self._loop, self._scorer = loop, scorer
        self._twin: TwinMeter | None = None

    def start(
        self,
        watcher: Watcher | None,
        spread: Spread,
        head: Sequence[MeasuredOutput] | None,
        of_reference: list[Any],
    ) -> list[Any]:
        """If it gets the reference's first result, it gives its own.

        Without a watcher there are no layers.
        """
        reference, batches, options = self._runners[0], self._loop.batches, self._loop.options
        first, description = batches[0], None
        started = [self.runner.start(first)][: len(of_reference)]
        try:
            description = watcher.describe(first, 0) if watcher else None
        except NoLayers as why:
            self.why_no_layers = str(why)
        if description and not started:
            expected, own = (traced.result for traced in description.traces)
        else:
            expected, own = of_reference + started or (
                k.run_plain(first, 0) for k in (reference, self.runner)
            )
        is_apart = self.gated is not self.runner
        plain = self.gated.start(first) if is_apart else own
        if self.runner.taps_change_results and not is_apart and (self.runner.in_torch or not started):
            plain = self.runner.run_plain(first, 0)  # the call that gave `own` was not as it ships
        self.outputs = watched = OutputMeter(reference, (expected, plain), batches, options, head, self.gated)
        if is_apart or (description and self.runner.taps_change_results):
            watched = OutputMeter(reference, (expected, own), batches, options, head)
            self._twin = TwinMeter(watched)
        if watcher and description:
            # Only a trace finds the weights of a plain function.
            watcher.store.make_room_for(each for traced in description.traces for each in traced.constants)
            self.layers = LayerMeter(watcher, description, watched, spread, first.size)
        return [own if is_apart else plain][: len(started)]

    def add(self, run: BatchRun) -> tuple[Any, Any]:
        """Gives the results that are judged: the reference's, and that of what ships."""
        results = run.results
        twin = self._twin if run.tapped or self.gated is not self.runner else None
        outputs = (twin.outputs if twin else self.outputs).add(results, run.batch, run.index)
        for pair, sums in outputs:
            self.errors.add(run.index, pair.name, sums)
        if self.layers and run.tapped:
            self.layers.add(run, run.tapped, outputs)
        elif self.layers:
            self.layers.watcher.find_new_layers(run.batch, run.index)
        if twin:
            results = results[0], self.gated.run_plain(run.batch, run.index)
            watched, outputs = outputs, self.outputs.add(results, run.batch, run.index)
            twin.add_gaps([pair for pair, _ in watched], [pair for pair, _ in outputs])
        if self._scorer:
            self._scorer.add(Scored.of(results, run.batch, [pair for pair, _ in outputs]))
        return results

    def explain(self, run: BatchRun) -> None:
        """A batch whose outputs have been summed, now with its layers."""
        assert self.layers and run.tapped
        watched = (self._twin.outputs if self._twin else self.outputs).summed(
            run.results, run.batch, run.index
        )
        if self._twin and self.gated is self.runner:
            self._twin.outputs.add(run.results, run.batch, run.index)
            plain = run.results[0], self.gated.run_plain(run.batch, run.index)
            self._twin.add_gaps([pair for pair, _ in watched], self.outputs.reader.pairs(*plain, run.batch))
        self.layers.add(run, run.tapped, watched)

    def measured(self, sampling: Sampling | None) -> Measured:
        outputs = self.outputs
        measured = Measured(
            samples=outputs.samples,
            batches=outputs.batches,
            outputs=outputs.outputs(),
            skipped_outputs=list(outputs.reader.skipped.values()),
            sample_names=outputs.sample_names,
            accuracy=outputs.accuracy,
            has_unfit_labels=outputs.has_unfit_labels,
            metrics=self._scorer.scores() if self._scorer and outputs.batches else [],
            layers=[],
            why_no_layers=self.why_no_layers,
            notes=list(outputs.notes),
            keeps_state=any(runner.keeps_state for runner in self._runners),
            is_own_reference=self._runners[0].model is self.gated.model,
        )
        return self.with_layers(measured, sampling)

    def with_layers(self, measured: Measured, sampling: Sampling | None) -> Measured:
        """Without `sampling`, no batch's layers have been measured."""
        measured = measured.replace(
            observed_doubts=[doubt for runner in self._runners for doubt in runner.doubts],
            twin=self._twin.measured() if self._twin and self._twin.outputs.batches else None,
        )
        if self.layers:
            measured = self.layers.complete(measured, sampling or Sampling())
            measured = measured.replace(sampling=sampling, is_explained=sampling is not None)
        notes = [*(note for runner in self._runners for note in runner.notes), *measured.notes]
        return measured.replace(notes=list(dict.fromkeys(notes)))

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

    def start(self, watcher: Watcher | None, spread: Spread, head: Sequence[MeasuredOutput] | None) -> None:
        """The reference has been started. Without a watcher, only the outputs are measured."""
        reference, batches, options = self._runners[0], self._loop.batches, self._loop.options
        first, description = batches[0], None
        self.runner.start(first)
        try:
            description = watcher.describe(first, 0) if watcher else None
        except NoLayers as why:
            self.why_no_layers = str(why)
        if watcher and description:
            # Only a trace finds the weights of a plain function.
            watcher.store.make_room_for(each for traced in description.traces for each in traced.constants)
            results = description.traces[0].result, description.traces[1].result
            self.outputs = OutputMeter(reference, results, batches, options, head)
            self.layers = LayerMeter(watcher, description, self.outputs, spread, first.size)
        else:
            # Keeping the first results for this case would hold a language model's logits twice more.
            results = reference.run_plain(first, 0), self.runner.run_plain(first, 0)
            self.outputs = OutputMeter(reference, results, batches, options, head)
        is_apart = self.gated is not self.runner
        if is_apart or (self.layers and self.runner.taps_change_results):
            self._twin = TwinMeter(self.outputs)
            plain = self.gated.start(first) if is_apart else self.runner.run_plain(first, 0)
            self.outputs = OutputMeter(reference, (results[0], plain), batches, options, head)

    def add(self, run: BatchRun) -> tuple[Any, Any]:
        """Gives the results that are judged: the reference's, and that of what ships."""
        results = run.results
        outputs = (self._twin.outputs if self._twin else self.outputs).add(results, run.batch, run.index)
        for pair, sums in outputs:
            self.errors.add(run.index, pair.name, sums)
        if self.layers and run.tapped:
            self.layers.add(run, run.tapped, outputs)
        if self._twin:
            results = results[0], self.gated.run_plain(run.batch, run.index)
            watched, outputs = outputs, self.outputs.add(results, run.batch, run.index)
            self._twin.add_gaps([pair for pair, _ in watched], [pair for pair, _ in outputs])
        if self._scorer:
            self._scorer.add(Scored.of(results, run.batch, [pair for pair, _ in outputs]))
        return results

    def measured(self, sampling: Sampling) -> Measured:
        outputs, runners = self.outputs, self._runners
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
            notes=[*(note for runner in runners for note in runner.notes), *outputs.notes],
            observed_doubts=[doubt for runner in runners for doubt in runner.doubts],
            keeps_state=any(runner.keeps_state for runner in runners),
            is_own_reference=runners[0].model is self.gated.model,
            twin=self._twin.measured() if self._twin else None,
        )
        return self.layers.complete(measured, sampling) if self.layers else measured

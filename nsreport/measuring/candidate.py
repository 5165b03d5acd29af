"""Everything that is summed of one candidate."""

from collections.abc import Sequence
from typing import Any

from nsreport.config.options import Options
from nsreport.inputs.batch import Batch
from nsreport.measuring.layer_meter import LayerMeter
from nsreport.measuring.metrics import Scorer
from nsreport.measuring.outputs.meter import OutputMeter
from nsreport.measuring.passes import BatchRun, Watcher
from nsreport.report.schema import Measured, MeasuredOutput
from nsreport.runtimes.interface import NoLayers, Runner


class Candidate:
    def __init__(
        self,
        reference: Runner,
        first_result: Any,
        watcher: Watcher,
        first: Batch,
        options: Options,
        scorer: Scorer,
        head: Sequence[MeasuredOutput] | None,
    ) -> None:
        """`first_result` is the reference's on the first batch."""
        self.runner = watcher.candidate
        self.layers: LayerMeter | None = None
        self.why_no_layers: str | None = None
        self._runners, self._scorer = (reference, self.runner), scorer
        results = first_result, self.runner.start(first)
        try:
            description = watcher.describe(first, 0)
        except NoLayers as why:
            self.why_no_layers = str(why)
            self._outputs = OutputMeter(reference.model, results, first, options, head)
        else:
            results = description.traces[0].result, description.traces[1].result
            self._outputs = OutputMeter(reference.model, results, first, options, head)
            self.layers = LayerMeter(watcher, description, self._outputs, first.size)

    def add(self, run: BatchRun) -> None:
        outputs = self._outputs.add(run.results, run.batch, run.index)
        if self.layers and run.tapped:
            self.layers.add(run, run.tapped, outputs)
        self._scorer.add(run.results, run.batch, run.index)

    def measured(self) -> Measured:
        outputs, runners = self._outputs, self._runners
        measured = Measured(
            samples=outputs.samples,
            batches=outputs.batches,
            outputs=outputs.outputs(),
            skipped_outputs=list(outputs.reader.skipped.values()),
            sample_names=outputs.sample_names,
            accuracy=outputs.accuracy,
            metrics=self._scorer.scores() if outputs.batches else [],
            layers=[],
            why_no_layers=self.why_no_layers,
            notes=[note for holder in (*runners, outputs) for note in holder.notes],
            observed_doubts=[doubt for runner in runners for doubt in runner.doubts],
            keeps_state=any(runner.keeps_state for runner in runners),
            is_own_reference=runners[0].model is runners[1].model,
        )
        return self.layers.complete(measured) if self.layers else measured

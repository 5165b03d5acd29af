"""One candidate's layers over the batches: the local pass, the evidence and the blame."""

import math
from collections.abc import Sequence
from functools import partial

from nsreport.errors import NsreportError, first_line
from nsreport.matching.description import Description
from nsreport.measuring import digests
from nsreport.measuring.blame.harm import BlamedOutput
from nsreport.measuring.blame.injection import LocalErrors, Place
from nsreport.measuring.blame.sample_axis import SampleAxis
from nsreport.measuring.blame.shares import Blamer, why_no_gradient
from nsreport.measuring.clues.evidence import Gatherer
from nsreport.measuring.clues.reruns import batch_dependence, optimiser_cost
from nsreport.measuring.layers import inventory
from nsreport.measuring.layers.loggers import LocalLogger
from nsreport.measuring.layers.passes import BatchRun, Tapped, Watcher
from nsreport.measuring.layers.sampling import Spread
from nsreport.measuring.layers.tally import SampledSums, Tally, trusted
from nsreport.measuring.outputs.meter import OutputMeter
from nsreport.measuring.outputs.reader import OutputPair
from nsreport.report.loops import loops_of
from nsreport.report.schema import (
    BatchDependence,
    Measured,
    MeasuredBlame,
    Optimiser,
    OutputSums,
    Sampled,
    Sampling,
    Sums,
)
from nsreport.report.sums import coarse

# The name of what is summed of the whole model.
_MODEL = ""


class LayerMeter:
    def __init__(
        self, watcher: Watcher, first: Description, outputs: OutputMeter, spread: Spread, batch_size: int
    ) -> None:
        """`first` describes the first batch of all, so that every shard has the same layers."""
        self.watcher, self._outputs, self._spread = watcher, outputs, spread
        self._tally = Tally()
        self._local = SampledSums[Sums](len(spread.local) == spread.count)
        blames_all = len(spread.blamed) == spread.count
        self._sampled = SampledSums[Sampled](blames_all)
        self._blame = SampledSums[MeasuredBlame](blames_all)
        self._dependence = SampledSums[BatchDependence](blames_all)
        self._optimiser: Optimiser | None = None
        self._axes: dict[Place, SampleAxis | None] = {}
        self._no_gradient: str | None = None
        if not outputs.weights:
            self._give_up_gradient("no output is a tensor of real numbers that a gradient could reach")
        self._give_up_gradient(why_no_gradient(watcher.plan))
        self._identity = {
            "flow": first.flow,
            "missed_fusions": inventory.missed_fusions(first.matching, watcher.inventory.rules),
            "reference_ops": inventory.reference_ops(first),
            "reference_fingerprint": digests.fingerprint(first.traces[0]),
            "fingerprint": digests.fingerprint(first.traces[1]),
        }
        values = [pair.candidate.values[0].result for pair in first.matching.pairs]
        counts = [(math.prod(value.shape), 1 if value.quantized else 4) for value in values]
        watcher.store.reserve(4 * max(counts)[0], sum(count * size for count, size in counts), batch_size)

    def add(self, run: BatchRun, tapped: Tapped, outputs: Sequence[tuple[OutputPair, OutputSums]]) -> None:
        """A batch of the first phase."""
        self._tally.add(run.index, tapped.plan, tapped.cumulative, tapped.reference_path)
        if run.index in self._spread.local:
            self._add_sample(run, tapped, outputs, is_new=True)
        tapped.log.held_outputs.clear()

    def add_again(self, run: BatchRun) -> None:
        """A batch that was chosen after the first phase."""
        assert run.tapped is not None
        outputs = self._outputs.summed(run.results, run.batch, run.index) if self._spread.blamed else []
        self._add_sample(run, run.tapped, outputs, is_new=run.index not in self._spread.local)

    def other_paths(self) -> list[int]:
        """Batches with layers that the sample has not run."""
        return self._tally.batches_of_rare_layers(self._local.names())

    def complete(self, measured: Measured, sampling: Sampling) -> Measured:
        """A measurement of the outputs, with the layers added."""
        local = self._local.total({each.batch: each.local for each in sampling.weights})
        weights = {each.batch: each.blame for each in sampling.weights}
        notes, blame = list(measured.notes), self._blame.total(weights).get(_MODEL)
        if any(op.kind == "dropout" for op in self.watcher.plan.graph.ops):
            notes.append("The reference applies dropout even in eval mode; every pass got the same seed.")
        if blame and self._no_gradient:
            blame = blame.replace(method="local-error", reason=self._no_gradient)
        return measured.replace(
            **self._identity,
            layers=self._tally.layers(self.watcher.inventory, local, self._sampled.total(weights)),
            unmatched=list(self.watcher.inventory.unmatched.values()),
            sampling=sampling,
            blame=blame,
            batch_dependence=self._dependence.total(weights).get(_MODEL),
            optimiser=self._optimiser,
            notes=notes,
        )

    def _give_up_gradient(self, why: str | None) -> None:
        self._no_gradient = self._no_gradient or why
        self.watcher.keeps_errors = not self._no_gradient

    def _add_sample(
        self, run: BatchRun, tapped: Tapped, outputs: Sequence[tuple[OutputPair, OutputSums]], is_new: bool
    ) -> None:
        """`is_new` unless the local figures hold the batch already."""
        plan = tapped.plan
        local = LocalLogger(plan, tapped.log, tapped.probe)
        path = plan.run_reference(run.batch, run.index, local)[1]
        if is_new:
            self._local.add(run.index, trusted(plan, local.outputs, path))
        tapped.log.held_outputs.clear()
        if not isinstance(tapped.probe, Gatherer):
            return
        self._sampled.add(run.index, tapped.probe.sampled)
        self._add_blame(run, tapped, tapped.probe, outputs)
        if run.index == min(self._spread.blamed):
            self._optimiser = optimiser_cost(self.watcher.candidate, run, self._outputs)
        grids = (pair.input_grid for pair in plan.matching.pairs)
        is_dynamic = any(grid and grid.scale is None and not grid.per_token for grid in grids)
        if is_dynamic and (dependence := batch_dependence(self.watcher.candidate, run, self._outputs)):
            self._dependence.add(run.index, {_MODEL: dependence})

    def _add_blame(
        self,
        run: BatchRun,
        tapped: Tapped,
        gathered: Gatherer,
        outputs: Sequence[tuple[OutputPair, OutputSums]],
    ) -> None:
        weights = self._outputs.weights
        blamed = [(pair, sums.gated) for pair, sums in outputs if pair.name in weights and pair.is_alike]
        signal = sum(weights[pair.name] * sums.signal for pair, sums in blamed)
        error = sum(weights[pair.name] * sums.error for pair, sums in blamed)
        if any(sums.non_finite or sums.incomparable for _, sums in blamed):
            self._give_up_gradient("the outputs are not finite, or not comparable")
        steps = draws = 0
        if error and not self._no_gradient:
            read, store = partial(self._outputs.reader.tensors, batch=run.batch), self.watcher.store
            targets = {p.name: BlamedOutput(p, weights[p.name], store) for p, sums in blamed if sums.count}
            errors = LocalErrors(tapped.plan, tapped.log, gathered.errors, store, run.batch, read)
            loops = loops_of(self.watcher.inventory.layers.values())
            rows = {call.name: calls[0].name for calls in loops for call in calls}
            blamer = Blamer(errors, targets, self._axes, run.index, rows)
            try:
                found = blamer.attribute(error, run.results[0], tapped.cumulative.rerouted, self._spread)
            except NsreportError:
                raise
            except Exception as failure:  # any op of the user's may lack a derivative
                self._give_up_gradient(f"the gradient could not be taken ({first_line(failure)})")
            else:
                steps, draws = found.steps, found.draws
                parts = {
                    name: Sampled(
                        blamed_error=coarse(found.parts.get(name, 0)),
                        harm_error=coarse(harm),
                        estimated_error=coarse(found.estimated.get(name, 0)),
                    )
                    for name, harm in found.harms.items()
                }
                self._sampled.add(run.index, parts)
        gathered.errors.clear()
        blame = MeasuredBlame(
            method="gradient",
            batches=[run.index],
            samples=run.batch.size,
            steps=steps,
            draws=draws,
            signal=coarse(signal),
            error=coarse(error),
        )
        self._blame.add(run.index, {_MODEL: blame})

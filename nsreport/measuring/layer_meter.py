"""One candidate's layers over the batches: the local pass, the evidence and the blame."""

import math
from collections.abc import Sequence
from functools import partial

from nsreport.errors import NsreportError, first_line
from nsreport.measuring import digests, inventory
from nsreport.measuring.blame import Blamer, why_no_gradient
from nsreport.measuring.evidence import Gatherer
from nsreport.measuring.harm import BlamedOutput
from nsreport.measuring.injection import LocalErrors, Place
from nsreport.measuring.loggers import LocalLogger
from nsreport.measuring.neighbours import batch_dependence
from nsreport.measuring.outputs.meter import OutputMeter
from nsreport.measuring.outputs.reader import OutputPair
from nsreport.measuring.passes import BatchRun, Tapped, Watcher
from nsreport.measuring.sample_axis import SampleAxis
from nsreport.measuring.tally import Tally
from nsreport.report.schema import BatchDependence, Measured, MeasuredBlame, OutputSums, Sampled
from nsreport.report.sums import add_optional, coarse
from nsreport.runtimes.interface import Description


class LayerMeter:
    def __init__(self, watcher: Watcher, first: Description, outputs: OutputMeter, batch_size: int) -> None:
        """`first` describes the first batch of all, so that every shard has the same layers."""
        self.watcher, self._outputs = watcher, outputs
        self._tally = Tally()
        self.batches = 1
        self._axes: dict[Place, SampleAxis | None] = {}
        self._blame: MeasuredBlame | None = None
        self._dependence: BatchDependence | None = None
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
        plan, tally = tapped.plan, self._tally
        tally.add_cumulative(plan, tapped.cumulative, tapped.reference_path)
        local = LocalLogger(plan, tapped.log, tapped.probe)
        tally.add_local(plan, local.outputs, plan.run_reference(run.batch, run.index, local)[1])
        tapped.log.held_outputs.clear()
        if not isinstance(tapped.probe, Gatherer):
            return
        tally.add_sampled(tapped.probe.sampled)
        self._add_blame(run, tapped, tapped.probe, outputs)
        grids = (pair.input_grid for pair in plan.matching.pairs)
        if any(grid and grid.scale is None and not grid.per_token for grid in grids):
            dependence = batch_dependence(self.watcher.candidate, run, self._outputs)
            self._dependence = add_optional(self._dependence, dependence)

    def complete(self, measured: Measured) -> Measured:
        """A measurement of the outputs, with the layers added."""
        notes, blame = list(measured.notes), self._blame
        if any(op.kind == "dropout" for op in self.watcher.plan.graph.ops):
            notes.append("The reference applies dropout even in eval mode; every pass got the same seed.")
        if blame and self._no_gradient:
            blame = blame.replace(method="local-error", reason=self._no_gradient)
        return measured.replace(
            **self._identity,
            layers=self._tally.layers(self.watcher.inventory),
            unmatched=list(self.watcher.inventory.unmatched.values()),
            blame=blame,
            batch_dependence=self._dependence,
            notes=notes,
        )

    def _give_up_gradient(self, why: str | None) -> None:
        self._no_gradient = self._no_gradient or why
        self.watcher.keeps_errors = not self._no_gradient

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
            targets = {p.name: BlamedOutput(p, weights[p.name]) for p, sums in blamed if sums.count}
            read = partial(self._outputs.reader.tensors, batch=run.batch)
            errors = LocalErrors(
                tapped.plan, tapped.log, gathered.errors, self.watcher.store, run.batch, read
            )
            blamer = Blamer(errors, targets, self._axes, run.index)
            try:
                found = blamer.attribute(error, run.results[0], tapped.cumulative.rerouted, self.batches)
            except NsreportError:
                raise
            except Exception as failure:  # any op of the user's may lack a derivative
                self._give_up_gradient(f"the gradient could not be taken ({first_line(failure)})")
            else:
                steps, draws = found.steps, found.draws
                self._tally.add_sampled(
                    {
                        name: Sampled(blamed_error=coarse(part), harm_error=coarse(found.harms.get(name, 0)))
                        for name, part in found.parts.items()
                    }
                )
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
        self._blame = add_optional(self._blame, blame)

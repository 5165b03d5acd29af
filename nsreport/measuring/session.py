"""One candidate against the reference, batch by batch."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from nsreport.config.options import Options
from nsreport.errors import ComparisonError, NsreportError, first_line
from nsreport.graph.ops import Key
from nsreport.inputs.batch import Batch
from nsreport.matching.backend_rules import BackendRules
from nsreport.measuring import description, digests
from nsreport.measuring.blame import Blamer, why_no_gradient
from nsreport.measuring.evidence import Gatherer
from nsreport.measuring.loggers import CandidateLogger, CumulativeLogger, LocalLogger, Log, Probe, Sites
from nsreport.measuring.metrics import Scorer
from nsreport.measuring.neighbours import batch_dependence
from nsreport.measuring.outputs.meter import OutputMeter
from nsreport.measuring.outputs.reader import OutputPair
from nsreport.measuring.outputs.values import gated_error
from nsreport.measuring.plan import Planner, Side, differs_from_plain, explaining_rejection, first_call
from nsreport.measuring.store import Store
from nsreport.measuring.tally import Tally
from nsreport.report.schema import Measured, MeasuredBlame, MeasuredOutput, OutputSums, Sampled
from nsreport.report.sums import add_optional, coarse
from nsreport.runtimes.torch.interceptor import Listener, run_pass
from nsreport.runtimes.torch.subject import Subject


@dataclass
class Logged:
    """A batch that the candidate has run."""

    batch: Batch
    index: int
    result: Any
    log: Log
    probe: Probe
    cumulative: CumulativeLogger


def run_side(side: Side, batch: Batch, index: int, listener: Listener) -> tuple[Any, tuple[Key, ...]]:
    with explaining_rejection(side.subject, batch, index):
        return run_pass(side.subject, batch, listener, side.opaque)


class Session:
    def __init__(
        self,
        reference: Subject,
        candidate: Subject,
        first: Batch,
        options: Options,
        rules: BackendRules,
        store: Store,
        scorer: Scorer,
        head: Sequence[MeasuredOutput] | None = None,
    ) -> None:
        """Plans on the first batch of all, so that every shard describes the same layers."""
        self._store, self._subjects, self._scorer = store, (reference, candidate), scorer
        plain, doubts = zip(*(first_call(subject, first) for subject in self._subjects), strict=True)
        self.planner = Planner(reference, candidate, options, rules)
        plan, traces = self.planner.plan(first, 0)
        self.sites = Sites(plan)
        watched = [traced.result for traced in traces]
        if traces[0].choices:  # that trace followed the candidate's routing, and a plain call does not
            watched[0] = run_side(plan.reference, first, 0, Listener())[0]
        doubts += tuple(map(differs_from_plain, self._subjects, plain, watched))
        self._meter = OutputMeter(reference.model, (traces[0].result, traces[1].result), first, options, head)
        self._tally = Tally()
        self._description = description.Description(rules)
        self._description.extend(plan, traces)
        self._reserve(first)
        self._no_gradient = why_no_gradient(plan)
        if not self._meter.weights:
            self._no_gradient = "no output is a tensor of real numbers that a gradient could reach"
        self._static = Measured(
            samples=0,
            outputs=[],
            layers=[],
            flow=self._description.flow,
            is_own_reference=reference.model is candidate.model,
            observed_doubts=[doubt for doubt in doubts if doubt],
            missed_fusions=description.missed_fusions(plan, rules),
            reference_ops=description.reference_ops(plan, traces[0]),
            reference_fingerprint=digests.fingerprint(traces[0]),
            fingerprint=digests.fingerprint(traces[1]),
        )

    def log_candidate(self, batch: Batch, index: int, blamed: bool, *, afresh: bool = False) -> Logged:
        if afresh:
            plan, traces = self.planner.plan(batch, index)
            self._description.extend(plan, traces)
            self.sites = Sites(plan)
            del traces
        probe = Gatherer(self.sites, self._store, not self._no_gradient) if blamed else Probe()
        logger = CandidateLogger(self.sites, self._store, probe)
        side = self.sites.plan.candidate
        result, path = run_side(side, batch, index, logger)
        if path == side.graph.path:
            return Logged(batch, index, result, logger.log, probe, CumulativeLogger(self.sites, logger.log))
        if afresh:
            raise ComparisonError(
                f"The {side.subject.role} runs different ops each time that it gets batch {index}. "
                "Make its forward depend on its inputs alone, or hide the module that varies with --skip."
            )
        del result, logger, probe
        return self.log_candidate(batch, index, blamed, afresh=True)

    def finish_batch(self, logged: Logged, reference: Any, path: Sequence[Key]) -> None:
        """Takes the reference's result and path from the cumulative pass, and runs the passes after it."""
        plan, tally, batch = self.sites.plan, self._tally, logged.batch
        tally.add_cumulative(plan, logged.cumulative, path)
        outputs = self._meter.add((reference, logged.result), batch, logged.index)
        local = LocalLogger(self.sites, logged.log, logged.probe)
        tally.add_local(plan, local.outputs, run_side(plan.reference, batch, logged.index, local)[1])
        logged.log.outputs.clear()
        if isinstance(logged.probe, Gatherer):
            tally.add_sampled(logged.probe.sampled)
            self._blame(logged, logged.probe, outputs, reference)
            if any(
                p.input_grid and p.input_grid.scale is None and not p.input_grid.per_token
                for p in plan.matching.pairs
            ):
                dependence = batch_dependence(
                    self._subjects[1], batch, (reference, logged.result), self._meter
                )
                tally.batch_dependence = add_optional(tally.batch_dependence, dependence)
        self._scorer.add((reference, logged.result), batch, logged.index)

    def measurement(self) -> Measured:
        tally, meter = self._tally, self._meter
        notes = [note for holder in (*self._subjects, meter) for note in holder.notes]
        if any(op.kind == "dropout" for op in self.sites.plan.reference.graph.ops):
            notes.append("The reference applies dropout even in eval mode; every pass got the same seed.")
        blame = tally.blame
        if blame and self._no_gradient:
            blame = blame.replace(method="local-error", reason=self._no_gradient)
        return self._static.replace(
            samples=meter.samples,
            batches=meter.batches,
            outputs=meter.outputs(),
            skipped_outputs=list(meter.reader.skipped.values()),
            sample_names=meter.sample_names,
            layers=tally.layers(self._description),
            unmatched=list(self._description.unmatched.values()),
            blame=blame,
            accuracy=meter.accuracy,
            metrics=self._scorer.scores() if meter.batches else [],
            batch_dependence=tally.batch_dependence,
            notes=notes,
            keeps_state=any(subject.state.was_changed for subject in self._subjects),
        )

    def _reserve(self, batch: Batch) -> None:
        values = [pair.candidate.values[0].result for pair in self.sites.plan.matching.pairs]
        counts = [(math.prod(value.shape), 1 if value.quantized else 4) for value in values]
        self._store.reserve(4 * max(counts)[0], sum(count * size for count, size in counts), batch.size)

    def _blame(
        self,
        logged: Logged,
        gathered: Gatherer,
        outputs: Sequence[tuple[OutputPair, OutputSums]],
        reference: Any,
    ) -> None:
        weights = self._meter.weights
        blamed = [(pair, sums.gated) for pair, sums in outputs if pair.name in weights and pair.is_alike]
        signal = sum(weights[pair.name] * sums.signal for pair, sums in blamed)
        error = sum(weights[pair.name] * sums.error for pair, sums in blamed)
        if any(sums.non_finite or sums.incomparable for _, sums in blamed):
            self._no_gradient = self._no_gradient or "the outputs are not finite, or not comparable"
        steps = 0
        if error and not self._no_gradient:
            directions = {p.name: gated_error(p).mul_(weights[p.name]) for p, sums in blamed if sums.count}
            read = partial(self._meter.reader.tensors, batch=logged.batch)
            blamer = Blamer(self.sites, logged.log, gathered.errors, self._store, logged.batch, read)
            try:
                attribution = blamer.attribute(directions, error, reference, logged.cumulative.rerouted)
            except NsreportError:
                raise
            except Exception as failure:  # any op of the user's may lack a derivative
                self._no_gradient = f"the gradient could not be taken ({first_line(failure)})"
            else:
                steps = attribution.steps
                self._tally.add_sampled(
                    {n: Sampled(blamed_error=coarse(p)) for n, p in attribution.parts.items()}
                )
        gathered.errors.clear()
        blame = MeasuredBlame(
            method="gradient",
            batches=[logged.index],
            samples=logged.batch.size,
            steps=steps,
            signal=coarse(signal),
            error=coarse(error),
        )
        self._tally.blame = add_optional(self._tally.blame, blame)

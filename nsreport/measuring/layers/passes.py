"""Runs every model on a batch: each candidate with taps, then the reference once against them all."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from nsreport.errors import ComparisonError
from nsreport.graph.calls import Listener
from nsreport.graph.ops import Key
from nsreport.graph.tensors import storage_of
from nsreport.inputs.batch import Batch
from nsreport.matching.description import Description, NoLayers
from nsreport.measuring.clues.evidence import Gatherer
from nsreport.measuring.layers.inventory import Inventory
from nsreport.measuring.layers.loggers import CumulativeLogger, CumulativeLoggers, Log, Probe
from nsreport.measuring.layers.moved_scales.correction import MovedScales
from nsreport.measuring.layers.plan import Plan
from nsreport.measuring.layers.store import Store
from nsreport.measuring.loop import Loop
from nsreport.runtimes.interface import Runner


@dataclass
class Tapped:
    """What a candidate's layers gave on one batch."""

    plan: Plan
    result: Any
    log: Log
    probe: Probe
    cumulative: CumulativeLogger
    reference_path: tuple[Key, ...] = ()


@dataclass(frozen=True)
class BatchRun:
    """One candidate and the reference on one batch."""

    batch: Batch
    index: int
    results: tuple[Any, Any]
    tapped: Tapped | None


class Watcher:
    """Keeps a candidate's plan true to the path that each batch takes."""

    def __init__(self, reference: Runner, candidate: Runner, loop: Loop, store: Store) -> None:
        self.candidate, self.store = candidate, store
        self.inventory = Inventory(loop.rules, candidate, keeps_swaps=loop.options.blame_batches != 0)
        self.keeps_errors = True
        self._moved = MovedScales(candidate)
        self.plan: Plan
        self.has_idle_weights = False
        self._paths: set[tuple[Key, ...]] = set()
        self._reference, self._loop = reference, loop

    def describe(self, batch: Batch, index: int) -> Description:
        """Plans afresh. Raises NoLayers."""
        description = self.candidate.describe(
            self._reference, batch, index, self._loop.patterns, self._loop.rules
        )
        if self._reference.in_torch:
            description = self._moved.take_out(self._reference, description, batch, index)
        self.plan = Plan(self._reference, description)
        self.inventory.extend(description)
        if (model := self._reference.in_torch) and self.candidate.in_torch:
            read = {storage_of(each) for each in description.traces[0].constants}
            weights = (each for module in model.scopes for each in module.parameters(recurse=False))
            self.has_idle_weights = any(storage_of(each) not in read for each in weights)
        self._paths.add(description.traces[1].graph.path)
        return replace(description, flow=self.inventory.flow)

    def find_new_layers(self, batch: Batch, index: int) -> None:
        """For a batch that is only run plain.

        It may reach weights that no batch has read, which have a size.
        """
        if self.has_idle_weights and index:
            path = self.candidate.run(batch, index, Listener(), self.candidate.opaque)[1]
            with suppress(NoLayers):
                if path not in self._paths:
                    self.describe(batch, index)
            self.has_idle_weights = True

    def tap(self, batch: Batch, index: int, is_blamed: bool, *, afresh: bool = False) -> Tapped:
        try:
            if afresh:
                self.describe(batch, index)
        except NoLayers as why:
            raise ComparisonError(f"On batch {index}, the layers no longer pair. {why}") from None
        probe: Probe = Probe()
        if is_blamed:
            probe = Gatherer(self.plan, self.inventory.swaps, self.store, self.keeps_errors)
        log = Log(self.plan, self.store, probe)
        result, is_as_planned = self.candidate.run_with_taps(batch, index, self._moved.correcting(log))
        if is_as_planned:
            return Tapped(self.plan, result, log, probe, CumulativeLogger(self.plan, log))
        if afresh:
            raise ComparisonError(
                f"The {self.candidate.role} runs different ops each time that it gets batch {index}. "
                "Make its forward depend on its inputs alone, or hide the module that varies with --skip."
            )
        del result, log, probe
        return self.tap(batch, index, is_blamed, afresh=True)


def run_batch(
    reference: Runner, candidates: Sequence[Watcher | Runner], batch: Batch, index: int, is_blamed: bool
) -> Iterator[BatchRun]:
    """A run for each candidate, in order. One that is only a `Runner` is run plain."""
    logs = [each.tap(batch, index, is_blamed) for each in candidates if isinstance(each, Watcher)]
    first = logs[0].plan if logs else None
    if first is None:
        shared, path = reference.run_plain(batch, index), tuple[Key, ...]()
    else:
        loggers = CumulativeLoggers(each.cumulative for each in logs if each.plan.opaque == first.opaque)
        shared, path = first.run_reference(batch, index, loggers)
        del loggers
    for candidate in candidates:
        if not isinstance(candidate, Watcher):
            yield BatchRun(batch, index, (shared, candidate.run_plain(batch, index)), None)
            continue
        tapped = logs.pop(0)
        result, tapped.reference_path = shared, path
        if first is None or tapped.plan.opaque != first.opaque:
            result, tapped.reference_path = tapped.plan.run_reference(batch, index, tapped.cumulative)
        if tapped.reference_path != tapped.plan.graph.path and not tapped.cumulative.rerouted:
            tapped = candidate.tap(batch, index, is_blamed, afresh=True)
            result, tapped.reference_path = tapped.plan.run_reference(batch, index, tapped.cumulative)
        yield BatchRun(batch, index, (result, tapped.result), tapped)

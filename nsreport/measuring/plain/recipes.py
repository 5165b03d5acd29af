"""`--recipe`: other candidates, run plain against the results that the reference has already given."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from nsreport.errors import NsreportError
from nsreport.inputs.batch import Batch
from nsreport.matching.description import NoLayers
from nsreport.measuring.candidate import Candidate
from nsreport.measuring.layers.inventory import Inventory
from nsreport.measuring.loop import Loop
from nsreport.measuring.outputs.meter import OutputMeter
from nsreport.report.schema import MeasuredRecipe
from nsreport.runtimes.interface import Runner


class RecipeMeter:
    """One recipe's outputs, and its size. Its layers are described only to be weighed."""

    def __init__(
        self, name: str, runner: Runner, reference: Runner, candidate: Candidate, loop: Loop
    ) -> None:
        self.name, self.runner = name, runner
        self._reference, self._candidate, self._loop = reference, candidate, loop
        self._inventory = Inventory(loop.rules, runner)
        self._layers_weighed = self._candidates_layers()
        first = loop.batches[0]
        in_candidate = runner.start(first)
        in_reference = self._weigh(first, 0)
        in_reference = reference.run_plain(first, 0) if in_reference is None else in_reference
        self._outputs = OutputMeter(
            reference, (in_reference, in_candidate), loop.batches, loop.options, decoder=runner
        )
        self._outputs.token_text = candidate.outputs.token_text

    def add(self, reference_result: Any, batch: Batch, index: int) -> None:
        with naming(self.name):
            # A batch that took the candidate to new layers, such as other experts, has new weights to count.
            if self._candidates_layers() > self._layers_weighed:
                self._layers_weighed = self._candidates_layers()
                self._weigh(batch, index)
            self._outputs.add((reference_result, self.runner.run_plain(batch, index)), batch, index)

    def measured(self) -> MeasuredRecipe:
        own = [each for each in self._inventory.unmatched.values() if each.side == "candidate"]
        sizes = [each.weight_bytes for group in (self._inventory.layers.values(), own) for each in group]
        return MeasuredRecipe(
            name=self.name,
            outputs=self._outputs.outputs(),
            weight_bytes=sum(sizes),
            accuracy=self._outputs.accuracy,
        )

    def _candidates_layers(self) -> int:
        layers = self._candidate.layers
        return len(layers.watcher.inventory.layers) if layers else 0

    def _weigh(self, batch: Batch, index: int) -> Any:
        """Gives the reference's result, if it had to run."""
        try:
            description = self.runner.describe(
                self._reference, batch, index, self._loop.patterns, self._loop.rules
            )
        except NoLayers:
            return None
        self._inventory.extend(description)
        return description.traces[0].result


@contextmanager
def naming(name: str) -> Iterator[None]:
    try:
        yield
    except NsreportError as error:
        raise type(error)(f"`--recipe {name}` could not be measured. {error}") from error

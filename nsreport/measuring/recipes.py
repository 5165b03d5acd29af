"""`--recipe`: other candidates, run plain against the results that the reference has already given."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

from nsreport.config.options import MeasuringOptions
from nsreport.errors import NsreportError
from nsreport.inputs.batch import Batch
from nsreport.inputs.parameters import read_parameters
from nsreport.matching.backend_rules import BackendRules
from nsreport.matching.description import NoLayers
from nsreport.matching.patterns import BUILT_IN, Patterns
from nsreport.measuring.candidate import Candidate
from nsreport.measuring.inventory import Inventory
from nsreport.measuring.outputs.meter import OutputMeter
from nsreport.report.schema import MeasuredRecipe
from nsreport.runtimes.interface import Runner
from nsreport.runtimes.opening import runner_for
from nsreport.runtimes.runtime import Model


class RecipeMeter:
    """One recipe's outputs, and its size. Its layers are described only to be weighed."""

    def __init__(
        self,
        name: str,
        runner: Runner,
        reference: Runner,
        candidate: Candidate,
        batches: Sequence[Batch],
        options: MeasuringOptions,
        rules: BackendRules,
    ) -> None:
        self.name, self.runner = name, runner
        self._reference, self._candidate, self._rules = reference, candidate, rules
        self._patterns = Patterns((*BUILT_IN, *rules.fusions, *options.patterns))
        self._inventory = Inventory(rules, runner)
        self._layers_weighed = self._candidates_layers()
        first = batches[0]
        theirs = runner.start(first)
        ours = self._weigh(first, 0)
        ours = reference.run_plain(first, 0) if ours is None else ours
        self._outputs = OutputMeter(reference, (ours, theirs), batches, options)
        self._outputs.token_text = candidate.outputs.token_text

    def add(self, reference_result: Any, batches: Sequence[Batch], index: int, is_shard: bool) -> None:
        batch = batches[index]
        with _naming(self.name):
            self.runner.before_batch(batches, index)
            # A batch that took the candidate to new layers, such as other experts, has new weights to count.
            if self._candidates_layers() > self._layers_weighed:
                self._layers_weighed = self._candidates_layers()
                self._weigh(batch, index)
            self._outputs.add((reference_result, self.runner.run_plain(batch, index)), batch, index)
            self.runner.after_batch(batches, index, is_shard)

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
            description = self.runner.describe(self._reference, batch, index, self._patterns, self._rules)
        except NoLayers:
            return None
        self._inventory.extend(description)
        return description.traces[0].result


@contextmanager
def open_recipes(
    recipes: Mapping[str, Model],
    reference: Runner,
    candidate: Candidate,
    batches: Sequence[Batch],
    options: MeasuringOptions,
    rules: BackendRules,
) -> Iterator[list[RecipeMeter]]:
    parameters, meters = read_parameters(reference.model), []
    with ExitStack() as stack:
        for name, model in recipes.items():
            with _naming(name):
                runner = stack.enter_context(runner_for(model, "recipe", options, parameters))
                meters.append(RecipeMeter(name, runner, reference, candidate, batches, options, rules))
        yield meters


@contextmanager
def _naming(name: str) -> Iterator[None]:
    try:
        yield
    except NsreportError as error:
        raise type(error)(f"`--recipe {name}` could not be measured. {error}") from error
